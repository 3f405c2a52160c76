// What a pass learns about a layer's squared distances, on the way to their median.
#pragma once

#include <limits>
#include <vector>

#include "engine/gram.hpp"

namespace layersim {

// What to learn about them, and how exact they must be.
struct DistanceFilter {
  // A distance that cancellation has spoilt is recomputed, unless the error is small beside this.
  double slack = 0;
  // Distances strictly between the bounds are collected: one in `thinning`, and none if that makes over `capacity`.
  double low = -1, high = -1;
  Index thinning = 1, capacity = 0;
  // Cancellation has spoilt a distance that is under this share of its samples' squared lengths.
  double reliable = 0;
  // If set, the distance with this many before it and the next are made exact, though they were found in int16.
  Index settled_rank = -1;
};

// The usual share.
constexpr double reliable_share(Arithmetic arithmetic) {
  // Five of a float's bits may cancel, and fourteen of a double's.
  constexpr double narrow_share = 0x1p-5, float64_share = 0x1p-14;
  return arithmetic == Arithmetic::float64 ? float64_share : narrow_share;
}

// The most that int16 is off in a squared distance, but for odds of 3e-8, given its samples' units and squared lengths.
inline double int16_distance_error(std::array<double, 2> units, std::array<double, 2> squares) {
  constexpr double deviations = 6;
  return deviations * std::sqrt(units[0] * units[0] * squares[1] + units[1] * units[1] * squares[0]);
}

struct DistanceCounts {
  Index below = 0, at_low = 0, between = 0, at_high = 0;
  double least = std::numeric_limits<double>::infinity();
  std::vector<double> values;
  Index next_kept = 0;                             // of those between
  std::vector<std::array<std::int32_t, 2>> pairs;  // of samples, for each value, if a rank is to be settled

  // Takes in the distances from a sample to some consecutive ones: whole vectors, with NaN for those that do not count.
  void take(const double* distances, Index sample, Range others, const DistanceFilter& filter);
  // Takes in the counts of other pairs. The values go if they exceed the capacity, or if either lacks its own.
  void join(const DistanceCounts& other, Index capacity);
  void drop_values();

  // Once every pair is counted, recomputes the values that could have the filter's rank. It returns false if some of
  // those were not collected, or they are more than `most`.
  [[nodiscard]] bool settle(const Gram& gram, const DistanceFilter& filter, Index most, Team team);
};

}  // namespace layersim
