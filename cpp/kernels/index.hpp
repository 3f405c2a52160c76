// What every file may use, whether it is compiled for one instruction set or for all.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

// Small helpers must be inlined for their arrays of vectors to stay in registers.
#define LAYERSIM_INLINE [[gnu::always_inline]] inline

namespace layersim {

using Index = std::ptrdiff_t;
using Pair = std::array<Index, 2>;

// The finaliser of SplitMix64: random bits from a counter.
constexpr std::uint64_t scramble(std::uint64_t x) {
  x = (x ^ (x >> 30U)) * 0xbf58476d1ce4e5b9U;
  x = (x ^ (x >> 27U)) * 0x94d049bb133111ebU;
  return x ^ (x >> 31U);
}

// The same as a number from −1 to 1.
constexpr double uniform(std::uint64_t counter) { return static_cast<double>(scramble(counter) >> 11U) * 0x1p-52 - 1; }

}  // namespace layersim
