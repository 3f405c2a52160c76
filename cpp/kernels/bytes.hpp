// Products of values from −63 to 63, four to a word.
//
// The quickest instructions multiply unsigned bytes by signed ones. Each value is stored plus 64, which reads the same
// either way, so one packed form serves as both operands:
//
//   Σ ab = Σ (a + 64)(b + 64) − Σ (64a + 2048) − Σ (64b + 2048)
//
// As in a folded product, the last two sums each belong to one lane, and are its excess.
#pragma once

#include <cstdint>

#include "kernels/simd.hpp"

namespace layersim {

inline constexpr int byte_bias = 64;

// Whether each half of a word has a sum of its own.
inline constexpr bool byte_sums_are_halves = sizeof(ElementOf<isa::ByteSums>) == 2;

// The excess of each lane of one run.
inline Vec<std::int32_t> byte_excess(const std::int32_t* run, Index steps) {
  constexpr std::int32_t each_byte = 0x01010101;
  const Vec<std::int32_t> bias = splat(byte_bias * each_byte);
  const isa::ByteSums surplus = isa::quad_dot(isa::ByteSums{}, bias, splat(byte_bias / 2 * each_byte));
  return Vec<std::int32_t>(sum_of(steps, [&](Index k) {
    return isa::quad_dot(-surplus, load<std::int32_t>(run + k * width<std::int32_t>), bias);
  }));
}

}  // namespace layersim
