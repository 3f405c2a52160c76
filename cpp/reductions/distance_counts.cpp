#include "reductions/distance_counts.hpp"

#include "engine/ruler.hpp"
#include "kernels/simd.hpp"
#include "reductions/elementwise.hpp"

namespace layersim {

void DistanceCounts::take(const double* distances, Index sample, Range others, const DistanceFilter& filter) {
  constexpr Index lanes = width<double>;
  Vec<double> lowest[2] = {splat(least), splat(least)};
  for (Index k = 0; k < others.size(); k += lanes)
    lowest[1] = std::exchange(lowest[0], smaller(load<double>(distances + k), lowest[1]));
  least = -greatest(-smaller(lowest[0], lowest[1]));
  if (filter.high < 0) return;

  const auto collect = [&](Index k) {
    if (distances[k] == filter.low) {
      ++at_low;
    } else if (distances[k] == filter.high) {
      ++at_high;
    } else if (between++ == next_kept) {
      values.push_back(distances[k]);
      if (filter.settled_rank >= 0) pairs.push_back({std::int32_t(sample), std::int32_t(others.begin + k)});
      next_kept += filter.thinning;
    }
  };
  const Vec<double> low = splat(filter.low);
  const Vec<double> high = splat(filter.high);
  for_each_piece({0, others.size()}, 64, [&](Range word) {
    std::uint64_t from_low = 0;
    std::uint64_t to_high = 0;
    for (Index k = word.begin; k < word.end; k += lanes) {
      const Vec<double> d = load<double>(distances + k);
      from_low |= std::uint64_t{isa::at_most(low, d)} << (k - word.begin);
      to_high |= std::uint64_t{isa::at_most(d, high)} << (k - word.begin);
    }
    below += std::popcount(to_high & ~from_low);
    for (std::uint64_t within = from_low & to_high; within != 0; within &= within - 1)
      collect(word.begin + std::countr_zero(within));
  });
}

void DistanceCounts::join(const DistanceCounts& other, Index capacity) {
  // Values that lack one part's share would be a biased sample.
  const auto has_values = [](const DistanceCounts& part) { return part.between == 0 || !part.values.empty(); };
  if (has_values(*this) && has_values(other) && std::ssize(values) + std::ssize(other.values) <= capacity) {
    values.insert(values.end(), other.values.begin(), other.values.end());
    pairs.insert(pairs.end(), other.pairs.begin(), other.pairs.end());
  } else {
    drop_values();
  }
  below += other.below;
  at_low += other.at_low;
  between += other.between;
  at_high += other.at_high;
  least = std::min(least, other.least);
}

void DistanceCounts::drop_values() {
  values = decltype(values)();
  pairs = decltype(pairs)();
}

bool DistanceCounts::settle(const Gram& gram, const DistanceFilter& filter, Index most, Team team) {
  constexpr Index pairs_a_task = 64;
  const Index place = filter.settled_rank - below - at_low;
  if (place < 0 || place + 1 >= between || std::ssize(values) != between) return false;
  const auto error = [&, &units = gram.units(), &squares = gram.rounded_squares()](Index k) {
    const auto [i, j] = pairs[k];
    return int16_distance_error({units[i], units[j]}, {squares[i], squares[j]});
  };
  Values lower(padded(between));
  Values upper(padded(between));
  lower.resize(between);
  upper.resize(between);
  for (Index k = 0; k < between; ++k) {
    lower[k] = values[k] - error(k);
    upper[k] = values[k] + error(k);
  }
  const double floor = ranked_values(lower, place)[0];
  const double ceiling = ranked_values(upper, place)[1];
  std::vector<Index> doubtful;
  for (Index k = 0; k < between; ++k) {
    if (upper[k] >= floor && lower[k] <= ceiling) doubtful.push_back(k);
  }
  if (floor <= filter.low || ceiling >= filter.high || std::ssize(doubtful) > most) return false;

  const Range all{0, std::ssize(doubtful)};
  team.sized_for(static_cast<double>(all.size() * gram.source().columns()))
      .for_each(all.pieces(pairs_a_task), [&](Index task) {
        const Range some = all.piece(task, pairs_a_task);
        for (const Index k : std::span(doubtful).subspan(some.begin, some.size()))
          values[k] = Ruler(gram, pairs[k][0]).to(pairs[k][1]);
      });
  return true;
}

}  // namespace layersim
