// The cells of one pair of layers under many shuffles or resamples, by the cheapest way that there is for the query and
// the shape. A measure's own formula then gives its null distribution, or its interval.
#pragma once

#include "summaries/comparison.hpp"

namespace layersim {

// The cells with the second layer's rows in each of some orders, which follow each other.
using Shuffles = std::function<std::vector<Cell>(std::span<const std::int32_t> orders, Call)>;

// The cells of some resamples. Each is a row with 1 for each block of samples that it keeps, and 0 for the others.
using Resamples = std::function<std::vector<Cell>(const Matrix& kept, Call)>;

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

// The comparison is of two layers in memory. It must outlive the result.
Shuffles plan_shuffles(const Query& query, Comparison& comparison, Index count, Call call);
Resamples plan_resamples(const Query& query, Comparison& comparison, SampleBlocks blocks, Call call);

// kernels.cpp: from the two n × n matrices, which are built once and then only indexed or summed.

double kernel_bytes(const AlignmentQuery& query, Index n);
Shuffles shuffled_kernels(const AlignmentQuery& query, const Comparison& comparison, Call call);
Resamples resampled_kernels(const AlignmentQuery& query, const Comparison& comparison, SampleBlocks blocks, Call call);

// neighbors.cpp: from lists of neighbours that are found once.

Shuffles shuffled_neighbors(const NeighborQuery& query, const Comparison& comparison, Call call);
Resamples resampled_neighbors(const NeighborQuery& query, const Comparison& comparison, SampleBlocks blocks, Call call);

// From cell_of(order, call), for one order at a time.
template <class CellOf>
Shuffles one_by_one(Index n, CellOf cell_of) {
  return [n, cell_of](std::span<const std::int32_t> orders, Call call) {
    return each_below(std::ssize(orders) / n, [&](Index k) -> Cell {
      return cell_of(std::vector<Index>(orders.begin() + k * n, orders.begin() + (k + 1) * n), call);
    });
  };
}

// The sum of a matrix over the pairs of blocks that a resample keeps, for each resample.
Values sums_over_kept(const Matrix& by_blocks, const Matrix& kept, Team team);

}  // namespace layersim
