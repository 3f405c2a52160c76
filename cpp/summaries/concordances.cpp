#include "summaries/concordances.hpp"

#include "plan/routes.hpp"
#include "summaries/alignments.hpp"

namespace layersim {

void reserve_orderings(Index n, Index layers, bool divisible, Budget& budget) {
  if (as_real(n, n - 1) / 2 > as_real(most_ordered_values))
    throw std::length_error("method='kendall' takes at most 65,536 samples: use method='spearman' with a tolerance");
  // An ordering is as large as ranks, and its ties at most half as large again.
  budget.reserve(rank_bytes(n, layers + divide_up(layers, 2)), {"orderings", n}, divisible);
}

Concordances::Concordances(const ConcordanceQuery& query, const Comparison& comparison, Call call)
    : geometry_(query.geometry), n_(comparison.n) {
  for (const Pair pair : comparison.pairs) {
    for (const Index side : {0, 1}) orderings_.try_emplace({pair[side], geometry_[side]});
  }
  reserve_orderings(n_, std::ssize(orderings_), comparison.pairs.size() > 1, call.budget);
  const auto keys = each(orderings_, [](const auto& entry) { return entry.first; });
  const auto layers = each(keys, [&](const auto& key) { return comparison.layers[key.first]; });
  for_each_layer(layers, cycles_a_rank * as_real(n_, n_) / 2, call, [&](Index i, Call own) {
    orderings_.at(keys[i]) = Ordering(dissimilarities(layers[i], keys[i].second, true, own)[0], own.team);
  });
  for (const auto& [key, ordering] : orderings_) {
    if (ordering.untied_pairs == 0 && notes_.defines(key.first)) notes_.undefined.emplace_back(key.first, "uniform");
  }
}

Cell Concordances::cell(Pair pair, std::span<const Index> order, Team team) const {
  if (!notes_.defines(pair[0]) || !notes_.defines(pair[1])) return {};
  const Ordering& first = orderings_.at({pair[0], geometry_[0]});
  const Ordering& second = orderings_.at({pair[1], geometry_[1]});
  Buffer<std::uint32_t> shuffled;
  if (!order.empty()) {
    shuffled = Buffer<std::uint32_t>(second.size);
    const auto place = [this](Index i, Index j) { return i * (2 * n_ - i - 3) / 2 + j - 1; };  // for i < j
    team.sized_for(as_real(n_, n_)).for_each(n_, [&](Index i) {
      for (Index j = i + 1; j < n_; ++j)
        shuffled[place(i, j)] = second.levels[place(std::min(order[i], order[j]), std::max(order[i], order[j]))];
    });
  }
  const Index net = &first == &second && order.empty()
                        ? first.untied_pairs
                        : net_concordant_pairs(first, second, (order.empty() ? second.levels : shuffled).data(), team);
  // Tied pairs count in the norms, as in τ-a.
  const double pairs = as_real(first.size, first.size - 1) / 2;
  return Alignment{n_, as_real(net), pairs, pairs, 0, false, std::nan("")};
}

std::vector<Summary> summarise(const ConcordanceQuery& query, Comparison& comparison, Call call) {
  const Concordances concordances(query, comparison, call);
  return only({each(comparison.pairs, [&](Pair pair) { return concordances.cell(pair, {}, call.team); }),
               concordances.notes()});
}

}  // namespace layersim
