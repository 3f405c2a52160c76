// Summaries that describe each layer by its neighbours once, however many pairs it is in.
#pragma once

#include "summaries/comparison.hpp"

namespace layersim {

// describe(layer, call) for each layer, which passes over its pairs of samples for about k neighbours each. It gives
// nothing for a layer that is undefined, and notes why.
template <class Describe>
auto describe_layers(const Comparison& comparison, Index k, Notes& notes, Call call, Describe describe) {
  constexpr double cycles_a_pair = 8, cycles_a_neighbor = 50;
  std::vector<std::optional<decltype(describe(comparison.layers[0], call))>> descriptions(comparison.layers.size());
  std::vector<std::optional<Undefined>> failures(comparison.layers.size());
  const double cycles =
      as_real(comparison.n) * (cycles_a_pair * as_real(comparison.n) + cycles_a_neighbor * as_real(k));
  for_each_layer(comparison.layers, cycles, call, [&](Index i, Call own) {
    try {
      if (notes.defines(i)) descriptions[i] = describe(comparison.layers[i], own);
    } catch (const Undefined& failure) {
      failures[i] = failure;
    }
  });
  for (const std::optional<Undefined>& failure : failures) {
    if (failure) notes.undefined.push_back(*failure);
  }
  return descriptions;
}

// cell_of(first, second) gives the cell of each pair that is defined, from its layers' descriptions.
template <class Describe, class CellOf>
Summary by_layer(const Comparison& comparison, Index k, Call call, Describe describe, CellOf cell_of) {
  constexpr double cycles_a_neighbor = 10;
  Summary summary{std::vector<Cell>(comparison.pairs.size())};
  const auto descriptions = describe_layers(comparison, k, summary.notes, call, describe);
  const Index count = std::ssize(summary.cells);
  call.team.sized_for(cycles_a_neighbor * as_real(comparison.n, k, count)).for_each(count, [&](Index c) {
    const auto& first = descriptions[comparison.pairs[c][0]];
    const auto& second = descriptions[comparison.pairs[c][1]];
    if (first && second) summary.cells[c] = cell_of(*first, *second);
  });
  return summary;
}

}  // namespace layersim
