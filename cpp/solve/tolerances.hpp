// The accuracy that is promised, and the share of it that each step may use.
#pragma once

#include <cmath>

namespace layersim {

// Of one entry of a matrix in float64, relative to the largest.
inline constexpr double double_rounding = 2e-16;

// Moments resolve singular values only down to the root of their rounding.
inline constexpr double moment_resolution = 1e-7;

struct Tolerances {
  double score;
  double basis;         // its columns' departure from orthonormality
  double variables;     // the same, for PWCCA's canonical variables
  double correlations;  // their errors, summed
  double nuclear_norm;  // relative to the layers' norms
  double distance;      // between two bases

  // Moments square a layer's condition number, so beyond this they cannot give its basis.
  [[nodiscard]] double most_condition() const { return std::sqrt(basis / double_rounding); }

  bool operator==(const Tolerances&) const = default;
};

// For float64 input and for narrower.
constexpr Tolerances tolerances(bool in_double) {
  return in_double ? Tolerances{1e-10, 1e-9, 3e-8, 2e-9, 2e-11, 5e-9} : Tolerances{5e-6, 2e-7, 6e-6, 5e-7, 1e-6, 3e-6};
}

// For projection weights that magnify the usual errors too much. A layer gets a second pass unless its condition number
// is about 1, and the canonical variables come from an SVD.
constexpr Tolerances finest_tolerances() {
  Tolerances finest = tolerances(true);
  finest.basis = 4 * double_rounding;
  finest.variables = 0;
  return finest;
}

}  // namespace layersim
