#include "summaries/neighbors.hpp"

#include "resampling/resampling.hpp"

namespace layersim {
namespace {

// A layer's neighbours with its rows in any order.
//
// Renumbering the lists is not enough where samples tie at the k-th place. Both layers give ties to low indices, and
// shuffles that lost that agreement would make unrelated layers look alike.
class ReorderedLists {
 public:
  ReorderedLists(const Layer& layer, const NeighborQuery& query, Call call)
      : layer_(layer), query_(query), lists_(neighbors_of(layer, query.k, query.geometry, call)) {
    // Picking among more candidates than this is no quicker than searching again.
    constexpr Index most_candidates = 2048, growth = 4;
    constexpr double bytes_a_candidate = 64;
    const Index n = layer.rows;
    for (Index count = query.k; lists_.ties > 0 && !list_ties(count = std::min(growth * count, n - 1), call);) {
      const Index next = std::min(growth * count, n - 1);
      searches_ = next > most_candidates || !call.budget.fits(bytes_a_candidate * as_real(n, next));
      if (searches_) return;
    }
  }

  [[nodiscard]] NeighborLists in_order(const std::vector<Index>& order, Call call) const {
    if (searches_) return neighbors_of(layer_.take(order), query_.k, query_.geometry, call);
    std::vector<std::int32_t> place(order.size());
    for (std::int32_t i = 0; i < std::ssize(order); ++i) place[order[i]] = i;
    const auto renumbered = [&](std::int32_t sample) { return place[sample]; };
    NeighborLists lists{query_.k, std::vector<std::int32_t>(lists_.indices.size()), lists_.ties};
    for (Index i = 0; i < layer_.rows; ++i)
      std::ranges::transform(lists_.of(order[i]), lists.of(i).begin(), renumbered);
    for (const Tie& tie : ties_) {
      const auto rest = std::ranges::transform(tie.nearer, lists.of(place[tie.sample]).begin(), renumbered).out;
      const std::vector<std::int32_t> tied = each(tie.tied, renumbered);
      std::partial_sort_copy(tied.begin(), tied.end(), rest, rest + (query_.k - std::ssize(tie.nearer)));
    }
    return lists;
  }

 private:
  struct Tie {
    Index sample;
    std::vector<std::int32_t> nearer, tied;  // than its k-th neighbour, and with it
  };

  // Tells whether so many candidates hold every tie whole.
  bool list_ties(Index count, Call call) {
    const NeighborLists candidates = neighbors_of(layer_, count, query_.geometry, call);
    const Layer points = framed(layer_, query_.geometry, call);
    ties_.clear();
    for (Index i = 0; i < layer_.rows; ++i) {
      const std::vector<Index> others(candidates.of(i).begin(), candidates.of(i).end());
      Values distances = tied_distances(points, std::vector<Index>(count, i), others, call.team);
      const auto [kth, next] = ranked_values(distances, query_.k - 1);
      if (next > kth) continue;
      if (count < layer_.rows - 1 && std::ranges::max(distances) == kth) return false;
      Tie& tie = ties_.emplace_back(Tie{i});
      for (Index c = 0; c < count; ++c) {
        if (distances[c] <= kth) (distances[c] < kth ? tie.nearer : tie.tied).push_back(candidates.of(i)[c]);
      }
    }
    return true;
  }

  Layer layer_;
  NeighborQuery query_;
  NeighborLists lists_;
  std::vector<Tie> ties_;
  bool searches_ = false;
};

// The chance that one of a layer's neighbours from about the k-th place is among the other layer's.
double chance_of_sharing(const Layer& layer, const NeighborQuery& query, const NeighborLists& others, Call call) {
  const Index reach = std::max<Index>(query.k / 3, 1);
  const Range places{query.k - reach, std::min(query.k + reach, layer.rows - 1)};
  const auto shared = [&](Index k) {
    return k > 0 ? shared_between(neighbors_of(layer, k, query.geometry, call), others, false).shared : 0;
  };
  return (shared(places.end) - shared(places.begin)) / as_real(layer.rows, places.size());
}

}  // namespace

Shuffles shuffled_neighbors(const NeighborQuery& query, const Comparison& comparison, Call call) {
  const auto first = std::make_shared<NeighborLists>(neighbors_of(comparison.layers[0], query.k, query.geometry, call));
  const auto second = std::make_shared<ReorderedLists>(comparison.layers[1], query, call);
  return one_by_one(comparison.n, [=](const std::vector<Index>& order, Call own) {
    return shared_between(*first, second->in_order(order, own), false);
  });
}

// Each lost neighbour is replaced by an average one from about the k-th place. Replacing it by the very next one would
// add noise that the score on a fresh sample does not have.
Resamples resampled_neighbors(const NeighborQuery& query, const Comparison& comparison, SampleBlocks blocks,
                              Call call) {
  auto lists =
      each(comparison.layers, [&](const Layer& layer) { return neighbors_of(layer, query.k, query.geometry, call); });
  for (NeighborLists& each : lists) each.sort(call.team);
  const std::array chances{chance_of_sharing(comparison.layers[0], query, lists[1], call),
                           chance_of_sharing(comparison.layers[1], query, lists[0], call)};

  // The shared links from each block to each block, less those that their replacements would share.
  const auto surplus = std::make_shared<const Matrix>(Matrix::zeros(blocks.count(), blocks.count()));
  for (Index i = 0; i < comparison.n; ++i) {
    double* links = surplus->row(blocks.of_row[i]);
    for (const std::int32_t j : lists[0].of(i))
      links[blocks.of_row[j]] += (std::ranges::binary_search(lists[1].of(i), j) ? 1 : 0) - chances[0];
    for (const std::int32_t j : lists[1].of(i)) links[blocks.of_row[j]] -= chances[1];
  }
  return [surplus, k = query.k, chance = chances[0] + chances[1], blocks = std::move(blocks)](const Matrix& kept,
                                                                                              Call own) {
    const Values sums = sums_over_kept(*surplus, kept, own.team);
    return each_below(kept.rows, [&](Index r) -> Cell {
      const Index n = blocks.rows_in(kept[r]);
      return SharedNeighbors{n, k, sums[r] + chance * as_real(n, k), {}, std::nan("")};
    });
  };
}

}  // namespace layersim
