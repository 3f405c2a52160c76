#include "plan/guards.hpp"

#include "engine/accumulate.hpp"
#include "plan/blocks.hpp"

namespace layersim {
namespace {

// The most that the worst-case standard deviation of a CKA's rounding error may be.
constexpr double deviation_limit = 1.43e-6;
// The most of a layer's noise that can reach the score, squared, and a floor under the same.
constexpr double worst_geometry = 0.45, least_geometry = 0.01;
// Only a layer of zeros has a unit below this.
constexpr double least_unit = 1e-18;

// For a layer with any partner like itself.
double noise_limit() { return deviation_limit / (2 * std::sqrt(2 * worst_geometry)); }

// The layer's rounding, relative to its kernel.
double noise(Quantised layer) {
  if (layer.unit < least_unit) return 0;
  return layer.squared_norm > 0 ? layer.unit / 2 / std::sqrt(std::sqrt(layer.squared_norm)) : HUGE_VAL;
}

}  // namespace

bool usually_quiet(Index depth, Index lanes, double sensitivity) {
  constexpr double usual_peak = 1.5;  // the largest block's squares over the mean
  const double block_share = std::min(as_real(block_depth) / as_real(depth), 1.);
  const double kernel_norm = std::sqrt(as_real(lanes) + as_real(lanes, lanes) / as_real(depth));
  return std::sqrt(usual_peak * block_share / kernel_norm) / (2 * int16_length()) * sensitivity <= noise_limit();
}

bool quiet(Quantised layer, double sensitivity) { return noise(layer) * sensitivity <= noise_limit(); }

bool quiet_pair(Quantised first, Quantised second, double product, bool debiased) {
  if (first.squared_norm <= 0 || second.squared_norm <= 0) return true;  // there is no score
  const double score = std::min(1., std::abs(product) / std::sqrt(first.squared_norm * second.squared_norm));
  const double geometry = std::min(
      {worst_geometry, least_geometry + 1 - square(score), debiased ? 1 : least_geometry + score + square(score)});
  return 2 * std::sqrt(geometry) * std::hypot(noise(first), noise(second)) <= deviation_limit;
}

bool quiet_distances(NoisyKernel first, NoisyKernel second, double product, Index n, bool rooted) {
  if (first.squared_norm <= 0 || second.squared_norm <= 0) return false;
  const double score = std::min(1., std::abs(product) / std::sqrt(first.squared_norm) / std::sqrt(second.squared_norm));
  const double variance = square(first.noise) / first.squared_norm + square(second.noise) / second.squared_norm;
  // The errors also add their own squares to each norm.
  const double error = std::sqrt(variance * (least_geometry + 1 - square(score))) + as_real(n) * variance / 2;
  return error <= deviation_limit * (rooted ? 2 * std::sqrt(score) : 1);
}

double debiased_unit(Quantised layer, double quartic) {
  // The errors go with the whole kernel, diagonal and all. Where that is mostly diagonal, their squares add up too.
  constexpr double most_diagonal = 16;
  if (layer.unit == 0 || quartic == 0) return 0;
  if (quartic > most_diagonal * layer.squared_norm) return HUGE_VAL;
  return layer.unit * std::sqrt(std::sqrt(1 + quartic / layer.squared_norm));
}

bool survives_debiasing(Arithmetic rung, Quantised layer, double left, double sensitivity, double tolerance) {
  constexpr double most_narrow_cancellation = 2;
  if (layer.squared_norm == 0) return true;
  const double cancellation = left > 0 ? std::max(1., layer.squared_norm / left) : HUGE_VAL;
  if (rung == Arithmetic::float64) return cancellation * moment_rounding <= tolerance;
  const double slack = tolerance / narrow_promise;
  return cancellation <= most_narrow_cancellation * slack &&
         quiet(layer, sensitivity / slack * std::sqrt(cancellation) * (1 + 3 * std::sqrt(cancellation - 1)));
}

bool entries_survive_debiasing(std::span<const double> row_squares, Index width, double squared_norm) {
  // Entry (i, j) is rounded relative to ‖xᵢ‖‖xⱼ‖. The errors of a long sum's subtotals average out.
  constexpr double subtotal_terms = 512, least_allowance = 0.25, most_allowance = 256;
  double longest[2] = {};
  for (const double each : row_squares) {
    longest[1] = std::max(longest[1], std::min(longest[0], each));
    longest[0] = std::max(longest[0], each);
  }
  const double allowance = std::clamp(as_real(width) / subtotal_terms, least_allowance, most_allowance);
  return longest[0] * longest[1] <= squared_norm * allowance;
}

double nuclear_bias(std::span<const double> values, Values noise) {
  // The root is concave, so the most noise does the most where it meets the least value.
  std::ranges::sort(noise);
  double bias = 0;
  for (std::size_t k = 0; k < noise.size(); ++k) {
    if (noise[k] > 0) bias += noise[k] / std::max(k < values.size() ? values[k] : 0, std::sqrt(noise[k]));
  }
  return bias;
}

bool survives_centring(std::span<const double> diagonal, double uncentred_norm, double centred_norm) {
  // The errors of different samples average out, so the more of them there are, the more cancellation is harmless.
  constexpr double same_sample = 1e-5, samples_a_unit = 4, least_allowance = 4;
  Values sorted(diagonal.begin(), diagonal.end());
  std::ranges::sort(sorted, std::greater());
  double distinct = 0;
  for (std::size_t i = 1; i < sorted.size(); ++i)
    distinct += sorted[i - 1] - sorted[i] > same_sample * sorted[i - 1] ? 1 : 0;
  const double allowance = std::clamp(distinct / samples_a_unit, least_allowance, most_float32_cancellation);
  return std::max(uncentred_norm, sorted[0] * sorted[1]) <= allowance * centred_norm;
}

bool survives_exponent(GaussianScale kernel, double squared_norm, double tolerance) {
  // A distance that is not recomputed has lost at most a factor of `most_loss` to cancellation.
  constexpr double distance_rounding = 3e-7, most_loss = 32, share_of_tolerance = 0.25, most_exponent = 700;
  const double peak = std::exp(-std::min(most_exponent, kernel.rate * (kernel.least_distance - kernel.floor)));
  const double exponent =
      std::min(most_loss * (1 + kernel.rate * kernel.least_distance), 2 * kernel.rate * kernel.longest_row);
  return square(peak * exponent * distance_rounding) <= square(share_of_tolerance * tolerance) * squared_norm;
}

bool spread_stands_out(double mean, double count, double centred_squares) {
  constexpr double least_relative_variance = 1e-4;
  return centred_squares > square(mean) * std::max(1., count * least_relative_variance);
}

}  // namespace layersim
