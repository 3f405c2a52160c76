#include "summaries/links.hpp"

#include "summaries/by_layer.hpp"
#include "summaries/neighbors.hpp"

namespace layersim {
namespace {

using Figure = LinkQuery::Figure;

SharedLinks shared_links(const NeighborLists& first, const NeighborLists& second, bool with_agreement) {
  const Index n = first.size();
  const Index k = first.k;
  SharedLinks cell{n, k, Values(k + 1), Values(with_agreement ? k + 1 : 0)};
  std::vector<Index> last_entry(n, -1);  // of the first layer's lists that holds each sample
  for (Index i = 0; i < n; ++i) {
    for (Index place = 0; place < k; ++place) last_entry[first.of(i)[place]] = i * k + place;
    Index shared = 0;
    double agreement = 0;
    for (Index place = 0; place < k; ++place) {
      const Index other = last_entry[second.of(i)[place]] - i * k;
      if (other < 0) continue;
      ++shared;
      agreement += 2 / as_real(1 + std::abs(place - other), (place + 1) + (other + 1));
    }
    ++cell.samples[shared];
    if (with_agreement) cell.agreement[shared] += agreement;
  }
  return cell;
}

// Where every sample links to all the others, what belongs to a whole row or column drops out of the products. Taking
// it out first keeps the digits that would cancel.
void u_centre(const NeighborLists& complete, Values& weights) {
  const Index n = complete.size();
  const Index k = complete.k;
  const Values sums = each_below(n, [&](Index i) { return total(std::span(weights).subspan(i * k, k)); });
  const double overall = total(sums) / as_real(n - 1, n - 2);
  for (Index entry = 0; entry < n * k; ++entry)
    weights[entry] += overall - (sums[entry / k] + sums[complete.indices[entry]]) / as_real(n - 2);
}

struct Cosines {
  LinkKernel kernel;
  double own_product;
};

Cosines cosines_of(const NeighborLists& lists, Index layer, Team team) {
  // With less than this share of what it is computed from, a product is no more than rounding.
  constexpr double least_product = 1e-12;
  if (lists.size() < 4) throw std::invalid_argument("expected at least 4 rows");
  const bool is_complete = lists.k == lists.size() - 1;
  Values weights = each(lists.squares, [=](double squared) { return (is_complete ? 0 : 1) - squared / 2; });
  const double scale = is_complete ? inner(weights, weights) : as_real(weights.size());
  if (is_complete) u_centre(lists, weights);
  LinkKernel kernel(lists.k, lists.indices, weights, team);
  const double own_product = shared_product(kernel, kernel, true);
  if (own_product <= least_product * scale) throw Undefined(layer, "unaligned_links", lists.k);
  return {std::move(kernel), own_product};
}

// One search of each first layer, and then one pass over each second layer for all its partners.
Summary ranks_between(const LinkQuery& query, Comparison& comparison, Call call) {
  const Index n = comparison.n;
  const Index k = query.k;
  const std::vector<Pair>& pairs = comparison.pairs;
  Summary summary{std::vector<Cell>(pairs.size())};
  std::vector<std::vector<Index>> cells_as_second(comparison.size());
  std::vector<bool> is_first(comparison.size());
  for (Index c = 0; c < std::ssize(pairs); ++c) {
    is_first[pairs[c][0]] = true;
    if (pairs[c][0] != pairs[c][1]) cells_as_second[pairs[c][1]].push_back(c);
  }
  // Beside counting, each target has an index and a distance.
  const double bytes_a_partner = (bytes_a_target + sizeof(std::int32_t) + sizeof(double)) * as_real(n, std::min(k, n));
  const std::size_t most_partners = std::ranges::max(each(cells_as_second, [](const auto& c) { return c.size(); }));
  call.budget.reserve(bytes_a_partner * as_real(most_partners), {"neighbor_lists"}, pairs.size() > 1);
  const Searches searches(query.search(), comparison, comparison.size(), call.budget);
  const auto lists = describe_layers(comparison, k, summary.notes, call, [&](const Layer& layer, Call own) {
    return is_first[layer.number] ? searches.of(layer, own) : NeighborLists();
  });

  describe_layers(comparison, k, summary.notes, call, [&](const Layer& layer, Call own) {
    std::vector<Index> cells;
    std::vector<const NeighborLists*> partners;
    for (const Index c : cells_as_second[layer.number]) {
      if (const auto& partner = lists[pairs[c][0]]) {
        cells.push_back(c);
        partners.push_back(&*partner);
      }
    }
    if (cells.empty()) return false;
    NeighborLists targets{k * std::ssize(cells)};
    targets.indices.reserve(n * targets.k);
    for (Index i = 0; i < n; ++i) {
      for (const NeighborLists* partner : partners)
        std::ranges::copy(partner->of(i), std::back_inserter(targets.indices));
    }
    const std::vector<std::int32_t> ranks = own.passes.ranks(own.passes.resident(layer), targets, own);
    Values sums(cells.size());
    for (Index entry = 0; entry < n * targets.k; ++entry) sums[entry % targets.k / k] += ranks[entry];
    for (std::size_t c = 0; c < cells.size(); ++c) summary.cells[cells[c]] = LinkRanks{n, sums[c] / as_real(n, k)};
    return true;
  });
  // A layer's own neighbours have the ranks 1 to k.
  for (std::size_t c = 0; c < pairs.size(); ++c) {
    if (pairs[c][0] == pairs[c][1] && lists[pairs[c][0]]) summary.cells[c] = LinkRanks{n, as_real(k + 1) / 2};
  }
  return summary;
}

}  // namespace

LinkKernel::LinkKernel(Index k, std::span<const std::int32_t> indices, std::span<const double> weights, Team team)
    : k_(k),
      links_(each_below(std::ssize(indices), [&](Index e) { return Link{.to = indices[e], .weight = weights[e]}; })) {
  constexpr double cycles_a_link = 30;
  for_each_sample(size(), cycles_a_link * as_real(k), team,
                  [&](Index i) { std::ranges::sort(std::span(links_).subspan(i * k, k), {}, &Link::to); });
  for_each_sample(size(), cycles_a_link * as_real(k), team, [&](Index i) {
    for (Link& link : std::span(links_).subspan(i * k, k)) {
      const std::span<const Link> theirs = of(link.to);
      const auto back = std::ranges::lower_bound(theirs, i, {}, &Link::to);
      link.is_mutual = back != theirs.end() && back->to == i;
      if (link.is_mutual) link.weight_back = back->weight;
    }
  });
}

double shared_product(const LinkKernel& first, const LinkKernel& second, bool debiased) {
  using Link = LinkKernel::Link;
  const Index n = first.size();
  std::array row_sums{Values(n), Values(n)};
  std::array column_sums{Values(n), Values(n)};
  double trace = 0;  // of PQ
  for (Index i = 0; i < n; ++i) {
    double diagonal = 0;
    const std::span<const Link> theirs = second.of(i);
    auto q = theirs.begin();
    for (const Link& p : first.of(i)) {
      while (q != theirs.end() && q->to < p.to) ++q;
      if (q == theirs.end() || q->to != p.to) continue;
      row_sums[0][i] += p.weight;
      row_sums[1][i] += q->weight;
      column_sums[0][p.to] += p.weight;
      column_sums[1][p.to] += q->weight;
      if (p.is_mutual) diagonal += p.weight * q->weight_back;
    }
    trace += diagonal;
  }
  const double totals = total(row_sums[0]) * total(row_sums[1]);
  const double chains = inner(column_sums[0], row_sums[1]);  // the sum of PQ's entries
  if (debiased) return trace + totals / as_real(n - 1, n - 2) - 2 * chains / as_real(n - 2);
  return trace + totals / as_real(n, n) - (chains + inner(column_sums[1], row_sums[0])) / as_real(n);
}

std::vector<Summary> summarise(const LinkQuery& query, Comparison& comparison, Call call) {
  if (query.figure == Figure::ranks) return only(ranks_between(query, comparison, call));
  // A kernel takes twice as much as the ordered lists that it is made of.
  const Index held = query.figure == Figure::cosines ? 2 * (comparison.size() + 1) : comparison.size();
  const Searches searches(query.search(), comparison, held, call.budget);
  if (query.figure == Figure::cosines) {
    return only(by_layer(
        comparison, query.k, call,
        [&](const Layer& layer, Call own) { return cosines_of(searches.of(layer, own), layer.number, own.team); },
        [&](const Cosines& a, const Cosines& b) {
          const double cross = shared_product(a.kernel, b.kernel, true);
          return Alignment{comparison.n, cross, a.own_product, b.own_product, 0, true, std::nan("")};
        }));
  }
  return only(by_layer(
      comparison, query.k, call, [&](const Layer& layer, Call own) { return searches.of(layer, own); },
      [&](const NeighborLists& a, const NeighborLists& b) {
        return shared_links(a, b, query.figure == Figure::places);
      }));
}

}  // namespace layersim
