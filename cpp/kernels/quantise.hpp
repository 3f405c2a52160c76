// Rounds a strip of floats to integers, two or four to a word.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/bytes.hpp"
#include "kernels/mix.hpp"
#include "kernels/simd.hpp"

namespace layersim {

// No lane of int16 is longer than this. Rounding 256 values adds at most 16, and 46,340² < 2³¹, so by Cauchy–Schwarz no
// sum of products overflows.
inline constexpr float quantised_length = 46300;
// Likewise for half a lane of bytes. Rounding 128 values to nearest adds at most 5.7, and 181² < 2¹⁵.
inline constexpr float half_byte_length = 175;

// The largest value. A folded product adds two of them.
constexpr float quantised_peak(int terms, bool folded) { return terms == 4 ? byte_bias - 1 : folded ? 16380 : 32760; }

// Of each lane of a run.
struct Rounding {
  Vec<float> unit;
  Vec<float> slack;  // the most that the squares of its errors can sum to
};

// Rotates every 16 terms of a run, which changes no product and keeps one large term from setting the unit. It returns
// each lane's unit, which is not finite after an overflow or a NaN.
template <int Terms>
LAYERSIM_INLINE Vec<float> level(float* values, Index steps, float peak) {
  constexpr Index lanes = width<float>;
  Vec<float> squares[2] = {};  // of the terms in each half of a word
  Vec<float> peaks[2] = {};
  const auto take = [&](Vec<float> v, Index term) {
    const Index half = term % Terms / (Terms / 2);
    squares[half] += v * v;
    peaks[half] = larger(peaks[half], magnitude(v));
  };
  Index term = 0;
  for (; term + narrow_group <= Terms * steps; term += narrow_group) {
    float* group = values + term * lanes;
    Vec<float> v[narrow_group];
    unrolled<narrow_group>(
        [&](int i) { v[i] = load<float>(group + i * lanes) * mixing_weights<narrow_group, float>[i]; });
    butterflies<narrow_group>(v);
    unrolled<narrow_group>([&](int i) {
      store(group + i * lanes, v[i]);
      take(v[i], i);
    });
  }
  for (; term < Terms * steps; term += Terms)
    unrolled<Terms>([&](int i) { take(load<float>(values + (term + i) * lanes), i); });

  constexpr float underflow = 1e-30F, longest = 1e18F;
  const Vec<float> length = square_root(squares[0] + squares[1] + underflow);
  if (!(sum(length) < longest)) return length * HUGE_VALF;
  const Vec<float> least = Terms == 4 && byte_sums_are_halves
                               ? square_root(larger(squares[0], squares[1]) + underflow) * (1 / half_byte_length)
                               : length * (1 / quantised_length);
  return larger(least, larger(peaks[0], peaks[1]) * (1 / peak));
}

// Each value rounds up or down at random, so that it is right on average. The errors are independent, with variance at
// most unit²/4, whatever the data: rounding to nearest would repeat one error for every repeat of a value.
LAYERSIM_INLINE Rounding round_at_random(const float* values, Index steps, Vec<float> unit, std::uint64_t seed,
                                         std::int32_t* out) {
  using Bits = Vec<std::uint32_t>;
  constexpr Index lanes = width<float>;
  // Fixed point with 16 bits of fraction: adding 16 random bits and dropping the fraction is the rounding.
  const Vec<float> gain = 65536.F / unit;
  const auto key = static_cast<std::uint32_t>(scramble(seed));
  Bits state = (iota<std::uint32_t>() + key) * 0x9e3779b1U;
  state = (state ^ (state >> 15U)) * 0x85ebca6bU;
  const Bits increment = (state >> 7U) | 1U;
  for (Index k = 0; k < steps; ++k) {
    state += increment;
    Bits random = state * 0x2c1b3c6dU;
    random = (random ^ (random >> 15U)) * 0x297a2d39U;
    random ^= random >> 16U;
    const Bits low = Bits(convert<std::int32_t>(load<float>(values + 2 * k * lanes) * gain)) + (random & 0xffffU);
    const Bits high = Bits(convert<std::int32_t>(load<float>(values + (2 * k + 1) * lanes) * gain)) + (random >> 16U);
    store(out + k * lanes, Vec<std::int32_t>((low >> 16U) | (high & 0xffff0000U)));
  }
  return {unit, unit * static_cast<float>(2 * steps) * unit};
}

// For a screen, which needs only a bound on the errors. These are smaller, and are measured.
template <int Terms>
LAYERSIM_INLINE Rounding round_to_nearest(const float* values, Index steps, Vec<float> unit, std::int32_t* out) {
  using Bits = Vec<std::uint32_t>;
  constexpr Index lanes = width<float>;
  constexpr unsigned bits = 32 / Terms;
  // Adding this leaves the nearest integer, with any bias, in the low bits.
  constexpr float rounder = 0x1.8p23F + (Terms == 4 ? byte_bias : 0);
  const Vec<float> gain = 1 / unit;
  Vec<float> errors[Terms] = {};
  for (Index k = 0; k < steps; ++k) {
    Bits word{};
    unrolled<Terms>([&](unsigned i) {
      const Vec<float> value = load<float>(values + (Terms * k + i) * lanes) * gain;
      const Vec<float> rounded = value + rounder;
      const Vec<float> error = value - (rounded - rounder);
      errors[i] += error * error;
      word |= (Bits(rounded) & ((1U << bits) - 1)) << (i * bits);
    });
    store(out + k * lanes, Vec<std::int32_t>(word));
  }
  return {unit, unit * sum_of(Terms, [&](Index i) { return errors[i]; }) * unit};
}

// Packs a run of up to 256 vectors, which it overwrites, into `steps` vectors of words. Bytes round to nearest.
template <int Terms>
[[gnu::flatten]] Rounding quantise(float* values, Index steps, bool folded, bool to_nearest, std::uint64_t seed,
                                   std::int32_t* out) {
  const Vec<float> unit = level<Terms>(values, steps, quantised_peak(Terms, folded));
  if (!std::isfinite(sum(unit))) {
    std::fill_n(out, steps * width<float>, 0);
    return {unit, unit};  // the caller sees it, and starts again
  }
  if (Terms == 4 || to_nearest) return round_to_nearest<Terms>(values, steps, unit, out);
  return round_at_random(values, steps, unit, seed, out);
}

// The two terms of a step of int16, in units.
LAYERSIM_INLINE std::array<Vec<float>, 2> terms_of(Vec<std::int32_t> words) {
  return {convert<float>(Vec<std::int32_t>(Vec<std::uint32_t>(words) << 16U) >> 16), convert<float>(words >> 16)};
}

}  // namespace layersim
