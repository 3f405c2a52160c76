// Winograd's inner product (1968), which trades multiplications for additions:
//
//   a₀b₀ + a₁b₁ = (a₀ + b₁)(a₁ + b₀) − a₀a₁ − b₀b₁
//
// The last two products each belong to one lane, so packing sums them once: they are the lane's "excess". AMD's cores
// have two adders beside their two multipliers. Folding two steps in every three keeps all four busy, and gives three
// steps a cycle in place of two.
//
// In int16 it is exact. In floats, lanes must first be of like length, and the error of an entry is then relative to
// the lengths of its two lanes, however small the products of their terms are.
#pragma once

#include <cstdint>
#include <limits>

#include "kernels/simd.hpp"

namespace layersim {

template <class V>
inline constexpr bool holds_int16 = std::is_integral_v<ElementOf<V>>;

template <class V>
LAYERSIM_INLINE V multiply_add(V sums, V a, V b) {
  if constexpr (holds_int16<V>) {
    return isa::pair_dot(sums, a, b);
  } else {
    return sums + a * b;
  }
}

template <class V>
LAYERSIM_INLINE V add_terms(V a, V b) {
  if constexpr (holds_int16<V>) {
    return V(Vec<std::uint16_t>(a) + Vec<std::uint16_t>(b));
  } else {
    return a + b;
  }
}

// −a − b. An integer sum may wrap on the way, since its end is known to fit.
template <class V>
LAYERSIM_INLINE V without(V a, V b) {
  if constexpr (std::is_same_v<ElementOf<V>, std::int32_t>) {
    return V(-Vec<std::uint32_t>(a) - Vec<std::uint32_t>(b));
  } else {
    return -a - b;
  }
}

// The excess of each lane of one run.
template <class Word>
Vec<Word> excess(const Word* run, Index steps) {
  constexpr Index n = width<Word>;
  return sum_of(steps / 3, [&](Index k) {
    return multiply_add(Vec<Word>{}, load<Word>(run + 3 * k * n), load<Word>(run + (3 * k + 1) * n));
  });
}

// Brings each lane of one run to a length from 1 to 2, and returns the powers of two that it divided by.
// A lane of zeros gets 0, so that its products are exactly zero.
template <class Real>
Vec<Real> equalise(Real* run, Index steps) {
  constexpr Index n = width<Real>;
  const auto term = [&](Index k) { return load<Real>(run + k * n); };
  const Vec<Real> length = square_root(sum_of(steps, [&](Index k) { return term(k) * term(k); }));

  using Bits = decltype(length < length);
  const auto unit = Vec<Real>(Bits(length) & Bits(splat(std::numeric_limits<Real>::infinity())));
  const Vec<Real> gain = unit > 0 ? 1 / unit : unit;
  for (Index k = 0; k < steps; ++k) store(run + k * n, term(k) * gain);
  return unit;
}

}  // namespace layersim
