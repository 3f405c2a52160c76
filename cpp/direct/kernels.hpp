// Kernels of a few hundred samples, in one band of tiles.
#pragma once

#include <list>

#include "direct/study.hpp"
#include "reductions/centring.hpp"

namespace layersim::direct {

// The layer as a metric sees it, centred.
Source framed(const Source& layer, Metric metric, Team team);

inline Tour one_band(Index n) { return {.band = round_up(n, tile_side)}; }

// For distances in float64, and for those that cancellation is known to do no harm.
inline constexpr double usually_reliable = reliable_share(Arithmetic::float64), never_recomputed = -1;

// The Gram matrices of some framed layers. `revisited` ones are multiplied only once, unless that is cheap.
class Grams {
 public:
  Grams(std::vector<Source> layers, Recipe recipe, bool revisited = false);

  [[nodiscard]] const Gram& operator[](Index layer) const { return *job_.layers[layer]; }

  // One pass. Distances under the `reliable` share of their samples' squared lengths are recomputed.
  std::optional<KernelSums> sums(std::vector<Kernel> kernels, std::vector<Pair> pairs, bool with_row_sums,
                                 double reliable, Team team);
  // In float64, which is never too coarse.
  KernelSums exact_sums(std::vector<Kernel> kernels, std::vector<Pair> pairs, double reliable, Team team);

  // Each layer's RBF kernel at a multiple of its median distance, less its value there. It needs no repairs.
  std::vector<Kernel> gaussians(double bandwidth, bool debiased, Team team);

 private:
  std::list<Gram> grams_;
  KernelJob job_;
};

// A kernel of this kind for each of so many layers.
std::vector<Kernel> kernels_of(Kernel::Kind kind, Index layers);

}  // namespace layersim::direct
