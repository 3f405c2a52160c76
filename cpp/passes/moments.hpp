// Centred second moments, which can be merged.
#pragma once

#include "passes/layer.hpp"

namespace layersim {

// Sums over n centred rows x̄ of several layers, each in its own units, with a = ‖x̄‖².
struct Moments {
  Index n = 0;
  std::vector<ColumnStats> layers;
  Blocks blocks;
  std::vector<Matrix> products;               // Σ x̄ᵢ x̄ⱼᵀ
  Values quartics;                            // Σ aᵢ aⱼ; within a few percent unless there are cubics
  std::vector<std::array<Values, 2>> cubics;  // Σ x̄ᵢ aⱼ and Σ x̄ⱼ aᵢ, if they are wanted for debiased scores

  static Moments of(BlockSums sums, Blocks blocks);
  [[nodiscard]] Moments copy() const;

  // Σ x̄ᵢ x̄ⱼᵀ for either order of a block's layers.
  [[nodiscard]] View block(Index i, Index j) const {
    const View stored = view_of(products[blocks.place(i, j)]);
    return i <= j ? stored : transposed(stored);
  }
  [[nodiscard]] double squared_norm(Index i, Index j, Team team) const {
    return layersim::squared_norm(view_of(products[blocks.place(i, j)]), team);
  }

  // Takes in the moments of other rows. With a weight of −1 for each row, that takes them away.
  void absorb(const Moments& other, Team team);
  void negate();
  // Moves to the units of these statistics.
  void rescale(std::span<const ColumnStats> units);
};

// One pass over layers in memory.
BlockSums sum_blocks(Layers layers, const Blocks& blocks, Recipe recipe, Wanted wanted, Team team);

inline Moments exact_moments(Layers layers, const Blocks& blocks, Wanted wanted, Team team) {
  return Moments::of(sum_blocks(layers, blocks, recipe_for(Arithmetic::float64), wanted, team), blocks);
}

// A block with each entry times 2^(rows[i] + columns[j]).
Matrix shifted_block(const View& block, std::span<const int> rows, std::span<const int> columns);

// The exponents that take figures from the first units to the second.
std::vector<int> steps_between(const ColumnStats& from, const ColumnStats& to);

}  // namespace layersim
