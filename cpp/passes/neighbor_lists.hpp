// Exact nearest neighbours of a layer in memory.
#pragma once

#include "passes/layer.hpp"
#include "reductions/neighbors.hpp"

namespace layersim {

struct NeighborLists {
  Index k = 0;
  std::vector<std::int32_t> indices;  // k for each sample, in no fixed order unless there are `squares`
  Index ties = 0;                     // how many samples have a tie at the k-th place
  Index among = 0;                    // the number of samples, if only some of them have lists
  // If the lists are ordered, nearest first: the tied squared distances. Euclidean ones are in units of the layer's
  // own.
  Values squares;

  [[nodiscard]] Index size() const { return std::ssize(indices) / k; }
  [[nodiscard]] Index samples() const { return among > 0 ? among : size(); }
  [[nodiscard]] std::span<std::int32_t> of(Index i) { return std::span(indices).subspan(i * k, k); }
  [[nodiscard]] std::span<const std::int32_t> of(Index i) const { return std::span(indices).subspan(i * k, k); }

  // Puts each sample's in increasing order of index, and forgets any distances.
  void sort(Team team);
  // The nearest so many of ordered lists, as a search for that many would give them.
  [[nodiscard]] NeighborLists nearest(Index count) const;
};

// For each sample, how many neighbours the two have in common.
std::vector<Index> shared_counts(const NeighborLists& first, const NeighborLists& second);

// Refuses a search that takes too much beside its Gram matrix.
void reserve_search(Index n, Index k, Budget& budget);

// What to make of a layer whose rows are all the same. Part of a layer may be so when the whole is not.
enum class Constant : std::uint8_t { undefined, tied };

NeighborLists search_here(const Layer& layer, Index k, Geometry geometry, Call call,
                          Constant constant = Constant::undefined);

// The same, nearest first and with their distances.
NeighborLists ordered_search_here(const Layer& layer, Index k, Geometry geometry, Call call);

// Only of the first `queries` samples in this order, each among all the others.
NeighborLists search_some(const Layer& layer, Index k, Geometry geometry, const std::vector<Index>& order,
                          Index queries, Call call);

// Each sample's among those on the other side of the split, which is a whole number of tiles with at least k on each
// side.
NeighborLists search_across(const Layer& layer, Index k, Geometry geometry, Index split, Call call);

// Of each sample's candidates from several searches, the k nearest in order. `distances` has a row of tied distances
// for each sample, and `indices` is laid out likewise.
NeighborLists nearest_candidates(std::span<const std::int32_t> indices, const Matrix& distances, Index k, Team team);

// The squared distance from each of `rows` to the sample at the same place in `others`, as a search compares them:
// equal if they tie. They are in the units of the framed layer.
Values tied_distances(const Layer& framed, std::span<const Index> rows, std::span<const Index> others, Team team);

// Calls visit(i) for each of n samples, which take about this many cycles each.
template <class Visit>
void for_each_sample(Index n, double cycles, Team team, Visit visit) {
  constexpr double cycles_a_task = 1e5;
  const Index samples_a_task = 1 + static_cast<Index>(cycles_a_task / cycles);
  const Range all{0, n};
  team.sized_for(cycles * as_real(n)).for_each(all.pieces(samples_a_task), [&](Index task) {
    const Range samples = all.piece(task, samples_a_task);
    for (Index i = samples.begin; i < samples.end; ++i) visit(i);
  });
}

}  // namespace layersim
