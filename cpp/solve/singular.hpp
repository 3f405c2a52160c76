// The singular values behind CCA and Procrustes.
#pragma once

#include <vector>

#include "engine/team.hpp"
#include "engine/view.hpp"

namespace layersim {

// The `count` largest singular values, in decreasing order, with errors that sum to at most `tolerance` or are those of
// a backward-stable SVD. The view holds doubles with contiguous rows.
std::vector<double> singular_values(const View& matrix, Index count, double tolerance, Team team);

}  // namespace layersim
