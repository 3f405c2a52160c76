// The largest few of some values.
#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <vector>

#include "kernels/index.hpp"

namespace layersim {

// Where up to so many of the largest values are, in no fixed order. Ties go to the lower place.
inline std::vector<Index> places_of_largest(std::span<const double> values, Index count) {
  std::vector<Index> places(values.size());
  std::iota(places.begin(), places.end(), 0);  // NOLINT(modernize-use-ranges): for clang 14
  if (count >= std::ssize(places)) return places;
  const auto key = [&](Index i) { return std::pair(std::isnan(values[i]) ? -HUGE_VAL : -values[i], i); };
  std::ranges::nth_element(places, places.begin() + count, {}, key);
  places.resize(count);
  return places;
}

}  // namespace layersim
