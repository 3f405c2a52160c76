// CKA and the measures like it: the cosine between two centred kernels, or their inner product.
#pragma once

#include "direct/study.hpp"

namespace layersim::direct {

struct Alignment {
  struct Layer {
    double trace = 0;      // of its centred kernel
    double quartic = 0;    // Σ‖x̄‖⁴, if the kernel is linear
    double log_scale = 0;  // its true kernel is 2^log_scale times this one
  };

  Blocks blocks;
  std::vector<double> products;  // by block
  std::vector<Layer> layers;

  [[nodiscard]] double product(Index i, Index j) const { return products[blocks.place(i, j)]; }
  [[nodiscard]] double cosine(Index i, Index j) const {
    return i == j ? 1 : product(i, j) / std::sqrt(product(i, i)) / std::sqrt(product(j, j));
  }
  // The biased CKA's expectation under a shuffle of the n samples.
  [[nodiscard]] double chance(Pair pair, Index n) const;
};

Alignment alignment_of(const Moments& moments, Blocks blocks);

// Of the biased linear kernels, by the quicker route. On the sample route, it adds the layers' own blocks.
Alignment linear_alignment(std::span<const Source> layers, Blocks blocks, Arithmetic arithmetic, Team team);

Alignment alignment_for(const Question& question, const Study& study, Team team);
Answer score(const Question& question, const Study& study, const Alignment& alignment);

}  // namespace layersim::direct
