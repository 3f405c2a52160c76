// The register-tile product, where nearly all the time goes.
//
// Both operands are packed alike, in strips. A strip is a run of vectors, one for each step of the sum, and its lanes
// are the rows or columns of the result. An integer step holds two or four terms in each 32-bit lane.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/bytes.hpp"
#include "kernels/fold.hpp"
#include "kernels/simd.hpp"

namespace layersim {

// A format sums `run` steps in its own words, then adds that to a subtotal of type Real. If it is `scaled`, each run of
// each lane has a unit of its own.
struct Float64 {
  using Word = double;
  using Real = double;
  static constexpr int terms = 1, run = 512, strips = isa::strips;
  static constexpr bool scaled = false, folded = false;
};

// Short runs, 8 to a subtotal, keep the error small. kernels/reflect.hpp keeps it random.
struct Float32 {
  using Word = float;
  using Real = float;
  static constexpr int terms = 1, run = 64, strips = isa::strips;
  static constexpr bool scaled = false, folded = false;
};

// `quantise` chooses the units so that no sum can overflow.
struct Int16 {
  using Word = std::int32_t;
  using Real = float;
  static constexpr int terms = 2, run = 128, strips = isa::int16_strips;
  static constexpr bool scaled = true, folded = false;
};

// See kernels/bytes.hpp. With about two digits, it serves only to screen.
struct Int8 {
  using Word = std::int32_t;
  using Real = float;
  static constexpr int terms = 4, run = 64, strips = isa::int16_strips;
  static constexpr bool scaled = true, folded = false;
};

// The same numbers, with two multiplications for every three steps: see kernels/fold.hpp.
template <class Plain>
struct Folded : Plain {
  static constexpr int run = sizeof(typename Plain::Word) == 8 ? 256 : 128, strips = 2;
  static constexpr bool scaled = true, folded = true;
};

// Whether its sums start from the lanes' excesses.
template <class Format>
inline constexpr bool has_excess = Format::folded || std::is_same_v<Format, Int8>;

// The most steps in one call. The operands of a tile of the result then stay in the second-level cache.
inline constexpr Index max_steps = 512;

template <class Format>
inline constexpr int tile_rows = std::min(isa::rows, width<typename Format::Word>);

template <class Format>
struct Strips {
  typename Format::Word* words;
  Index word_stride;  // from one strip to the next
  // A vector for each run, if the format has them.
  typename Format::Real* units;
  typename Format::Word* excesses;
  Index run_stride;
  // A folded product outruns the shared cache, so it asks for a third of its length from here, for a later call.
  const typename Format::Word* upcoming = words;
};

namespace detail {

// One run, added to `subtotals` unless it is the first. This is a function of its own, and a plain loop, so that the
// compiler finds nothing to keep in registers but the sums.
template <class Format, int Count>
[[gnu::noinline, gnu::flatten]] void multiply_run(const Strips<Format>& a, const Strips<Format>& b, Index first,
                                                  Index steps, Vec<typename Format::Real> (*subtotals)[Count]) {
  using Word = typename Format::Word;
  using Real = typename Format::Real;
  constexpr int rows = tile_rows<Format>;
  constexpr Index lanes = width<Word>;
  const Word* left = a.words + first * lanes;
  const Word* right = b.words + first * lanes;
  const Word* const end = left + steps * lanes;
  const Index stride = b.word_stride;
  const Index run = first / Format::run * lanes;

  constexpr bool of_bytes = std::is_same_v<Format, Int8>;
  using Sums = std::conditional_t<of_bytes, isa::ByteSums, Vec<Word>>;
  Sums sums[rows][Count];
  const auto for_each_sum = [](auto visit) { unrolled<rows * Count>([&](int k) { visit(k / Count, k % Count); }); };
  const auto plain_step = [&](bool fetches = true) {
    if (fetches) __builtin_prefetch(left + 16 * lanes);
    Vec<Word> columns[Count];
    unrolled<Count>([&](int s) { columns[s] = load<Word>(right + s * stride); });
    for_each_sum([&](int r, int s) {
      if constexpr (of_bytes) {
        sums[r][s] = isa::quad_dot(sums[r][s], splat(left[r]), columns[s]);
      } else {
        sums[r][s] = multiply_add(sums[r][s], splat(left[r]), columns[s]);
      }
    });
    left += lanes;
    right += lanes;
  };

  for_each_sum([&](int r, int s) {
    if constexpr (has_excess<Format>) {
      sums[r][s] = without(Sums(splat(a.excesses[run + r])), Sums(load<Word>(b.excesses + s * b.run_stride + run)));
    } else {
      sums[r][s] = Sums{};
    }
  });

  if constexpr (Format::folded) {
    const auto folded_steps = [&] {
      Vec<Word> columns[2][Count];
      unrolled<2>([&](Index step) {
        __builtin_prefetch(left + (16 + step) * lanes);
        unrolled<Count>([&](int s) { columns[step][s] = load<Word>(right + s * stride + step * lanes); });
      });
      for_each_sum([&](int r, int s) {
        sums[r][s] = multiply_add(sums[r][s], add_terms(splat(left[r]), columns[1][s]),
                                  add_terms(splat(left[lanes + r]), columns[0][s]));
      });
      left += 2 * lanes;
      right += 2 * lanes;
    };
    const Word* upcoming = b.upcoming + first / 3 * lanes;
    const Word* const last = left + steps / 3 * 3 * lanes;
    while (left != last) {
      folded_steps();
      plain_step();
      __builtin_prefetch(upcoming, 0, 2);
      upcoming += lanes;
    }
    while (left != end) plain_step();
  } else if constexpr (Format::terms > 1) {
    // Without a fused multiply and add, a step has so many instructions that those of the loop tell.
    constexpr int together = 4, steps_a_line = 64 / isa::vector_bytes;
    for (Index odd = steps % together; odd > 0; --odd) plain_step();
    while (left != end) unrolled<together>([&](int k) { plain_step(k % steps_a_line == 0); });
  } else {
    do {
      plain_step();
    } while (left != end);
  }

  const auto real = [&](int r, int s) {
    Vec<Real> value;
    if constexpr (of_bytes) {
      value = convert<Real>(isa::whole_sums(sums[r][s]));
    } else {
      value = convert<Real>(sums[r][s]);
    }
    if constexpr (Format::scaled) value *= a.units[run + r] * load<Real>(b.units + s * b.run_stride + run);
    return value;
  };
  if (first == 0) {
    for_each_sum([&](int r, int s) { subtotals[r][s] = real(r, s); });
  } else {
    for_each_sum([&](int r, int s) { subtotals[r][s] += real(r, s); });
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
