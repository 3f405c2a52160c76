// Totals from which debiased linear scores can be found, whatever outliers the rows hold.
//
// A debiased score leaves out each row's product with itself. Subtracting that from the moments afterwards cancels all
// their digits if one row is thousands of times the rest, so the few such rows are held apart and enter exactly.
#pragma once

#include "passes/totals.hpp"
#include "reductions/centring.hpp"

namespace layersim {

// The inner product of two U-centred linear kernels, from ‖X̄ᵀȲ‖², Σ‖x̄‖²‖ȳ‖² and the product of their traces.
inline double u_centred(double norm, double quartic, double traces, Index n) {
  return Centring(n, true).product(norm - quartic, quartic, traces);
}

// Of a layer with itself, whose block is at this place.
inline double own_u_centred(const BlockSums& sums, Index layer, Index place) {
  const LayerSums& own = sums.layers[layer];
  return u_centred(sums.norms[place], sums.blocks[place].row_squares_product, square(own.trace()), own.source.rows());
}

// So few rows are all held.
inline constexpr Index too_few_to_judge = 8;

// Of layers in memory.
Totals with_rows_held(Layers layers, const Blocks& blocks, Team team);

void absorb_held_rows(Totals& totals, std::span<const Matrix> earlier, Team team);

// The moments of all the rows.
Moments with_held_rows_added(const Totals& totals, Team team);

struct UCentred {
  Values products;             // of the layers' U-centred kernels, for each block
  Values sizes;                // of the terms that cancelled in each layer's own
  std::vector<int> exponents;  // of each layer's unit
};
UCentred u_centred(const Totals& totals, Team team);

}  // namespace layersim
