#include "passes/neighbor_lists.hpp"

#include "passes/copies.hpp"
#include "passes/grams.hpp"
#include "plan/ladder.hpp"

namespace layersim {
namespace {

bool all_zero(std::span<const double> values) { return std::ranges::max(values) == 0; }

std::vector<Index> search_order(const Layer& layer) {
  // In random order, few of a sample's candidates are later displaced, however the data was sorted.
  const Index n = layer.rows;
  return shuffling_pays(n, layer.columns) ? fixed_shuffle(n) : each_below(n, [](Index i) { return i; });
}

// The tiling needs no band.
NeighborLists search(const Layer& layer, Index k, Geometry geometry, const std::vector<Index>& order, Tiling tiling,
                     Call call, Constant constant, bool ordered = false) {
  const Index n = layer.rows;
  const Index queries = tiling.queries;
  const Index listed = queries > 0 ? queries : n;
  reserve_search(listed, k, call.budget);
  const auto list_bytes = [&](Arithmetic rung) { return as_real(listed, search_bytes(listed, k, rung)); };
  Arithmetic first_rung = screening_rung(n, layer.columns, k);
  if (!call.budget.fits_buffer(list_bytes(first_rung)))
    first_rung = std::max(first_rung, screening_rung(n, layer.columns));
  const std::vector<std::int32_t> indices(order.begin(), order.end());
  const Layer rows = by_rows(layer, call);
  const Layer points = framed_here(std::ranges::is_sorted(order) ? rows : rows.take(order), geometry, call.team);

  return climb(first_rung, [&](Arithmetic rung) {
    LocalGrams grams({&points, 1}, rung, {.screens = true, .extra_bytes = list_bytes(rung)}, call);
    NeighborLists lists{k, std::vector<std::int32_t>(listed * k), 0, queries > 0 ? n : 0,
                        Values(ordered ? listed * k : 0)};
    const Progress progress(call.budget, as_real(listed, n - listed / 2, layer.columns), "neighbours");
    tiling.band = grams.band();
    const Found out{lists.indices.data(), ordered ? lists.squares.data() : nullptr};
    const auto ties = nearest_neighbors(grams.gram(0), tiling, indices.data(), k, out, call.team);
    if (!ties) throw TooCoarse();
    lists.ties = *ties;
    // Rows that all have one direction need not be the same.
    if (constant == Constant::undefined && all_zero(grams.squares(0)) &&
        all_zero(column_stats(framed_here(layer, Geometry::euclidean, call.team), call.team).squares)) {
      throw Undefined(layer.number, "no_neighbors");
    }
    // Rows of unit length have a scale that means something.
    if (const double length = grams.gram(0).unit_length(); length > 0) {
      for (double& distance : lists.squares) distance /= square(length);
    }
    return lists;
  });
}

}  // namespace

void NeighborLists::sort(Team team) {
  constexpr double cycles_a_neighbor = 30;
  squares = {};
  for_each_sample(size(), cycles_a_neighbor * as_real(k), team, [this](Index i) { std::ranges::sort(of(i)); });
}

NeighborLists NeighborLists::nearest(Index count) const {
  if (count == k) return *this;
  NeighborLists fewer{count};
  fewer.indices.reserve(size() * count);
  fewer.squares.reserve(size() * count);
  for (Index first = 0; first < std::ssize(indices); first += k) {
    fewer.indices.insert(fewer.indices.end(), &indices[first], &indices[first + count]);
    fewer.squares.insert(fewer.squares.end(), &squares[first], &squares[first + count]);
    if (squares[first + count - 1] == squares[first + count]) ++fewer.ties;
  }
  return fewer;
}

std::vector<Index> shared_counts(const NeighborLists& first, const NeighborLists& second) {
  std::vector<Index> counts(first.size());
  shared_neighbors(first.indices.data(), second.indices.data(), first.samples(), first.k, second.k, counts);
  return counts;
}

void reserve_search(Index n, Index k, Budget& budget) {
  budget.reserve(as_real(n, search_bytes(n, std::min(k, n))), {"neighbor_search", k, n});
}

NeighborLists search_here(const Layer& layer, Index k, Geometry geometry, Call call, Constant constant) {
  return search(layer, k, geometry, search_order(layer), {}, call, constant);
}

NeighborLists ordered_search_here(const Layer& layer, Index k, Geometry geometry, Call call) {
  return search(layer, k, geometry, search_order(layer), {}, call, Constant::undefined, true);
}

NeighborLists search_some(const Layer& layer, Index k, Geometry geometry, const std::vector<Index>& order,
                          Index queries, Call call) {
  return search(layer, k, geometry, order, {.queries = queries}, call, Constant::undefined);
}

NeighborLists search_across(const Layer& layer, Index k, Geometry geometry, Index split, Call call) {
  const std::vector<Index> order = each_below(layer.rows, [](Index i) { return i; });
  return search(layer, k, geometry, order, {.split = split}, call, Constant::tied);
}

NeighborLists nearest_candidates(std::span<const std::int32_t> indices, const Matrix& distances, Index k, Team team) {
  NeighborLists lists{k};
  std::vector<std::pair<double, std::int32_t>> candidates(distances.columns);
  for (Index i = 0; i < distances.rows; ++i) {
    team.check();
    for (Index j = 0; j < distances.columns; ++j) candidates[j] = {distances(i, j), indices[i * distances.columns + j]};
    std::ranges::sort(candidates);
    if (k > 0 && k < distances.columns && candidates[k].first == candidates[k - 1].first) ++lists.ties;
    for (const auto& [distance, index] : std::span(candidates).first(k)) {
      lists.squares.push_back(distance);
      lists.indices.push_back(index);
    }
  }
  return lists;
}

Values tied_distances(const Layer& framed, std::span<const Index> rows, std::span<const Index> others, Team team) {
  const Gram gram(framed.source, Gram::Mode::packed, {});
  Values distances(rows.size());
  for (std::size_t k = 0; k < rows.size();) {
    team.check();
    TiedDistances from(gram, rows[k]);
    for (const Index row = rows[k]; k < rows.size() && rows[k] == row; ++k)
      distances[k] = from.to(others[k], others[std::min(k + 1, rows.size() - 1)]);
  }
  return distances;
}

}  // namespace layersim
