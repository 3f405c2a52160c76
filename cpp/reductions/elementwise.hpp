// Passes over the data that take no product of matrices.
#pragma once

#include <span>
#include <vector>

#include "engine/team.hpp"
#include "reductions/moments.hpp"

namespace layersim {

// ⟨X, Y⟩ for each pair, from one pass. All the sources have one shape. In float32, the caller must see that the
// squared norms lie well within its range.
std::vector<double> inner_products(std::span<const Source> sources, std::span<const Pair> pairs, Arithmetic arithmetic,
                                   Team team);

// Whether a squared norm shows that those products neither overflowed nor lost digits to underflow.
inline bool well_within_range(double squared_norm) { return squared_norm > 1e-15 && squared_norm < 1e30; }

// Each row's squared length.
void row_squares(const Source& source, double* out, Team team);

// Each column's squared length, padded.
std::vector<double> column_squares(const Source& source, Team team);

// Writes these rows and columns to `out`, which has no padding, and tells whether every value is finite.
template <class T>
bool copy_rows(const Source& source, Range rows, Range columns, T* out, Team team);

// Makes a contiguous square matrix symmetric, from its upper triangle.
void fill_lower_triangle(double* matrix, Index side, Team team);

// Turns a contiguous symmetric matrix K into HKH.
void double_centre(double* matrix, Index side, Team team);

}  // namespace layersim
