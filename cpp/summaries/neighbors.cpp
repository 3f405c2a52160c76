#include "summaries/neighbors.hpp"

#include "plan/random.hpp"
#include "solve/graph_spectrum.hpp"
#include "summaries/by_layer.hpp"
#include "summaries/forecast.hpp"

namespace layersim {
namespace {

// The overlap's expectation under a shuffle. It is NaN if ties are many.
double overlap_by_chance(const NeighborLists& first, const NeighborLists& second) {
  constexpr double most_bias = 0.05;  // of the level
  const Index n = first.size();
  const double level = as_real(first.k) / as_real(first.samples() - 1);
  // Ties go to low indices in both layers alike, which adds up to the product of their shares of tied samples.
  const double bias = as_real(first.ties, second.ties) / as_real(n, n);
  return bias <= most_bias * level ? level : std::nan("");
}

// How many of n samples give a mean with the variance that this many would if they were drawn with replacement.
Index without_replacement(double count, Index n) { return std::llround(std::ceil(1 / (1 / count + 1 / as_real(n)))); }

// The error of a cell whose counts are those of a random sample of the n rows.
double sampling_error(const SharedNeighbors& cell, Index n) {
  const double asked = as_real(cell.n);
  const double unasked = 1 - asked / as_real(n);
  Deviations shares;
  for (const double count : cell.counts)
    shares.add((count - cell.shared / asked) / as_real(cell.k) * std::sqrt(unasked / asked / (asked - 1)));
  // A few rows may be wholly unlike those that were asked.
  return std::max(shares.bound(), unseen_count * unasked / asked);
}

// Asks a few rows for their neighbours, and then as many more as their spread calls for.
std::optional<Summary> sampled_overlaps(const NeighborQuery& query, const Comparison& comparison, Call call) {
  constexpr Index fewest_queries = tile_side, most_first_queries = 8 * tile_side, first_share = 64;
  constexpr double margin = 1.04;  // so that a further search is seldom needed
  const Index n = comparison.n;
  const std::vector<Index> widths = widths_of(comparison.layers);
  const Shape shape{n, widths, comparison.blocks, comparison.in_double};
  const double exact = search_work(shape, n).cycles;
  Range asked{0, std::clamp(n / first_share, fewest_queries, most_first_queries)};
  if (asked.end >= n || query.k >= n || search_work(shape, asked.end).cycles > most_to_try * exact) return {};
  const auto layers = each(comparison.layers, [&](const Layer& layer) { return call.passes.resident(layer); });
  if (!all_in_memory(layers)) return {};

  std::vector<Index> order = RandomOrder(n, branch(call.tolerance.seed, 0)).first(n);
  Summary total;
  for (double spent = 0; (spent += search_work(shape, asked.size()).cycles) < most_to_spend * exact;) {
    Summary more = by_layer(
        comparison, query.k, call,
        [&](const Layer& x, Call own) {
          return search_some(layers[x.number], query.k, query.geometry, order, asked.size(), own);
        },
        [](const NeighborLists& a, const NeighborLists& b) { return shared_between(a, b, true); });
    std::ranges::rotate(order, order.begin() + asked.size());
    for (std::size_t c = 0; c < more.cells.size(); ++c) {
      auto* cell = std::get_if<SharedNeighbors>(&more.cells[c]);
      if (cell != nullptr && asked.begin > 0) {
        const auto& earlier = std::get<SharedNeighbors>(total.cells[c]);
        cell->n += earlier.n;
        cell->shared += earlier.shared;
        cell->counts.insert(cell->counts.end(), earlier.counts.begin(), earlier.counts.end());
      }
      const bool is_known = cell == nullptr || comparison.pairs[c][0] == comparison.pairs[c][1];
      more.notes.errors.push_back(is_known ? 0 : sampling_error(*cell, n));
    }
    total = std::move(more);
    const double excess = std::ranges::max(total.notes.errors) / call.tolerance.allowed;
    if (excess <= 1) return total;
    const double with_replacement = as_real(asked.end) / (1 - as_real(asked.end) / as_real(n));
    const Index wanted = without_replacement(margin * square(excess) * with_replacement, n);
    asked = {asked.end, std::min(n, std::max(wanted, asked.end + fewest_queries))};
    if (asked.end == n) break;
  }
  return {};
}

Values spectrum_of(NeighborLists lists, const NeighborQuery& query, Team team) {
  lists.sort(team);
  Values traces = chebyshev_traces(lists.indices.data(), lists.size(), query.k, query.degree, query.seed, team);
  traces.resize(query.degree + 1);
  return traces;
}

NeighborLists searched(const Layer& layer, Search search, Call call) {
  if (search.k < 1 || search.k >= layer.rows) throw std::invalid_argument("expected 0 < k < n");
  const Layer resident = call.passes.resident(layer);
  return search.ordered ? call.passes.ordered_neighbors(resident, search.k, search.geometry, call)
                        : call.passes.neighbors(resident, search.k, search.geometry, call);
}

}  // namespace

std::optional<Search> search_of(const Query& query) {
  if (const auto* lists = std::get_if<NeighborQuery>(&query.summary)) return Search{lists->k, lists->geometry};
  const auto* links = std::get_if<LinkQuery>(&query.summary);
  return links != nullptr ? std::optional(links->search()) : std::nullopt;
}

void share_searches(std::span<const Query> queries, Comparison& comparison) {
  for (const Geometry geometry : {Geometry::euclidean, Geometry::cosine}) {
    Search widest{0, geometry};
    Index sharers = 0;
    for (const Query& query : queries) {
      const std::optional<Search> search = search_of(query);
      if (!search || search->geometry != geometry) continue;
      // Shorter lists are cut from ordered ones.
      widest.ordered = widest.ordered || search->ordered || (sharers > 0 && search->k != widest.k);
      widest.k = std::max(widest.k, search->k);
      ++sharers;
    }
    if (sharers > 1) comparison.shared_searches.push_back({widest, std::vector<NeighborLists>(comparison.size())});
  }
}

Searches::Searches(Search wanted, Comparison& comparison, Index held, Budget& budget) : wanted_(wanted) {
  const auto bytes = [&](Search search) {
    const Index entry = sizeof(std::int32_t) + (search.ordered ? sizeof(double) : 0);
    return as_real(entry, comparison.n, std::min(search.k, comparison.n));
  };
  double total = bytes(wanted) * as_real(held);
  for (SharedSearch& shared : comparison.shared_searches) {
    const Search& done = shared.search;
    total += bytes(done) * as_real(comparison.size());
    const bool serves = done.ordered ? done.k >= wanted.k : done.k == wanted.k && !wanted.ordered;
    if (serves && done.geometry == wanted.geometry) shared_ = &shared;
  }
  budget.reserve(total, {"neighbor_lists"}, comparison.pairs.size() > 1);
}

NeighborLists Searches::of(const Layer& layer, Call call) const {
  if (shared_ == nullptr) return searched(layer, wanted_, call);
  NeighborLists& kept = shared_->by_layer[layer.number];
  if (kept.k == 0) kept = searched(layer, shared_->search, call);
  NeighborLists lists = kept.nearest(wanted_.k);
  if (!wanted_.ordered) lists.squares = Values();
  return lists;
}

Index usual_queries(double allowed, Index n) {
  constexpr double usual_deviation = 0.17;  // of one sample's overlap
  return std::max<Index>(1, without_replacement(square(Deviations().quantile() * usual_deviation / allowed), n));
}

NeighborLists neighbors_of(const Layer& layer, Index k, Geometry geometry, Call call) {
  return searched(layer, {k, geometry}, call);
}

NeighborLists ordered_neighbors_of(const Layer& layer, Index k, Geometry geometry, Call call) {
  return searched(layer, {k, geometry, true}, call);
}

SharedNeighbors shared_between(const NeighborLists& first, const NeighborLists& second, bool per_sample) {
  const std::vector<Index> counts = shared_counts(first, second);
  return {first.size(), first.k, as_real(std::reduce(counts.begin(), counts.end())),
          per_sample ? Values(counts.begin(), counts.end()) : Values(), overlap_by_chance(first, second)};
}

Values graph_spectrum(const Layer& layer, const NeighborQuery& query, Call call) {
  return spectrum_of(neighbors_of(layer, query.k, query.geometry, call), query, call.team);
}

std::vector<Summary> summarise(const NeighborQuery& query, Comparison& comparison, Call call) {
  const Search search{query.k, query.geometry};
  if (query.degree > 0) {
    const Searches searches(search, comparison, 0, call.budget);
    return only(by_layer(
        comparison, query.k, call,
        [&](const Layer& layer, Call own) { return spectrum_of(searches.of(layer, own), query, own.team); },
        [](const Values& first, const Values& second) { return GraphSpectra{first, second}; }));
  }
  // If another measure needs all the lists, the exact overlap costs nothing more.
  const auto is_ours = [&](const SharedSearch& shared) { return shared.search.geometry == query.geometry; };
  if (call.tolerance && !query.per_sample && std::ranges::none_of(comparison.shared_searches, is_ours)) {
    if (auto summary = sampled_overlaps(query, comparison, call)) return only(std::move(*summary));
  }
  const Searches searches(search, comparison, comparison.size(), call.budget);
  return only(by_layer(
      comparison, query.k, call, [&](const Layer& layer, Call own) { return searches.of(layer, own); },
      [&](const NeighborLists& a, const NeighborLists& b) { return shared_between(a, b, query.per_sample); }));
}

}  // namespace layersim
