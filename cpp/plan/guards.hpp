// Whether a result in some arithmetic keeps the accuracy promise. docs/accuracy.md derives the limits.
#pragma once

#include <span>
#include <vector>

#include "engine/recipe.hpp"
#include "solve/tolerances.hpp"

namespace layersim {

inline constexpr double narrow_promise = tolerances(false).score;

// Normalising cancels part of the rounding error in a CKA, and none in an HSIC.
inline constexpr double unnormalised_sensitivity = 3.2;
// That of two different layers feels each one's rounding once, and their errors are independent.
inline constexpr double between_sensitivity = 1.5;

// A debiased sum of moments in float64 is off by up to this share of the terms that cancel in it.
inline constexpr double moment_rounding = 2e-15;

// A layer's rounding to int16: its coarsest unit, and the squared norm of its linear kernel.
struct Quantised {
  double unit, squared_norm;
};

// Whether well-behaved data of this shape is `quiet`.
bool usually_quiet(Index depth, Index lanes, double sensitivity);

// Whether the layer is exact enough for a CKA with any layer that is so too.
bool quiet(Quantised layer, double sensitivity);

// Whether this one CKA is. One near 1 feels the noise less, as does a biased one near 0.
bool quiet_pair(Quantised first, Quantised second, double product, bool debiased);

// A kernel of distances that were found in int16: its noise, as in `KernelSums`, and its centred squared norm.
struct NoisyKernel {
  double noise, squared_norm;
};
// Whether the CKA of two such kernels of n samples is exact enough or, if it is `rooted`, its square root.
bool quiet_distances(NoisyKernel first, NoisyKernel second, double product, Index n, bool rooted);

// The unit that would disturb a biased score as much, given Σ‖x̄‖⁴ and the U-centred kernel's squared norm.
double debiased_unit(Quantised layer, double quartic);

// On the feature route: whether enough is `left` of the layer's squared norm once the diagonal is subtracted, if it is.
bool survives_debiasing(Arithmetic rung, Quantised layer, double left, double sensitivity, double tolerance);

// On the sample route: whether the rounding of the longest rows' product is small beside the U-centred kernel.
bool entries_survive_debiasing(std::span<const double> row_squares, Index width, double squared_norm);

// The most that noise E adds on average to the sum of a matrix's singular values, given the eigenvalues of the mean of
// EᵀE or of EEᵀ. The singular values are those of the noisy matrix, largest first.
double nuclear_bias(std::span<const double> values, std::vector<double> noise);

// Whether float32 serves a kernel that is rounded relative to its uncentred entries. Both norms are squared.
bool survives_centring(std::span<const double> diagonal, double uncentred_norm, double centred_norm);
// Beyond this ratio of the two, it never does.
inline constexpr double most_float32_cancellation = 400;

// Whether the error of one float32 distance, magnified in the exponent, is small beside an RBF kernel's norm.
struct GaussianScale {
  double rate, floor;
  double least_distance, longest_row;  // squared
};
bool survives_exponent(GaussianScale kernel, double squared_norm, double tolerance);

// Whether the rounding of one float32 dissimilarity, which goes with the mean, is small beside the spread of all.
bool spread_stands_out(double mean, double count, double centred_squares);

}  // namespace layersim
