#include "reductions/concordance.hpp"

#include <bit>
#include <numeric>

namespace layersim {
namespace {

using Keys = std::span<std::uint32_t>;

constexpr Index task_values = Index{1} << 16;  // long loops also look for an interruption this often

constexpr Index pairs_among(Index count) { return count * (count - 1) / 2; }

// Some keys that agree above their lowest `bits`, and as much space to sort them in.
struct Unsorted {
  Keys keys;
  std::uint32_t* spare;
  int bits;

  [[nodiscard]] Index size() const { return std::ssize(keys); }

  // Moves the keys whose highest free bit is set behind the others, and counts the pairs that this swaps.
  std::array<Unsorted, 2> split(Index& swapped, Team team) const {
    const auto bit = static_cast<unsigned>(bits - 1);
    Index low = 0;
    Index high = 0;
    Index count = 0;
    for_each_piece({0, size()}, task_values, [&](Range some) {
      if (some.begin > 0) team.check();
      for (Index i = some.begin; i < some.end; ++i) {
        const std::uint32_t key = keys[i];
        const Index is_high = (key >> bit) & 1U;
        keys[low] = spare[high] = key;
        count += high * (1 - is_high);
        high += is_high;
        low += 1 - is_high;
      }
    });
    swapped += count;
    std::copy_n(spare, high, keys.begin() + low);
    return {Unsorted{keys.first(low), spare, bits - 1}, Unsorted{keys.subspan(low), spare + low, bits - 1}};
  }

  // Gives the number of pairs that were in decreasing order.
  [[nodiscard]] Index sort(Team team) const {
    constexpr Index most_inserted = 16;
    Index swapped = 0;
    if (size() > most_inserted && bits > 0) {
      for (const Unsorted& half : split(swapped, team)) swapped += half.sort(team);
      return swapped;
    }
    // An insertion sort with no branch that depends on the keys.
    for (Index i = 1; i < size() && bits > 0; ++i) {
      const std::uint32_t key = keys[i];
      std::uint32_t carried = key;
      for (Index j = 0; j < i; ++j) {
        const std::uint32_t other = keys[j];
        swapped += other > key ? 1 : 0;
        keys[j] = std::min(other, carried);
        carried = std::max(other, carried);
      }
      keys[i] = carried;
    }
    return swapped;
  }
};

// Sorts each run, and gives the number of pairs within them that were in decreasing order.
Index sort_all(std::vector<Unsorted> runs, Team team) {
  Index swapped = 0;
  while (!runs.empty()) {
    std::vector<Index> counts(runs.size());
    std::vector<Unsorted> halves(2 * runs.size());
    team.for_each(std::ssize(runs), [&](Index r) {
      if (runs[r].size() <= task_values || runs[r].bits == 0) {
        counts[r] = runs[r].sort(team);
      } else {
        std::ranges::copy(runs[r].split(counts[r], team), halves.begin() + 2 * r);
      }
    });
    swapped += std::reduce(counts.begin(), counts.end());
    std::erase_if(halves, [](const Unsorted& half) { return half.keys.empty(); });
    runs = std::move(halves);
  }
  return swapped;
}

Index tied_pairs(Keys sorted) {
  Index pairs = 0;
  for (Index i = 1, run = 0; i < std::ssize(sorted); ++i) pairs += run = sorted[i] == sorted[i - 1] ? run + 1 : 0;
  return pairs;
}

}  // namespace

Ordering::Ordering(std::span<const double> centred_ranks, Team team)
    : size(std::ssize(centred_ranks)), places(size), levels(size), untied_pairs(pairs_among(size)) {
  const auto for_all = [&](auto visit) {
    for_each_piece({0, size}, task_values, [&](Range some) {
      team.check();
      for (Index i = some.begin; i < some.end; ++i) visit(i);
    });
  };
  // A tie's mean rank, rounded down, is one of its own places, and so tells it from the others.
  std::vector<std::uint32_t> counts(size);
  for_all(
      [&](Index i) { levels[i] = static_cast<std::uint32_t>(centred_ranks[i] + static_cast<double>(size - 1) / 2); });
  for_all([&](Index i) { places[i] = counts[levels[i]]++; });
  const auto start_of = [&](Index middle) { return static_cast<std::uint32_t>(middle - (counts[middle] - 1) / 2); };
  for_all([&](Index middle) {
    if (counts[middle] < 2) return;
    ties.push_back({start_of(middle), start_of(middle) + counts[middle]});
    untied_pairs -= pairs_among(counts[middle]);
  });
  for_all([&](Index i) { places[i] += levels[i] = ties.empty() ? levels[i] : start_of(levels[i]); });
}

Index net_concordant_pairs(const Ordering& first, const Ordering& second, const std::uint32_t* second_levels,
                           Team team) {
  constexpr double cycles_a_value = 60;
  const Range all{0, first.size};
  team = team.sized_for(cycles_a_value * static_cast<double>(all.size()));
  const Buffer<std::uint32_t> sequence(all.size());
  const Buffer<std::uint32_t> spare(all.size());
  team.for_each(all.pieces(task_values), [&](Index task) {
    const Range some = all.piece(task, task_values);
    for (Index i = some.begin; i < some.end; ++i) sequence[first.places[i]] = second_levels[i];
  });
  const auto run = [&](Index begin, Index end) {
    return Unsorted{{&sequence[begin], &sequence[end]},
                    &spare[begin],
                    static_cast<int>(std::bit_width(static_cast<std::size_t>(all.size() - 1)))};
  };

  // Within a tie of the first, the second is put in order, so that no such pair counts as opposed.
  Index tied_in_both = 0;
  for_each_piece({0, std::ssize(first.ties)}, task_values, [&](Range some) {
    std::vector<Unsorted> runs;
    for (Index t = some.begin; t < some.end; ++t) runs.push_back(run(first.ties[t][0], first.ties[t][1]));
    sort_all(runs, team);
    for (const Unsorted& each : runs) tied_in_both += tied_pairs(each.keys);
  });
  const Index untied = first.untied_pairs - (pairs_among(all.size()) - second.untied_pairs - tied_in_both);
  return untied - 2 * sort_all({run(0, all.end)}, team);
}

}  // namespace layersim
