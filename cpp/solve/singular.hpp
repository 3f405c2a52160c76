// The singular value decompositions behind CCA and Procrustes.
#pragma once

#include <vector>

#include "engine/team.hpp"
#include "engine/view.hpp"

namespace layersim {

// The `count` largest singular values, in decreasing order, with errors that sum to at most `tolerance` or are those of
// a backward-stable SVD.
std::vector<double> singular_values(const View& matrix, Index count, double tolerance, Team team);

// With as many singular triples as the shorter side, largest first. The vectors are in columns.
struct Svd {
  Matrix left;
  std::vector<double> values;
  Matrix right;
};

// Exact for a matrix that differs from this one by some tens of roundings of its largest singular value.
Svd svd(const View& matrix, Team team);

}  // namespace layersim
