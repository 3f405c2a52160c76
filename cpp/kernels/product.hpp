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
// 64 steps, 8 to a subtotal, keep a sum of like terms within 1.3e-6. Packing looks for the sums that could be worse.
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

// One run, added to `subtotals` unless it is the first. This is a function of its own, and a plain loop, so that the
// compiler finds nothing to keep in registers but the sums.
template <class Format, int Count>
[[gnu::noinline, gnu::flatten]] void multiply_run(const Strips<Format>& a, const Strips<Format>& b, Index first,
                                                  Index steps, Vec<typename Format::Real> (*subtotals)[Count]) {
  using Word = typename Format::Word;
  constexpr int rows = tile_rows<Format>;
  constexpr Index lanes = width<Word>;
  const Word* left = a.words + first * lanes;
  const Word* right = b.words + first * lanes;
  const Word* const end = left + steps * lanes;
  const Index stride = b.word_stride;

  Vec<Word> sums[rows][Count];
  unrolled<rows * Count>([&](int k) { sums[k / Count][k % Count] = Vec<Word>{}; });
  do {
    __builtin_prefetch(left + 16 * lanes);
    Vec<Word> columns[Count];
    unrolled<Count>([&](int s) { columns[s] = load<Word>(right + s * stride); });
    unrolled<rows>([&](int r) {
      const Vec<Word> row = splat(left[r]);
      unrolled<Count>([&](int s) {
        if constexpr (std::is_same_v<Format, Int16>) {
          sums[r][s] = isa::pair_dot(sums[r][s], row, columns[s]);
        } else {
          sums[r][s] += row * columns[s];
        }
      });
    });
    left += lanes;
    right += lanes;
  } while (left != end);

  const auto real = [&](int r, int s) {
    if constexpr (std::is_same_v<Format, Int16>) {
      const Index at = first / Format::run * lanes;
      return convert<float>(sums[r][s]) * (a.units[at + r] * load<float>(b.units + s * b.unit_stride + at));
    } else {
      return sums[r][s];
    }
  };
  if (first == 0) {
    unrolled<rows * Count>([&](int k) { subtotals[k / Count][k % Count] = real(k / Count, k % Count); });
  } else {
    unrolled<rows * Count>([&](int k) { subtotals[k / Count][k % Count] += real(k / Count, k % Count); });
  }
}

}  // namespace detail

// Multiplies the first tile_rows lanes of `a` by `Count` strips of `b`, and stores the result in `out` or adds it.
template <class Format, int Count>
LAYERSIM_INLINE void multiply_registers(const Strips<Format>& a, const Strips<Format>& b, Index steps, double* out,
                                        Index out_stride, bool add) {
  constexpr int rows = tile_rows<Format>;
  constexpr Index lanes = width<typename Format::Word>;

  Vec<typename Format::Real> subtotals[rows][Count];
  // The totals are fetched a few rows before each run. All at once, the requests would queue and stall the first.
  constexpr int share = std::max<int>(1, rows * Format::run / max_steps);
  Index step = 0;
  int fetched = 0;
  do {
    for (const int until = std::min(rows, fetched + share); fetched < until; ++fetched) {
      for (Index c = 0; c < Count * lanes; c += 8) __builtin_prefetch(out + fetched * out_stride + c, 1, 2);
    }
    detail::multiply_run<Format, Count>(a, b, step, std::min<Index>(Format::run, steps - step), subtotals);
    step += Format::run;
  } while (step < steps);
#pragma GCC unroll 1
  for (int r = 0; r < rows; ++r) {
    unrolled<Count>([&](int s) { deposit(out + r * out_stride + s * lanes, subtotals[r][s], add); });
  }
}

// The same, for a count of strips known only at run time.
template <class Format, int Most = Format::strips>
LAYERSIM_INLINE void multiply_strips(Index count, const Strips<Format>& a, const Strips<Format>& b, Index steps,
                                     double* out, Index out_stride, bool add) {
  if constexpr (Most > 1) {
    if (count < Most) {
      multiply_strips<Format, Most - 1>(count, a, b, steps, out, out_stride, add);
      return;
    }
  }
  multiply_registers<Format, Most>(a, b, steps, out, out_stride, add);
}

}  // namespace layersim
