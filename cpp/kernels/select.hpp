// Order statistics by interpolation, counting with vectors and moving nothing. The values are finite or +infinity, and
// are followed by infinities up to a whole vector.
#pragma once

#include <algorithm>
#include <limits>

#include "kernels/simd.hpp"

namespace layersim {

// How many values do not exceed a pivot, the greatest of those, and the least of the rest.
struct Split {
  double within, top, next;
};

inline Split split_at(const double* values, Index count, double pivot) {
  constexpr Index n = width<double>;
  const Vec<double> infinity = splat(std::numeric_limits<double>::infinity());
  Vec<double> within[2] = {};
  Vec<double> top[2] = {-infinity, -infinity};
  Vec<double> next[2] = {infinity, infinity};
  const auto take = [&](Index j, int way) {
    const Vec<double> v = load<double>(values + j);
    within[way] = v <= pivot ? within[way] + 1 : within[way];
    top[way] = v <= pivot ? larger(top[way], v) : top[way];
    next[way] = v <= pivot ? next[way] : smaller(next[way], v);
  };
  Index j = 0;
  for (; j + n < count; j += 2 * n) unrolled<2>([&](int way) { take(j + way * n, way); });
  if (j < count) take(j, 0);
  return {sum(within[0] + within[1]), greatest(larger(top[0], top[1])), -greatest(-smaller(next[0], next[1]))};
}

// One of the values, which at least `wanted` of them do not exceed and, but for ties, at most `spare` more.
inline double limit_for(const double* values, Index count, Index wanted, Index spare) {
  // Fewer than wanted lie below `low.next`, and enough lie at or below `high.top`.
  Split low = split_at(values, count, -std::numeric_limits<double>::infinity());
  Split high = split_at(values, count, std::numeric_limits<double>::max());
  const auto target = static_cast<double>(wanted);
  while (low.next < high.top && high.within > static_cast<double>(wanted + spare)) {
    const double share = std::clamp((target + (spare > 0 ? 1 : 0.5) - low.within) / (high.within - low.within), 0.1,
                                    spare > 0 ? 0.6 : 0.95);
    const double pivot = low.next + share * (high.top - low.next);
    const Split split = split_at(values, count, pivot < high.top ? pivot : low.next);
    (split.within >= target ? high : low) = split;
  }
  return high.top;
}

}  // namespace layersim
