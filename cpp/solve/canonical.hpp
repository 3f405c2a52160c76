// The formulas of the CCA family that follow its decompositions.
#pragma once

#include <span>

#include "engine/view.hpp"

namespace layersim {

// Which of a layer's principal components to keep.
struct Cut {
  double rtol = 1e-6;    // none whose singular value is at most this share of the largest
  double variance = 1;   // the fewest that hold this share
  Index components = 0;  // or, if set, this many

  bool operator==(const Cut&) const = default;
};

// Components whose variances are within this share of each other tie, as those of a layer whitened in float32 do.
inline constexpr double tied_variances = 1e-6;

// How many to keep, given the squared singular values of n centred samples, largest first. Any choice among tied
// components would be arbitrary, so a tie is kept whole.
Index kept(std::span<const double> squares, Cut cut, Index n);

// PWCCA groups correlations this close.
inline constexpr double tied_correlations = 1e-8;

// Below this, an eigenvalue is too coarse to stand for a squared correlation.
inline constexpr double least_squared_correlation = 1e-11;

// PWCCA's weight for each correlation, from X̄ᵀ times each canonical variable, in columns. Correlations that tie share
// theirs, and columns beyond the last correlation belong to it.
std::vector<double> projection_weights(const View& loadings, std::span<const double> correlations);

// About how far their weighted mean moves if the product of the bases is off by `basis_error`, and the canonical
// variables come from its square. Two variables turn into each other by that error over the gap between their
// correlations, and so trade weight.
double weighted_mean_error(std::span<const double> correlations, std::span<const double> weights, double basis_error);

// The mean canonical correlation of independent layers, by Wachter's law for large ranks and n.
double mean_correlation_by_chance(Index first_rank, Index second_rank, Index n);

}  // namespace layersim
