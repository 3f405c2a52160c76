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

void reserve_lists(const Comparison& comparison, Index neighbors_a_row, Call call) {
  call.budget.reserve(as_real(sizeof(std::int32_t), comparison.n, neighbors_a_row, comparison.size()),
                      {"neighbor_lists"}, comparison.pairs.size() > 1);
}

// A layer's neighbours, sorted, and those of about the k-th place.
struct ListsAroundK {
  NeighborLists lists, fewer, more;

  ListsAroundK(const Layer& layer, const NeighborQuery& query, Call call) {
    const Index reach = std::max<Index>(query.k / 3, 1);
    lists = neighbors_of(layer, query.k, query.geometry, call);
    lists.sort(call.team);
    if (query.k > reach) fewer = neighbors_of(layer, query.k - reach, query.geometry, call);
    more = neighbors_of(layer, std::min(query.k + reach, layer.rows - 1), query.geometry, call);
  }

  // The chance that one from about the k-th place is among another layer's neighbours.
  [[nodiscard]] double chance_of_sharing(const NeighborLists& others) const {
    const auto shared = [&](const NeighborLists& own) {
      return own.k > 0 ? shared_between(own, others, false).shared : 0;
    };
    return (shared(more) - shared(fewer)) / as_real(lists.size(), more.k - fewer.k);
  }
};

// What a pair of layers shares, by blocks of samples.
struct LinksByBlocks {
  Matrix surplus;  // the shared links from each block to each block, less those that their replacements would share
  double chance;   // that the replacement of a link is shared, summed over the two layers

  static LinksByBlocks of(const ListsAroundK& first, const ListsAroundK& second, const SampleBlocks& blocks) {
    const std::array chances{first.chance_of_sharing(second.lists), second.chance_of_sharing(first.lists)};
    Matrix surplus = Matrix::zeros(blocks.count(), blocks.count());
    for (Index i = 0; i < first.lists.size(); ++i) {
      double* links = surplus.row(blocks.of_row[i]);
      for (const std::int32_t j : first.lists.of(i))
        links[blocks.of_row[j]] += (std::ranges::binary_search(second.lists.of(i), j) ? 1 : 0) - chances[0];
      for (const std::int32_t j : second.lists.of(i)) links[blocks.of_row[j]] -= chances[1];
    }
    return {std::move(surplus), chances[0] + chances[1]};
  }
};

}  // namespace

Shuffles shuffled_neighbors(const NeighborQuery& query, const Comparison& comparison, Call call) {
  constexpr double cycles_a_neighbor = 4;
  reserve_lists(comparison, 2 * query.k, call);
  const Index second = second_side(comparison);
  const auto fixed = std::make_shared<const std::vector<NeighborLists>>(
      each_below(second, [&](Index i) { return neighbors_of(comparison.layers[i], query.k, query.geometry, call); }));
  const auto moved = std::make_shared<const std::vector<ReorderedLists>>(
      each(Layers(comparison.layers).subspan(second),
           [&](const Layer& layer) { return ReorderedLists(layer, query, call); }));
  const double cycles = cycles_a_neighbor * as_real(comparison.n, query.k, comparison.pairs.size());
  return one_by_one(comparison, [=, &pairs = comparison.pairs](const std::vector<Index>& order, Call own) {
    const auto lists = each(*moved, [&](const ReorderedLists& layer) { return layer.in_order(order, own); });
    std::vector<Cell> cells(pairs.size());
    own.team.sized_for(cycles).for_each(std::ssize(pairs), [&](Index k) {
      cells[k] = shared_between((*fixed)[pairs[k][0]], lists[pairs[k][1] - second], query.per_sample);
    });
    return cells;
  });
}

// Each lost neighbour is replaced by an average one from about the k-th place. Replacing it by the very next one would
// add noise that the score on a fresh sample does not have.
Resamples resampled_neighbors(const NeighborQuery& query, const Comparison& comparison, SampleBlocks blocks,
                              Call call) {
  reserve_lists(comparison, 3 * query.k, call);
  const auto lists = each(comparison.layers, [&](const Layer& layer) { return ListsAroundK(layer, query, call); });
  const Blocks places(comparison.pairs);
  const auto links = std::make_shared<const std::vector<LinksByBlocks>>(each(places.list(), [&](Pair pair) {
    call.team.check();
    return LinksByBlocks::of(lists[pair[0]], lists[pair[1]], blocks);
  }));
  return [=, k = query.k, blocks = std::move(blocks)](const Matrix& kept, std::span<const Pair> pairs, Call own) {
    std::vector<Cell> cells(kept.rows * pairs.size());
    for (std::size_t c = 0; c < pairs.size(); ++c) {
      const LinksByBlocks& shared = (*links)[places.place(pairs[c][0], pairs[c][1])];
      const Values sums = sums_over_kept(shared.surplus, kept, own.team);
      for (Index r = 0; r < kept.rows; ++r) {
        const Index n = blocks.rows_in(kept[r]);
        cells[r * pairs.size() + c] = SharedNeighbors{n, k, sums[r] + shared.chance * as_real(n, k), {}, std::nan("")};
      }
    }
    return cells;
  };
}

}  // namespace layersim
