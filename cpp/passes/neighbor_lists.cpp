#include "passes/neighbor_lists.hpp"

#include "passes/grams.hpp"
#include "plan/ladder.hpp"
#include "reductions/neighbors.hpp"

namespace layersim {
namespace {

bool all_zero(std::span<const double> values) { return std::ranges::max(values) == 0; }

// No `queries` stands for all the samples.
NeighborLists search(const Layer& layer, Index k, Geometry geometry, const std::vector<Index>& order, Index queries,
                     Call call, Constant constant) {
  const Index n = layer.rows;
  const Index listed = queries > 0 ? queries : n;
  const GramOptions options{.extra_bytes = reserve_search(listed, k, call.budget)};
  const std::vector<std::int32_t> indices(order.begin(), order.end());
  const Layer points = framed_here(std::ranges::is_sorted(order) ? layer : layer.take(order), geometry, call.team);

  return climb(screening_rung(n, layer.columns), [&](Arithmetic rung) {
    LocalGrams grams({&points, 1}, rung, options, call);
    NeighborLists lists{k, std::vector<std::int32_t>(listed * k), 0, queries > 0 ? n : 0};
    const Progress progress(call.budget, as_real(listed, n - listed / 2, layer.columns), "neighbours");
    const auto ties = nearest_neighbors(grams.gram(0), {.band = grams.band(), .queries = queries}, indices.data(), k,
                                        lists.indices.data(), call.team);
    if (!ties) throw TooCoarse();
    lists.ties = *ties;
    // Rows that all have one direction need not be the same.
    if (constant == Constant::undefined && all_zero(grams.squares(0)) &&
        all_zero(column_stats(framed_here(layer, Geometry::euclidean, call.team), call.team).squares)) {
      throw Undefined(layer.number, "no_neighbors");
    }
    return lists;
  });
}

}  // namespace

void NeighborLists::sort(Team team) {
  constexpr Index samples_a_task = 64;
  constexpr double cycles_a_neighbor = 30;
  const Range all{0, size()};
  team.sized_for(cycles_a_neighbor * as_real(indices.size())).for_each(all.pieces(samples_a_task), [&](Index task) {
    const Range samples = all.piece(task, samples_a_task);
    for (Index i = samples.begin; i < samples.end; ++i) std::ranges::sort(of(i));
  });
}

std::vector<Index> shared_counts(const NeighborLists& first, const NeighborLists& second) {
  std::vector<Index> counts(first.size());
  shared_neighbors(first.indices.data(), second.indices.data(), first.samples(), first.k, second.k, counts);
  return counts;
}

double reserve_search(Index n, Index k, Budget& budget) {
  const double bytes = as_real(n, search_bytes(n, std::min(k, n)));
  budget.reserve(bytes, {"neighbor_search", k, n});
  return bytes;
}

NeighborLists search_here(const Layer& layer, Index k, Geometry geometry, Call call, Constant constant) {
  const Index n = layer.rows;
  // In random order, few of a sample's candidates are later displaced, however the data was sorted.
  const auto order = shuffling_pays(n, layer.columns) ? fixed_shuffle(n) : each_below(n, [](Index i) { return i; });
  return search(layer, k, geometry, order, 0, call, constant);
}

NeighborLists search_some(const Layer& layer, Index k, Geometry geometry, const std::vector<Index>& order,
                          Index queries, Call call) {
  return search(layer, k, geometry, order, queries, call, Constant::undefined);
}

std::pair<NeighborLists, Values> nearest_candidates(std::span<const std::int32_t> indices, const Matrix& distances,
                                                    Index k, Team team) {
  NeighborLists lists{k};
  Values kept;
  std::vector<std::pair<double, std::int32_t>> candidates(distances.columns);
  for (Index i = 0; i < distances.rows; ++i) {
    team.check();
    for (Index j = 0; j < distances.columns; ++j) candidates[j] = {distances(i, j), indices[i * distances.columns + j]};
    if (rank_candidates(std::span(candidates), k, std::identity())) ++lists.ties;
    for (const auto& [distance, index] : std::span(candidates).first(k)) {
      kept.push_back(distance);
      lists.indices.push_back(index);
    }
  }
  return {std::move(lists), std::move(kept)};
}

Values tied_distances(const Layer& framed, std::span<const Index> rows, std::span<const Index> others, Team team) {
  const Gram gram(framed.source, Gram::Mode::packed, {});
  Values distances(rows.size());
  for (std::size_t k = 0; k < rows.size();) {
    team.check();
    TiedDistances from(gram, rows[k]);
    for (const Index row = rows[k]; k < rows.size() && rows[k] == row; ++k) distances[k] = from.to(others[k]);
  }
  return distances;
}

}  // namespace layersim
