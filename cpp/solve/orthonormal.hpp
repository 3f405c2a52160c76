// Orthonormal bases of tall matrices, by Cholesky QR, which is nearly all products.
#pragma once

#include "engine/memory.hpp"
#include "engine/team.hpp"

namespace layersim {

// Its first k columns span those of the matrix, for every k. They are orthonormal to the rounding times the squared
// condition number, which must be under 1e7.
Matrix orthonormalised(const Matrix& columns, Team team);

}  // namespace layersim
