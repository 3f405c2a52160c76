// Ridge regression with an intercept from the predictors' Gram matrix. One inverse for each α serves every fold and
// every target.
#pragma once

#include <span>
#include <vector>

#include "solve/held_out.hpp"

namespace layersim {

// Under this share of the predictors' sum of squares, α leaves too few digits in the inverse of a singular matrix.
inline constexpr double least_alpha_share = 1e-10;

struct GramTarget {
  Source centred;                // all its rows
  std::vector<SplitRows> folds;  // in the same units
};

// The scores of each target in each fold. The Gram matrix is of centred rows, each fold lists the rows that it holds
// out in increasing order, and of alphas that tie, the first is chosen.
std::vector<std::vector<FoldScores>> gram_ridge(const Matrix& gram, std::span<const std::vector<Index>> folds,
                                                std::span<const GramTarget> targets, const Values& alphas, Team team);

}  // namespace layersim
