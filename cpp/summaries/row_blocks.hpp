// Unbiased estimates of sums over all pairs of samples, from the pairs within blocks of shuffled rows.
//
// A round puts every row in one block, so what single rows contribute has no sampling error, and only that of pairs is
// left. A block's estimate differs from that of its two halves by just such an error, which shows its size.
#pragma once

#include "plan/random.hpp"
#include "plan/tolerance.hpp"
#include "reductions/centring.hpp"
#include "summaries/block_kernels.hpp"

namespace layersim {

class RowBlocks {
 public:
  // The `held` rows are in every block, so that all their pairs are seen. They are in increasing order.
  RowBlocks(Index n, std::vector<Index> held);

  [[nodiscard]] Index n() const { return n_; }
  [[nodiscard]] Index held() const { return std::ssize(held_); }
  [[nodiscard]] Index side() const { return side_; }  // the most rows in a block
  [[nodiscard]] Index in_a_round() const { return divide_up(n_ - held(), side_ - held()); }

  // The held rows come first. Blocks are numbered through all the rounds.
  [[nodiscard]] std::vector<Index> rows(Index block, std::uint64_t seed) const;

 private:
  Index n_, side_;
  std::vector<Index> held_;
};

enum class KernelCentring : std::uint8_t {
  biased,    // by H
  debiased,  // U-centred
  mean,      // on the mean of the entries off the diagonal, which are all that count
};

// What some blocks tell of the products of these pairs of kernels.
class BlockTotals {
 public:
  BlockTotals(const RowBlocks& blocks, KernelCentring centring, Index kernels, std::span<const Pair> pairs);
  void add(const BlockKernels& kernels);

 private:
  friend class BlockEstimates;

  // Estimates of the sums among the rows that are not held, each weighted by its block's share of those.
  struct Sampled {
    Values products;  // for each pair, centred, but without the terms that need a kernel's known total
    Values totals;    // for each kernel
  };
  // A kernel's sums along each row of a block.
  struct RowSums {
    Values known;                  // against the held rows, with the diagonal if it counts
    std::array<Values, 2> halves;  // against each half of the others
    Values both;
  };

  [[nodiscard]] double centred(double entries, double row_sums, double totals) const;
  [[nodiscard]] RowSums row_sums(const BlockKernels& kernels, Index k, Index middle) const;
  void add_kernel(Index k, const RowSums& sums, std::span<const double> diagonal, Index middle);
  void add_pair(Index place, const BlockKernels& kernels, std::span<const RowSums> sums, Index middle);
  // The weight of a sum over k distinct rows among these.
  [[nodiscard]] double weight(Range rows, Index k) const;

  Index n_, held_;
  KernelCentring centring_;
  std::span<const Pair> pairs_;
  Sampled whole_, halves_;
  Values known_products_, uncentred_;  // for each pair
  Values known_totals_, traces_;       // for each kernel
  Matrix held_sums_;                   // kernel × held row
  std::vector<Values> peaks_;          // for each kernel, the largest centred diagonal entry of each block
};

// From the totals of some whole rounds, in batches that are independent.
class BlockEstimates {
 public:
  BlockEstimates(std::vector<BlockTotals> batches, const RowBlocks& blocks, Index rounds);

  // By the pair's place among those of the totals.
  [[nodiscard]] double product(Index place) const;
  [[nodiscard]] double uncentred(Index place) const;
  // One for each batch. Their squares add up to the variance of the product.
  [[nodiscard]] Values deviations(Index place) const;

  [[nodiscard]] double trace(Index kernel) const;
  // What the pairs that no block held could add to a kernel's squared norm without any of them being seen, if they were
  // duplicates of the rows that stand out most.
  [[nodiscard]] double unseen(Index kernel) const;

 private:
  template <class Figure>
  [[nodiscard]] double mean(Figure figure) const;
  [[nodiscard]] double sampled(const BlockTotals::Sampled& sums, Index place) const;

  std::vector<BlockTotals> batches_;
  double rounds_, seen_share_;  // of the pairs
  Matrix held_sums_;
  Values known_totals_;
};

}  // namespace layersim
