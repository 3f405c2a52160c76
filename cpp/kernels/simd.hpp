// Vectors of the level's width, on the vector extensions that GCC and clang share.
#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstring>
#include <type_traits>
#include <utility>

#include "kernels/index.hpp"
#include "kernels/isa.hpp"

namespace layersim {

template <class T>
inline constexpr int width = isa::vector_bytes / static_cast<int>(sizeof(T));

template <class T, int N>
struct VectorOf {
  typedef T Type __attribute__((vector_size(N * sizeof(T))));  // NOLINT(modernize-use-using): GCC needs a typedef
};

template <class T, int N = width<T>>
using Vec = typename VectorOf<T, N>::Type;

template <class V>
using ElementOf = std::remove_cvref_t<decltype(std::declval<V>()[0])>;

template <class V>
inline constexpr int lanes_of = sizeof(V) / sizeof(ElementOf<V>);

template <class T, int N = width<T>>
LAYERSIM_INLINE Vec<T, N> load(const void* from) {
  Vec<T, N> v;
  std::memcpy(&v, from, sizeof v);
  return v;
}

template <class V>
LAYERSIM_INLINE void store(ElementOf<V>* to, V v) {
  typedef V Unaligned __attribute__((aligned(sizeof(ElementOf<V>))));  // NOLINT(modernize-use-using)
  *reinterpret_cast<Unaligned*>(to) = v;
}

template <class T, int N = width<T>>
LAYERSIM_INLINE Vec<T, N> splat(T value) {
  return value - Vec<T, N>{};
}

template <class To, class V>
LAYERSIM_INLINE Vec<To, lanes_of<V>> convert(V v) {
#if defined(__AVX2__) && !defined(__clang__)
  // GCC 12 would widen in two halves and join them.
  if constexpr (std::is_same_v<To, double> && std::is_same_v<V, Vec<float, width<double>>>) return isa::widen(v);
#endif
  return __builtin_convertvector(v, Vec<To, lanes_of<V>>);
}

template <class V>
LAYERSIM_INLINE Vec<std::uint32_t> zero_extended(V v) {
#if defined(__AVX2__) && !defined(__clang__)
  if constexpr (sizeof(v[0]) < 4) return Vec<std::uint32_t>(isa::zero_extended(v));
#endif
  return convert<std::uint32_t>(v);
}

// Calls step(0), ..., step(Count − 1) with no loop.
template <int Count, class Step>
LAYERSIM_INLINE void unrolled(Step step) {
  [&]<int... K>(std::integer_sequence<int, K...>) { (step(K), ...); }(std::make_integer_sequence<int, Count>{});
}

// The vector (lane(0), lane(1), ...).
template <class T, class Lane>
LAYERSIM_INLINE Vec<T> generate(Lane lane) {
  return [&]<int... K>(std::integer_sequence<int, K...>) {
    return Vec<T>{static_cast<T>(lane(K))...};
  }(std::make_integer_sequence<int, width<T>>{});
}

template <class T>
LAYERSIM_INLINE Vec<T> iota() {
  return generate<T>([](int k) { return k; });
}

// Lane k of the result is lane Pick(k) of a followed by b.
template <auto Pick, class V>
LAYERSIM_INLINE V shuffle(V a, V b) {
  return [&]<int... K>(std::integer_sequence<int, K...>) {
#ifdef __clang__
    return __builtin_shufflevector(a, b, Pick(K)...);
#else
    return __builtin_shuffle(a, b, decltype(a < b){Pick(K)...});
#endif
  }(std::make_integer_sequence<int, lanes_of<V>>{});
}

template <class V>
LAYERSIM_INLINE V larger(V a, V b) {
  return a > b ? a : b;
}

template <class V>
LAYERSIM_INLINE V smaller(V a, V b) {
  return a < b ? a : b;
}

template <class V>
LAYERSIM_INLINE V magnitude(V v) {
  using Bits = decltype(v < V{});
  return V(Bits(v) & ~Bits(-V{}));
}

template <class V>
LAYERSIM_INLINE V square_root(V v) {
  for (int k = 0; k < lanes_of<V>; ++k) v[k] = std::sqrt(v[k]);
  return v;
}

namespace detail {

template <int Span>
constexpr int partner(int k) {
  return k ^ Span;
}
template <int Span, int N>
constexpr int even_spans(int k) {
  return (k & Span) != 0 ? N + k - Span : k;
}
template <int Span, int N>
constexpr int odd_spans(int k) {
  return (k & Span) != 0 ? N + k : k + Span;
}

// Treats a and b as the rows of 2 × 2 matrices whose entries are `Span` lanes long, and transposes those.
template <int Span, class V>
LAYERSIM_INLINE void exchange(V& a, V& b) {
  const V first = shuffle<even_spans<Span, lanes_of<V>>>(a, b);
  b = shuffle<odd_spans<Span, lanes_of<V>>>(a, b);
  a = first;
}

}  // namespace detail

template <class V, int Span = lanes_of<V> / 2>
LAYERSIM_INLINE ElementOf<V> sum(V v) {
  if constexpr (Span == 0) {
    return v[0];
  } else {
    return sum<V, Span / 2>(v + shuffle<detail::partner<Span>>(v, v));
  }
}

template <class V, int Span = lanes_of<V> / 2>
LAYERSIM_INLINE ElementOf<V> greatest(V v) {
  if constexpr (Span == 0) {
    return v[0];
  } else {
    return greatest<V, Span / 2>(larger(v, shuffle<detail::partner<Span>>(v, v)));
  }
}

// Transposes a square of vectors.
template <class V, int Span = lanes_of<V> / 2>
LAYERSIM_INLINE void transpose(V* square) {
  if constexpr (Span > 0) {
#pragma GCC unroll 16
    for (int i = 0; i < lanes_of<V>; ++i) {
      if ((i & Span) == 0) detail::exchange<Span>(square[i], square[i + Span]);
    }
    transpose<V, Span / 2>(square);
  }
}

// Lane i of the result is the sum of square[i], which is overwritten.
template <class V, int Span = lanes_of<V> / 2>
LAYERSIM_INLINE V sum_each(V* square) {
  if constexpr (Span == 0) {
    return square[0];
  } else {
#pragma GCC unroll 16
    for (int i = 0; i < Span; ++i) {
      detail::exchange<Span>(square[i], square[i + Span]);
      square[i] += square[i + Span];
    }
    return sum_each<V, Span / 2>(square);
  }
}

// Widens a vector to doubles, and stores them or adds them to those at `to`.
template <class V>
LAYERSIM_INLINE void deposit(double* to, V v, bool add) {
  constexpr int n = width<double>;
  const auto wide = convert<double>(v);
#pragma GCC unroll 2
  for (int k = 0; k < lanes_of<V>; k += n) {
    const Vec<double> part = generate<double>([&](int i) { return wide[k + i]; });
    store(to + k, add ? load<double>(to + k) + part : part);
  }
}

// term(0) + ... + term(count − 1), in four chains, which hides the latency of the additions.
template <class Term>
LAYERSIM_INLINE auto sum_of(Index count, Term term) {
  decltype(term(0)) sums[4] = {};
  Index k = 0;
  for (; k + 4 <= count; k += 4) unrolled<4>([&](int way) { sums[way] += term(k + way); });
  for (; k < count; ++k) sums[0] += term(k);
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

// The sum of an array of any length.
inline double total_of(const double* values, Index count) {
  constexpr Index n = width<double>;
  double total = sum(sum_of(count / n, [&](Index k) { return load<double>(values + k * n); }));
  for (Index k = count / n * n; k < count; ++k) total += values[k];
  return total;
}

// The inner product of two arrays whose length is a whole number of vectors, lane by lane.
LAYERSIM_INLINE Vec<double> lane_dots(const double* a, const double* b, Index count) {
  constexpr Index n = width<double>;
  return sum_of((count + n - 1) / n, [&](Index k) { return load<double>(a + k * n) * load<double>(b + k * n); });
}

LAYERSIM_INLINE double dot(const double* a, const double* b, Index count) { return sum(lane_dots(a, b, count)); }

}  // namespace layersim
