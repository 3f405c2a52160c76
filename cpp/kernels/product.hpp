// The register-tile product, where nearly all the time goes.
//
// Both operands are packed alike, in strips. A strip is a run of vectors, one for each step of the sum, and its lanes
// are the rows or columns of the result. An int16 step holds two terms of the sum in each 32-bit lane.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/simd.hpp"

namespace layersim {

// A format sums `run` steps in its own words, then adds that to a subtotal of type Real.
struct Float64 {
  using Word = double;
  using Real = double;
  static constexpr int terms = 1, run = 512, strips = isa::strips;
};

// Data with few distinct values rounds the same way at every step, so the error grows with the run, not its root.
// 64 steps, 8 to a subtotal, keep a sum within 1.3e-6.
struct Float32 {
  using Word = float;
  using Real = float;
  static constexpr int terms = 1, run = 64, strips = isa::strips;
};

// Each run of each lane has its own unit, chosen in `quantise` so that no sum can overflow.
struct Int16 {
  using Word = std::int32_t;
  using Real = float;
  static constexpr int terms = 2, run = 128, strips = isa::int16_strips;
};

// The most steps in one call. The operands of a tile of the result then stay in the second-level cache.
inline constexpr Index max_steps = 512;

template <class Format>
inline constexpr int tile_rows = std::min(isa::rows, width<typename Format::Word>);

template <class Format>
struct Strips {
  const typename Format::Word* words;
  Index word_stride;   // from one strip to the next
  const float* units;  // int16 only: a vector for each run
  Index unit_stride;
};

namespace detail {

template <class Format, int Rows, int Count>
LAYERSIM_INLINE void multiply_run(const typename Format::Word* a, const typename Format::Word* b, Index b_stride,
                                  Index steps, Vec<typename Format::Word> (&sums)[Rows][Count]) {
  using Word = typename Format::Word;
#pragma GCC unroll 2
  for (const Word* end = a + steps * width<Word>; a != end; a += width<Word>, b += width<Word>) {
    Vec<Word> columns[Count];
#pragma GCC unroll 8
    for (int s = 0; s < Count; ++s) columns[s] = load<Word>(b + s * b_stride);
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) {
      const Vec<Word> row = splat(a[r]);
#pragma GCC unroll 8
      for (int s = 0; s < Count; ++s) {
        if constexpr (std::is_same_v<Format, Int16>) {
          sums[r][s] = isa::pair_dot(sums[r][s], row, columns[s]);
        } else {
          sums[r][s] += row * columns[s];
        }
      }
    }
  }
}

}  // namespace detail

// Multiplies the first tile_rows lanes of `a` by `Count` strips of `b`, and stores the result in `out` or adds it.
template <class Format, int Count>
[[gnu::noinline]] void multiply_registers(Strips<Format> a, Strips<Format> b, Index steps, double* out,
                                          Index out_stride, bool add) {
  using Word = typename Format::Word;
  constexpr int rows = tile_rows<Format>;
  constexpr Index lanes = width<Word>;

  for (int r = 0; r < rows; ++r) {
    for (Index c = 0; c < Count * lanes; c += 8) __builtin_prefetch(out + r * out_stride + c, 1, 2);
  }

  Vec<typename Format::Real> subtotals[rows][Count];
  for (Index step = 0; step == 0 || step < steps; step += Format::run) {
    Vec<Word> sums[rows][Count] = {};
    detail::multiply_run<Format>(a.words + step * lanes, b.words + step * lanes, b.word_stride,
                                 std::min<Index>(Format::run, steps - step), sums);
#pragma GCC unroll 8
    for (int r = 0; r < rows; ++r) {
#pragma GCC unroll 8
      for (int s = 0; s < Count; ++s) {
        auto value = convert<typename Format::Real>(sums[r][s]);
        if constexpr (std::is_same_v<Format, Int16>) {
          const Index at = step / Format::run * lanes;
          value *= a.units[at + r] * load<float>(b.units + s * b.unit_stride + at);
        }
        subtotals[r][s] = step == 0 ? value : subtotals[r][s] + value;
      }
    }
  }

  for (int r = 0; r < rows; ++r) {
#pragma GCC unroll 8
    for (int s = 0; s < Count; ++s) deposit(out + r * out_stride + s * lanes, subtotals[r][s], add);
  }
}

// The same, for a count of strips known only at run time.
template <class Format, int Most = Format::strips>
LAYERSIM_INLINE void multiply_strips(Index count, Strips<Format> a, Strips<Format> b, Index steps, double* out,
                                     Index out_stride, bool add) {
  if constexpr (Most > 1) {
    if (count < Most) {
      multiply_strips<Format, Most - 1>(count, a, b, steps, out, out_stride, add);
      return;
    }
  }
  multiply_registers<Format, Most>(a, b, steps, out, out_stride, add);
}

}  // namespace layersim
