// The exponential of a vector of doubles.
#pragma once

#include <cstdint>
#include <numbers>

#include "kernels/simd.hpp"

namespace layersim {

// exp(x) as power × (1 + fraction). Kept apart, they give exp(x) − c without cancellation for c near 1, as expm1 does.
struct Exponential {
  Vec<double> power, fraction;

  [[nodiscard]] Vec<double> minus(double c, Vec<double> more = Vec<double>{}) const {
    return power * fraction + ((power - c) - more);
  }
};

// Degree 12 is good to 2e-16 and degree 7 to 8e-9. Arguments below −345 give 0, so that products of two results
// never turn subnormal, which is slow. Several vectors at once hide the latency of the series.
template <int Degree, std::size_t Count>
LAYERSIM_INLINE std::array<Exponential, Count> exponentials(const std::array<Vec<double>, Count>& arguments) {
  constexpr double rounder = 0x1.8p52;          // adding it leaves the nearest integer in the low bits
  constexpr double ln2_high = 0x1.62e42feep-1;  // NOLINT(modernize-use-std-numbers): cut short, so k times it is exact
  constexpr double ln2_low = 0x1.a39ef35793c76p-33;
  constexpr auto taylor = [] {
    std::array<double, Degree + 1> inverse_factorials{1};
    for (int m = 1; m <= Degree; ++m) inverse_factorials[m] = inverse_factorials[m - 1] / m;
    return inverse_factorials;
  }();

  std::array<Exponential, Count> results;
  Vec<double> reduced[Count];
  unrolled<Count>([&](int i) {
    const Vec<double> x = smaller(larger(arguments[i], splat(-345.)), splat(345.));
    const Vec<double> shifted = x * std::numbers::log2e + rounder;
    const Vec<double> k = shifted - rounder;
    reduced[i] = (x - k * ln2_high) - k * ln2_low;
    const auto power = Vec<double>((Vec<std::uint64_t>(shifted) + 1023U) << 52U);
    results[i] = {.power = x > -345. ? power : Vec<double>{}, .fraction = splat(taylor[Degree])};
  });
  unrolled<Degree>([&](int step) {
    const int m = Degree - 1 - step;
    unrolled<Count>([&](int i) {
      results[i].fraction = m > 0 ? results[i].fraction * reduced[i] + taylor[m] : results[i].fraction * reduced[i];
    });
  });
  return results;
}

}  // namespace layersim
