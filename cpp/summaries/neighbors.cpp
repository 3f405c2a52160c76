#include "summaries/neighbors.hpp"

#include "solve/graph_spectrum.hpp"

namespace layersim {
namespace {

// The overlap's expectation under a shuffle. It is NaN if ties are many.
double overlap_by_chance(const NeighborLists& first, const NeighborLists& second) {
  constexpr double most_bias = 0.05;  // of the level
  const Index n = first.size();
  const double level = as_real(first.k) / as_real(n - 1);
  // Ties go to low indices in both layers alike, which adds up to the product of their shares of tied samples.
  const double bias = as_real(first.ties, second.ties) / as_real(n, n);
  return bias <= most_bias * level ? level : std::nan("");
}

// describe(layer, call) is called once for each layer, and cell_of(first, second) for each pair that is defined.
template <class Describe, class CellOf>
Summary by_layer(const Comparison& comparison, Index k, Call call, Describe describe, CellOf cell_of) {
  constexpr double cycles_a_pair = 8, cycles_a_neighbor = 50;
  std::vector<decltype(describe(comparison.layers[0], call))> found(comparison.layers.size());
  std::vector<std::optional<Undefined>> failures(comparison.layers.size());
  const double cycles =
      as_real(comparison.n) * (cycles_a_pair * as_real(comparison.n) + cycles_a_neighbor * as_real(k));
  double terms = 0;
  for (const Layer& layer : comparison.layers) terms += as_real(layer.rows, layer.rows, layer.columns) / 2;
  const Progress progress(call.budget, terms, "neighbours");
  for_each_layer(comparison.layers, cycles, call, [&](Index i, Call own) {
    try {
      found[i] = describe(comparison.layers[i], own);
    } catch (const Undefined& failure) {
      failures[i] = failure;
    }
  });
  Summary summary;
  for (const std::optional<Undefined>& failure : failures) {
    if (failure) summary.notes.undefined.push_back(*failure);
  }
  summary.cells = each(comparison.pairs, [&](Pair pair) -> Cell {
    if (failures[pair[0]] || failures[pair[1]]) return {};
    return cell_of(found[pair[0]], found[pair[1]]);
  });
  return summary;
}

}  // namespace

NeighborLists neighbors_of(const Layer& layer, Index k, Geometry geometry, Call call) {
  if (k < 1 || k >= layer.rows) throw std::invalid_argument("expected 0 < k < n");
  return call.passes.neighbors(call.passes.resident(layer), k, geometry, call);
}

SharedNeighbors shared_between(const NeighborLists& first, const NeighborLists& second, bool per_sample) {
  const std::vector<Index> counts = shared_counts(first, second);
  return {first.size(), first.k, as_real(std::reduce(counts.begin(), counts.end())),
          per_sample ? Values(counts.begin(), counts.end()) : Values(), overlap_by_chance(first, second)};
}

Values graph_spectrum(const Layer& layer, const NeighborQuery& query, Call call) {
  NeighborLists lists = neighbors_of(layer, query.k, query.geometry, call);
  lists.sort(call.team);
  Values traces = chebyshev_traces(lists.indices.data(), layer.rows, query.k, query.degree, query.seed, call.team);
  traces.resize(query.degree + 1);
  return traces;
}

std::vector<Summary> summarise(const NeighborQuery& query, Comparison& comparison, Call call) {
  if (query.degree > 0) {
    return only(by_layer(
        comparison, query.k, call, [&](const Layer& layer, Call own) { return graph_spectrum(layer, query, own); },
        [](const Values& first, const Values& second) { return GraphSpectra{first, second}; }));
  }
  const double bytes = as_real(sizeof(std::int32_t), comparison.n, std::min(query.k, comparison.n), comparison.size());
  call.budget.reserve(bytes, {"neighbor_lists"}, comparison.pairs.size() > 1);
  return only(by_layer(
      comparison, query.k, call,
      [&](const Layer& layer, Call own) { return neighbors_of(layer, query.k, query.geometry, own); },
      [&](const NeighborLists& a, const NeighborLists& b) { return shared_between(a, b, query.per_sample); }));
}

}  // namespace layersim
