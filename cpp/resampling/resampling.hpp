// The cells of a grid under many shuffles or resamples, by the cheapest way that there is for the query and the shape.
// A measure's own formula then gives its null distribution, or its intervals. A pair is a 1 × 1 grid.
#pragma once

#include "summaries/comparison.hpp"

namespace layersim {

struct Shuffles {
  // Every pair's cell with its second layer's rows in the first of some orders, then in the next, and so on.
  std::function<std::vector<Cell>(std::span<const std::int32_t> orders, Call)> cells;
  Index batch;  // how many orders to ask for at a time
};

// The cells of some of the pairs in the first of some resamples, then in the next. Each resample is a row with 1 for
// each block of samples that it keeps, and 0 for the others.
using Resamples = std::function<std::vector<Cell>(const Matrix& kept, std::span<const Pair> pairs, Call)>;

// A split of the samples.
struct SampleBlocks {
  std::vector<Index> of_row;
  Values sizes;

  SampleBlocks(std::vector<Index> blocks, Index count) : of_row(std::move(blocks)), sizes(count) {
    for (const Index block : of_row) ++sizes[block];
  }
  [[nodiscard]] Index count() const { return std::ssize(sizes); }
  [[nodiscard]] Index rows_in(std::span<const double> kept) const { return std::llround(inner(kept, sizes)); }
};

// The comparison's layers are in memory, with all that come first in a pair before all that come second. It must
// outlive the result. A grid that does not fit is refused as divisible, to be done in parts.
Shuffles plan_shuffles(const Query& query, Comparison& comparison, Index count, Call call);
Resamples plan_resamples(const Query& query, Comparison& comparison, SampleBlocks blocks, Call call);

// The first of the layers that come second in a pair.
inline Index second_side(const Comparison& comparison) {
  return std::ranges::min(comparison.pairs, {}, [](Pair pair) { return pair[1]; })[1];
}

// kernels.cpp: from each layer's n × n matrix, which is built once and then only indexed or summed.

double kernel_bytes(const AlignmentQuery& query, Index n, Index layers);
Shuffles shuffled_kernels(const AlignmentQuery& query, const Comparison& comparison, Call call);
Resamples resampled_kernels(const AlignmentQuery& query, const Comparison& comparison, SampleBlocks blocks, Call call);

// neighbors.cpp: from lists of neighbours that are found once.

Shuffles shuffled_neighbors(const NeighborQuery& query, const Comparison& comparison, Call call);
Resamples resampled_neighbors(const NeighborQuery& query, const Comparison& comparison, SampleBlocks blocks, Call call);

// The cells that cells_of(0), ..., cells_of(count − 1) give, one after another.
template <class CellsOf>
std::vector<Cell> joined(Index count, CellsOf cells_of) {
  std::vector<Cell> all;
  for (Index k = 0; k < count; ++k) {
    std::vector<Cell> cells = cells_of(k);
    std::ranges::move(cells, std::back_inserter(all));
  }
  return all;
}

// From cells_of(order, call), for one order at a time.
template <class CellsOf>
Shuffles one_by_one(const Comparison& comparison, CellsOf cells_of) {
  constexpr Index cells_a_batch = 64;  // since a cell may hold a matrix
  return {[n = comparison.n, cells_of](std::span<const std::int32_t> orders, Call call) {
            return joined(std::ssize(orders) / n, [&](Index k) {
              return cells_of(std::vector<Index>(orders.begin() + k * n, orders.begin() + (k + 1) * n), call);
            });
          },
          divide_up(cells_a_batch, std::ssize(comparison.pairs))};
}

// The sum of a matrix over the pairs of blocks that a resample keeps, for each resample.
Values sums_over_kept(const Matrix& by_blocks, const Matrix& kept, Team team);

}  // namespace layersim
