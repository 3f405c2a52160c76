// Kendall's count of the pairs of values that two sequences order alike, in O(m log m) (Knight 1966).
#pragma once

#include <cstdint>
#include <limits>
#include <span>

#include "engine/team.hpp"

namespace layersim {

// Up to this many values, their places fit 32 bits and the number of their pairs 63.
inline constexpr Index most_ordered_values = std::numeric_limits<std::int32_t>::max();

// The order of some values.
struct Ordering {
  Index size = 0;
  Buffer<std::uint32_t> places;                    // of each value in sorted order
  Buffer<std::uint32_t> levels;                    // the same, but all that tie have their first place
  std::vector<std::array<std::uint32_t, 2>> ties;  // the places from which and up to which each tie runs
  Index untied_pairs = 0;

  Ordering() = default;
  // From what `rank_dissimilarities` gives.
  Ordering(std::span<const double> centred_ranks, Team team);
};

// The pairs of values that are in the same order in both, less those in opposite orders. `second_levels` may stand in
// any order for those of `second`.
Index net_concordant_pairs(const Ordering& first, const Ordering& second, const std::uint32_t* second_levels,
                           Team team);

}  // namespace layersim
