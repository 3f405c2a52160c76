// A query's kernels among a few rows at a time, in units that all such blocks share.
#pragma once

#include "reductions/kernel_sums.hpp"
#include "summaries/queries.hpp"

namespace layersim {

struct BlockKernels {
  std::vector<Matrix> above;  // each is set only above its diagonal
  Matrix diagonals;           // kernel × row

  template <class Change>
  void change_entries(Index k, Change change) {
    for (Index a = 0; a < above[k].rows; ++a) {
      for (double& entry : above[k][a].subspan(a + 1)) entry = change(entry);
      diagonals(k, a) = change(diagonals(k, a));
    }
  }
};

// An RBF kernel whose rate depends on the median comes twice: at an estimate of that rate, and at one that is higher by
// `rate_step`. The line through the two sums then gives the sum at the rate which the blocks themselves show.
inline constexpr double rate_step = 1e-3;

// Kernels are numbered by bandwidth, then by rate, and then by layer. Where ranks are wanted, they are still distances.
class KernelMaker {
 public:
  // The layers are in memory, and any gradients follow them. The first block sets the units.
  KernelMaker(Layers all, std::span<const Geometry> geometries, const AlignmentQuery& query,
              const std::vector<Index>& first_rows, Team team);

  [[nodiscard]] Index size() const { return bandwidths * rates * layers; }
  [[nodiscard]] Index number(Index bandwidth, Index rate, Index layer) const {
    return (bandwidth * rates + rate) * layers + layer;
  }

  // The first `count` kernels and then, if asked, each layer's squared distances.
  [[nodiscard]] BlockKernels make(const std::vector<Index>& rows, Index count, bool with_distances, Team team) const;
  // The true kernel is 2 to this power times the one made.
  [[nodiscard]] int log_scale(Index number) const;

  Index layers, rates, bandwidths;
  Values mean_distances;  // squared, in the first block
  Values medians;         // the estimates that set the rates, which are the caller's to improve

 private:
  [[nodiscard]] std::vector<Layer> framed_rows(const std::vector<Index>& rows, Team team) const;
  // These two are for a block whose layers' units have these exponents.
  [[nodiscard]] Kernel kernel(Index number, std::span<const int> exponents) const;
  [[nodiscard]] double median(Index layer, std::span<const int> exponents) const;

  Layers all_;
  std::span<const Geometry> geometries_;
  const AlignmentQuery& query_;
  std::vector<int> exponents_;
};

}  // namespace layersim
