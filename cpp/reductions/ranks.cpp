// A sample sort: the values are dealt into buckets that fit the cache, and each bucket is sorted by one thread.
#include "reductions/ranks.hpp"

#include <numeric>
#include <vector>

#include "kernels/simd.hpp"

namespace layersim {
namespace {

struct Entry {
  double value;
  Index place;
};

// Long loops look for an interruption this often.
constexpr unsigned steps_a_check = 0x10000;

// Deals entries into as many slots by linear interpolation, which leaves few in each when the bucket is a narrow slice
// of a smooth distribution.
void sort_bucket(std::span<Entry> bucket, Team team) {
  constexpr std::size_t most_dealt = 1U << 20U;  // dealing takes a copy, and cannot be interrupted
  constexpr Index most_inserted = 32;            // in one slot, since the last step takes their square
  // Near ties can put most of the values in one bucket.
  unsigned comparisons = 0;
  const auto by_value = [&](const Entry& a, const Entry& b) {
    if (++comparisons % steps_a_check == 0) team.check();
    return a.value < b.value;
  };
  if (bucket.size() < 2) return;
  const auto [least, most] = std::ranges::minmax(bucket, by_value);
  const double density = static_cast<double>(bucket.size() - 1) / (most.value - least.value);
  if (most.value == least.value) return;
  if (!std::isfinite(density) || density == 0 || bucket.size() > most_dealt) {
    std::ranges::sort(bucket, by_value);
    return;
  }

  const std::vector<Entry> unsorted(bucket.begin(), bucket.end());
  std::vector<Index> ends(bucket.size() + 1);
  const auto slot = [&, low = least.value](const Entry& entry) {
    return static_cast<Index>((entry.value - low) * density);
  };
  for (const Entry& entry : unsorted) ++ends[slot(entry) + 1];
  const bool crowded = std::ranges::max(ends) > most_inserted;
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  for (const Entry& entry : unsorted) bucket[ends[slot(entry)]++] = entry;

  for (Index i = 0, begin = 0; crowded && i < std::ssize(bucket); begin = ends[i++]) {
    if (ends[i] - begin > most_inserted) std::sort(bucket.begin() + begin, bucket.begin() + ends[i], by_value);
  }
  for (Index i = 1; i < std::ssize(bucket); ++i) {
    const Entry entry = bucket[i];
    Index j = i;
    for (; j > 0 && entry.value < bucket[j - 1].value; --j) bucket[j] = bucket[j - 1];
    bucket[j] = entry;
  }
}

}  // namespace

void rank_dissimilarities(std::span<double> values, bool unit_rows, int exponent, Team team) {
  constexpr double relative_gap = 1e-12;
  constexpr double unit_row_gap = 2e-15;  // scaling rows to unit length leaves this much rounding in any distance
  constexpr double cycles_a_value = 4;
  // A bucket fits the second-level cache, and its number fits 16 bits.
  constexpr std::size_t bucket_values = 1U << 13U, most_buckets = 1U << 14U;
  const double absolute_gap = unit_rows ? std::ldexp(unit_row_gap, -2 * exponent) : 0;
  const Range all{0, std::ssize(values)};
  team = team.sized_for(cycles_a_value * static_cast<double>(all.size()));
  const auto buckets =
      static_cast<Index>(std::bit_ceil(std::clamp<std::size_t>(values.size() / bucket_values, 1, most_buckets)));

  constexpr Index oversampling = 8;
  std::vector<double> bounds(buckets * oversampling);
  for (std::size_t i = 0; i < bounds.size(); ++i) bounds[i] = values[scramble(i + 1) % values.size()];
  std::ranges::sort(bounds);
  for (Index b = 0; b < buckets; ++b) bounds[b] = bounds[b * oversampling];
  const auto bucket_of = [&](double value) {
    Index b = 0;
    for (Index step = buckets / 2; step > 0; step /= 2) b += bounds[b + step] <= value ? step : 0;
    return b;
  };

  // Each slab has a cursor for each bucket, and those must be few beside the values.
  constexpr Index values_a_cursor = 32, least_slab = Index{1} << 14, most_slabs = 1024;
  const Index length = std::max({buckets * values_a_cursor, least_slab, divide_up(all.size(), most_slabs)});
  const Index slabs = all.pieces(length);
  const Buffer<std::uint16_t> chosen(all.size());
  std::vector<Index> cursors(slabs * buckets);
  team.for_each(slabs, [&](Index s) {
    const Range slab = all.piece(s, length);
    for (Index i = slab.begin; i < slab.end; ++i) chosen[i] = static_cast<std::uint16_t>(bucket_of(values[i]));
    for (Index i = slab.begin; i < slab.end; ++i) ++cursors[s * buckets + chosen[i]];
  });
  std::vector<Index> starts(buckets + 1);
  for (Index b = 0; b < buckets; ++b) {
    starts[b + 1] = starts[b];
    for (Index s = 0; s < slabs; ++s) starts[b + 1] += std::exchange(cursors[s * buckets + b], starts[b + 1]);
  }
  const Buffer<Entry> sorted(all.size());
  // Each slab writes all over the buffer, so the first would fault in all its pages without a pause.
  constexpr Index page_entries = 4096 / sizeof(Entry);
  team.for_each(slabs, [&](Index s) {
    for_each_piece(all.piece(s, length), page_entries, [&](Range page) { sorted[page.begin] = {}; });
  });
  team.for_each(slabs, [&](Index s) {
    const Range slab = all.piece(s, length);
    for (Index i = slab.begin; i < slab.end; ++i) sorted[cursors[s * buckets + chosen[i]]++] = {values[i], i};
  });
  team.for_each(buckets, [&](Index b) { sort_bucket({&sorted[starts[b]], &sorted[starts[b + 1]]}, team); });

  const auto tied = [&](Index i) {
    if (i % steps_a_check == 0) team.check();
    const double below = sorted[i - 1].value;
    const double value = sorted[i].value;
    return value - below <= std::max(absolute_gap, relative_gap * std::max(value, -below));
  };
  // Each task ranks the groups of ties that start in its slab.
  team.for_each(slabs, [&](Index s) {
    const Range slab = all.piece(s, length);
    Index begin = slab.begin;
    while (begin > 0 && begin < slab.end && tied(begin)) ++begin;
    while (begin < slab.end) {
      Index end = begin + 1;
      while (end < all.end && tied(end)) ++end;
      const double rank = static_cast<double>(begin + end - all.end) / 2;
      for (; begin < end; ++begin) {
        if (begin % steps_a_check == 0) team.check();
        values[sorted[begin].place] = rank;
      }
    }
  });
}

}  // namespace layersim
