// Passes over the data that take no product of matrices.
#pragma once

#include <span>
#include <vector>

#include "engine/team.hpp"
#include "reductions/moments.hpp"

namespace layersim {

// ⟨X, Y⟩ for each pair, from one pass. All the sources have one shape.
std::vector<double> inner_products(std::span<const Source> sources, std::span<const Pair> pairs, Team team);

// Each row's squared length.
void row_squares(const Source& source, double* out, Team team);

// Each column's squared length, padded.
std::vector<double> column_squares(const Source& source, Team team);

// Writes these rows and columns to `out`, which has no padding, and tells whether every value is finite.
template <class T>
bool copy_rows(const Source& source, Range rows, Range columns, T* out, Team team);

// Makes a contiguous square matrix symmetric, from its upper triangle.
void fill_lower_triangle(double* matrix, Index side, Team team);

}  // namespace layersim
