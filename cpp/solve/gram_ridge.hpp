// Ridge regression with an intercept from the predictors' Gram matrix. One inverse for each α serves every fold and
// every target.
#pragma once

#include <span>
#include <vector>

#include "solve/held_out.hpp"

namespace layersim {

struct GramTarget {
  Source centred;                // all its rows
  std::vector<SplitRows> folds;  // in the same units
};

// The scores of each target in each fold. The Gram matrix is of centred rows, and each fold lists those it holds out.
std::vector<std::vector<FoldScores>> gram_ridge(const Matrix& gram, std::span<const std::vector<Index>> folds,
                                                std::span<const GramTarget> targets, const Penalties& penalties,
                                                Team team);

}  // namespace layersim
