// The inverse of a positive definite matrix, in its own memory and a tile at a time, on all the threads.
#pragma once

#include "engine/team.hpp"

namespace layersim {

// Puts Cholesky's factor in the lower triangle, or tells that the matrix is not positive definite.
[[nodiscard]] bool factor(const Matrix& matrix, Team team);

// Replaces a lower triangle by its inverse, with zeros above it.
void invert_lower(const Matrix& matrix, Team team);

// Replaces A by the lower triangular W with WᵀW = A⁻¹, or tells that A is not positive definite.
[[nodiscard]] bool invert_factor(const Matrix& matrix, Team team);

// Replaces a lower triangular W by WᵀW.
void square_factor(const Matrix& matrix, Team team);

}  // namespace layersim
