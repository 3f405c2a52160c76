// The eigenvalues of a symmetric matrix.
#pragma once

#include <vector>

#include "engine/memory.hpp"
#include "engine/team.hpp"

namespace layersim {

// In decreasing order, each within a few roundings of the largest. The matrix is one that `product` made, so its
// padding holds zeros.
std::vector<double> symmetric_eigenvalues(Matrix matrix, Team team);

}  // namespace layersim
