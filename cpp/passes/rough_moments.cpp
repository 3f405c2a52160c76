#include "passes/rough_moments.hpp"

#include "engine/heavy_columns.hpp"

namespace layersim {
namespace {

// Overwrites each block's rows and columns that belong to heavy columns. `heavy` has no rows for a layer without any.
void put_in_heavy(Layers whole, Layers heavy, Moments& moments, Team team) {
  std::vector<Layer> operands(whole.begin(), whole.end());
  const auto place_of_heavy = each(heavy, [&](const Layer& columns) {
    if (columns.rows > 0) operands.push_back(columns);
    return columns.rows > 0 ? std::ssize(operands) - 1 : -1;
  });
  std::vector<Pair> pairs;
  for (const Pair ends : moments.blocks.list()) {
    for (const Index side : {0, 1}) {
      if (place_of_heavy[ends[side]] >= 0) pairs.push_back({ends[1 - side], place_of_heavy[ends[side]]});
    }
  }
  if (pairs.empty()) return;

  const Moments exact = exact_moments(operands, Blocks(pairs), Wanted::blocks, team);
  for (Index b = 0; b < moments.blocks.size(); ++b) {
    const Pair ends = moments.blocks[b];
    for (const Index side : {0, 1}) {
      if (place_of_heavy[ends[side]] < 0) continue;
      const Matrix& known = exact.products[exact.blocks.place(ends[1 - side], place_of_heavy[ends[side]])];
      const std::vector<Index>& columns = whole[ends[side]].source.frame->heavy;
      for (Index j = 0; j < known.rows; ++j) {
        for (Index k = 0; k < known.columns; ++k)
          (side == 0 ? moments.products[b](columns[k], j) : moments.products[b](j, columns[k])) = known(j, k);
      }
    }
  }
}

}  // namespace

void RoughMoments::rescale(std::span<const ColumnStats> units) {
  for (std::size_t i = 0; i < units.size(); ++i) {
    const std::vector<int> steps = steps_between(moments.layers[i], units[i]);
    for (std::size_t j = 0; j < steps.size(); ++j) variances[i][j] = std::ldexp(variances[i][j], 2 * steps[j]);
  }
  moments.rescale(units);
}

RoughMoments rough_moments(Layers layers, const Blocks& blocks, bool heavy_apart, Team team) {
  const auto whole = each(layers, [&](const Layer& x) { return heavy_apart ? x.reframed(centred, team) : x; });
  std::vector<Layer> light = whole;
  std::vector<Layer> heavy(layers.size());
  for (std::size_t i = 0; i < layers.size() && heavy_apart; ++i) {
    if (whole[i].source.frame->heavy.empty()) continue;
    const ColumnSplit split(whole[i].source);
    light[i].source = split.light;
    heavy[i] = {
        .rows = whole[i].rows, .columns = split.heavy.columns(), .source = split.heavy, .storage = split.offsets};
  }

  BlockSums sums = sum_blocks(light, blocks, recipe_for(Arithmetic::int16), Wanted::blocks, team);
  std::vector<Values> variances = each(sums.layers, [](const LayerSums& layer) {
    return each_below(layer.source.columns(), [&](Index j) { return square(layer.units[j] / 2); });
  });
  RoughMoments found{Moments::of(std::move(sums), blocks), std::move(variances)};
  for (std::size_t i = 0; i < layers.size() && heavy_apart; ++i) {
    for (const Index j : whole[i].source.frame->heavy) found.variances[i][j] = 0;
  }
  put_in_heavy(whole, heavy, found.moments, team);
  return found;
}

}  // namespace layersim
