// A fixed rotation of groups of lanes: random signs, then a Walsh–Hadamard transform.
//
// Real layers have a few features, or samples, that are thousands of times the rest, and the rounding errors of such a
// lane would decide a linear CKA. The rotation leaves the score alone and shares that lane among 64, whose errors are
// independent. The signs keep it from gathering lanes that are alike into one.
#pragma once

#include <cstdint>

#include "kernels/simd.hpp"

namespace layersim {

// Lanes are rotated in wide groups while they last, then in narrow ones.
inline constexpr int wide_group = 64, narrow_group = 16;

// The sign of a lane, times the factor that makes the transform orthogonal.
template <int Group, class T>
inline constexpr std::array<T, Group> mixing_weights = [] {
  constexpr std::uint64_t signs = 0xb7e151628aed2a6aU;
  std::array<T, Group> weights{};
  for (int k = 0; k < Group; ++k) weights[k] = T(((signs >> k) & 1U) != 0 ? -1 : 1) / (Group == 64 ? 8 : 4);
  return weights;
}();

// The unnormalised transform across whole vectors.
template <int Count, class V>
LAYERSIM_INLINE void butterflies(V* v) {
#pragma GCC unroll 8
  for (int span = 1; span < Count; span *= 2) {
#pragma GCC unroll 64
    for (int i = 0; i < Count; ++i) {
      if ((i & span) != 0) continue;
      const V difference = v[i] - v[i + span];
      v[i] += v[i + span];
      v[i + span] = difference;
    }
  }
}

// The unnormalised transform across the lanes of one vector.
template <class V, int Span = lanes_of<V> / 2>
LAYERSIM_INLINE V lane_butterflies(V v) {
  if constexpr (Span == 0) {
    return v;
  } else {
    const V signs = generate<ElementOf<V>>([](int k) { return (k & Span) != 0 ? -1 : 1; });
    return lane_butterflies<V, Span / 2>(v * signs + shuffle<detail::partner<Span>>(v, v));
  }
}

// Rotates, or rotates back, one group of lanes whose vectors lie `stride` apart.
template <int Group, bool Inverse, class T>
LAYERSIM_INLINE void mix(T* lanes, Index stride) {
  constexpr int count = Group / width<T>;
  const auto weights = [](int i) { return load<T>(mixing_weights<Group, T>.data() + i * width<T>); };
  Vec<T> v[count];
#pragma GCC unroll 32
  for (int i = 0; i < count; ++i) {
    v[i] = load<T>(lanes + i * stride);
    v[i] = lane_butterflies(Inverse ? v[i] : v[i] * weights(i));
  }
  butterflies<count>(v);
#pragma GCC unroll 32
  for (int i = 0; i < count; ++i) store(lanes + i * stride, Inverse ? v[i] * weights(i) : v[i]);
}

// Calls visit(first lane, group size as a type) for each group of a multiple of 16 lanes.
template <class Visit>
LAYERSIM_INLINE void for_each_group(Index lanes, Visit visit) {
  Index first = 0;
  for (; first + wide_group <= lanes; first += wide_group) visit(first, std::integral_constant<int, wide_group>{});
  for (; first < lanes; first += narrow_group) visit(first, std::integral_constant<int, narrow_group>{});
}

// Undoes the rotation on both sides of a product of rotated lanes.
inline void unmix(double* matrix, Index stride, Index rows, Index columns) {
  for (Index r = 0; r < rows; ++r) {
    for_each_group(columns, [&](Index c, auto group) { mix<group, true>(matrix + r * stride + c, width<double>); });
  }
  for_each_group(rows, [&](Index first, auto group) {
    // The transform factors into two of length 8 or 4, which fit in registers.
    constexpr int side = group == wide_group ? 8 : 4;
    for (Index c = 0; c < columns; c += width<double>) {
      double* column = matrix + first * stride + c;
      Vec<double> halfway[side][side];
      for (int i = 0; i < side; ++i) {
        Vec<double> v[side];
        for (int j = 0; j < side; ++j) v[j] = load<double>(column + (i * side + j) * stride);
        butterflies<side>(v);
        for (int j = 0; j < side; ++j) halfway[j][i] = v[j];
      }
      for (int j = 0; j < side; ++j) {
        butterflies<side>(halfway[j]);
        for (int i = 0; i < side; ++i) {
          store(column + (i * side + j) * stride, halfway[j][i] * mixing_weights<group, double>[i * side + j]);
        }
      }
    }
  });
}

}  // namespace layersim
