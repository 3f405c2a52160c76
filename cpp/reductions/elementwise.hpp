// Passes over the data that take no product of matrices.
#pragma once

#include <span>
#include <vector>

#include "engine/accumulate.hpp"

namespace layersim {

// ⟨X, Y⟩ for each pair, from one pass. All the sources have one shape. In float32, the caller must see that the
// squared norms lie well within its range.
std::vector<double> inner_products(std::span<const Source> sources, std::span<const Pair> pairs, Arithmetic arithmetic,
                                   Team team);

// Whether a squared norm shows that those products neither overflowed nor lost digits to underflow.
inline bool well_within_range(double squared_norm) {
  constexpr double least = 1e-15, most = 1e30;  // a float spans 1e-38 to 3e38
  return squared_norm > least && squared_norm < most;
}

// Each row's squared length.
void row_squares(const Source& source, double* out, Team team);

// Each column's squared length, padded.
std::vector<double> column_squares(const Source& source, Team team);

// Writes these rows and columns to `out`, which has no padding, and tells whether every value is finite.
template <class T>
bool copy_rows(const Source& source, Range rows, Range columns, T* out, Team team);

// Makes a contiguous square matrix symmetric, from its upper triangle.
void fill_lower_triangle(double* matrix, Index side, Team team);

// Of arrays of any length.
double total(std::span<const double> values);
double inner(std::span<const double> a, std::span<const double> b);

// The value with `rank` others before it in sorted order, and the one after it. The values are left as they were.
std::array<double, 2> ranked_values(Values& values, Index rank);

// A binary floating-point type so coarse that its rounding could pass for a direction of the data.
struct CoarseFloat {
  const char* name;
  int fraction_bits, least_exponent;
};
inline constexpr CoarseFloat coarse_floats[] = {{"float16", 10, -14},     {"bfloat16", 7, -126},
                                                {"float8_e4m3fn", 3, -6}, {"float8_e4m3fnuz", 3, -7},
                                                {"float8_e5m2", 2, -14},  {"float8_e5m2fnuz", 2, -15}};

// Each column's expected sum of squared errors from being rounded to that type: Σ ulp² / 12.
Values rounding_noise(const Source& source, CoarseFloat type, Team team);

}  // namespace layersim
