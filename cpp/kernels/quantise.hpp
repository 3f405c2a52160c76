// Rounds a strip of floats to int16.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/mix.hpp"
#include "kernels/simd.hpp"

namespace layersim {

// No lane is longer than this. Rounding 256 values adds at most 16, and 46,340² < 2³¹, so by Cauchy–Schwarz no sum of
// products overflows.
inline constexpr float quantised_length = 46300;

// The largest value. A folded product adds two of them.
constexpr float quantised_peak(bool folded) { return folded ? 16380 : 32760; }

// Packs `steps` ≤ 128 pairs of vectors, which it overwrites, into as many vectors of int16 pairs, and returns each
// lane's unit.
//
// Every 16 terms are first rotated, which changes no product and keeps one large term from setting the unit.
// Each value then rounds up or down at random, so that it is right on average. The errors are independent, with
// variance at most unit²/4, whatever the data: rounding to nearest would repeat one error for every repeat of a value.
[[gnu::flatten]] inline Vec<float> quantise(float* values, Index steps, float peak, std::uint64_t seed,
                                            std::int32_t* out) {
  using Bits = Vec<std::uint32_t>;
  constexpr Index lanes = width<float>;

  Vec<float> squares[2] = {};
  Vec<float> peaks[2] = {};
  const auto take = [&](Vec<float> v, int way) {
    squares[way] += v * v;
    peaks[way] = larger(peaks[way], magnitude(v));
  };
  Index term = 0;
  for (; term + narrow_group <= 2 * steps; term += narrow_group) {
    float* group = values + term * lanes;
    Vec<float> v[narrow_group];
    unrolled<narrow_group>(
        [&](int i) { v[i] = load<float>(group + i * lanes) * mixing_weights<narrow_group, float>[i]; });
    butterflies<narrow_group>(v);
    unrolled<narrow_group>([&](int i) {
      store(group + i * lanes, v[i]);
      take(v[i], i % 2);
    });
  }
  for (; term < 2 * steps; ++term) take(load<float>(values + term * lanes), 0);

  // The floor covers squares that underflowed.
  const Vec<float> length = square_root(squares[0] + squares[1] + 1e-30F);
  const Vec<float> unit = larger(length * (1 / quantised_length), larger(peaks[0], peaks[1]) * (1 / peak));
  if (!(sum(length) < 1e18F)) {
    std::fill_n(out, steps * lanes, 0);
    return length * HUGE_VALF;  // the caller sees the overflow or NaN, and starts again
  }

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
  return unit;
}

// The two terms of a packed step, in units.
LAYERSIM_INLINE std::array<Vec<float>, 2> terms_of(Vec<std::int32_t> words) {
  return {convert<float>(Vec<std::int32_t>(Vec<std::uint32_t>(words) << 16U) >> 16), convert<float>(words >> 16)};
}

}  // namespace layersim
