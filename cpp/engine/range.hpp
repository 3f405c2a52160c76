// Half-open ranges of indices, and cutting them into pieces.
#pragma once

#include <algorithm>

#include "kernels/index.hpp"

namespace layersim {

constexpr Index divide_up(Index count, Index size) { return (count + size - 1) / size; }
constexpr Index round_up(Index count, Index size) { return divide_up(count, size) * size; }

struct Range {
  Index begin = 0, end = 0;

  [[nodiscard]] constexpr Index size() const { return end - begin; }
  [[nodiscard]] constexpr Index pieces(Index length) const { return divide_up(size(), length); }
  [[nodiscard]] constexpr Range piece(Index i, Index length) const {
    return {begin + i * length, std::min(end, begin + (i + 1) * length)};
  }
  [[nodiscard]] constexpr Range moved(Index by) const { return {begin + by, end + by}; }
  constexpr bool operator==(const Range&) const = default;
};

// The i-th of a sequence of places in a range. Steps of the golden ratio cover it evenly, and fall in step with no
// period, such as a text's length.
constexpr Index scattered(Index i, Range range) {
  const double share = 0x1p-32 * (static_cast<std::uint32_t>(i + 1) * 0x9e3779b9U);
  return range.begin + static_cast<Index>(share * static_cast<double>(range.size()));
}

template <class Visit>
LAYERSIM_INLINE void for_each_piece(Range range, Index length, Visit visit) {
  for (Index begin = range.begin; begin < range.end; begin += length) {
    visit(Range{begin, std::min(range.end, begin + length)});
  }
}

}  // namespace layersim
