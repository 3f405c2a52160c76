// The one interface through which summaries read their layers: totals, kernel sums and neighbours. This class is its
// implementation for layers in memory. The bindings derive those for layers on disk and on a cluster.
#pragma once

#include "passes/grams.hpp"
#include "passes/neighbor_lists.hpp"
#include "passes/neighbor_ranks.hpp"
#include "passes/totals.hpp"
#include "reductions/outliers.hpp"

namespace layersim {

class Passes {
 public:
  virtual ~Passes() = default;

  virtual Totals totals(const RowPass& pass, Layers layers, Call call) { return add_rows(pass, layers, nullptr, call); }
  // Of framed layers.
  virtual std::unique_ptr<Grams> grams(Layers layers, Arithmetic arithmetic, GramOptions options, Call call) {
    return std::make_unique<LocalGrams>(layers, arithmetic, options, call);
  }
  // Of a resident layer.
  virtual NeighborLists neighbors(const Layer& layer, Index k, Geometry geometry, Call call) {
    return search_here(layer, k, geometry, call);
  }
  virtual NeighborLists ordered_neighbors(const Layer& layer, Index k, Geometry geometry, Call call) {
    return ordered_search_here(layer, k, geometry, call);
  }
  virtual std::vector<std::int32_t> ranks(const Layer& layer, const NeighborLists& targets, Call call) {
    return ranks_here(layer, targets, call);
  }

  // The layer where all but the first can read any row at any time, which need not be in memory.
  virtual Layer resident(const Layer& layer) { return layer; }
  // The same in memory or in a mapped file, even if its rows must come from a cluster.
  virtual Layer gathered(const Layer& layer) { return layer; }
  // At least some of its rows in memory: all if they are there already, and otherwise up to so many.
  virtual Layer sample(const Layer& layer, Index /*count*/) { return layer; }
  // `dominant_outliers` of such a sample, given the layer's effective rows as a share of all, or NaN.
  virtual std::vector<Index> outliers(const Layer& layer, double effective_share, Team team) {
    return dominant_outliers(layer.source, effective_share * as_real(layer.rows), team);
  }
  // Whether totals of so many bytes can be merged.
  virtual bool can_merge(double /*bytes*/) { return true; }
};

// Resident, and in the one origin and scale that all its tiles share.
Layer framed(const Layer& layer, Geometry geometry, Call call);
inline std::vector<Layer> framed(Layers layers, Geometry geometry, Call call) {
  return each(layers, [&](const Layer& layer) { return framed(layer, geometry, call); });
}

// A framed layer with each column multiplied by a factor.
Layer with_gain(Layer layer, const Values& gain);

// Calls task(i, call) for each layer, where each takes about this many cycles and passes over its pairs of samples.
// Small layers go side by side, since one of them cannot keep two threads busy.
template <class Task>
void for_each_layer(Layers layers, double cycles, Call call, Task task) {
  constexpr Index most_values = Index{1} << 18;
  const auto small = [](const Layer& x) {
    return x.in_memory() && x.rows <= few_samples && x.rows * x.columns <= most_values;
  };
  // In float64, they are packed and have a few n × n arrays.
  const double bytes =
      sizeof(double) * as_real(layers[0].rows, std::ranges::max(widths_of(layers)) + 2 * layers[0].rows);
  if (!std::ranges::all_of(layers, small) ||
      !call.budget.fits_buffer(bytes * as_real(std::min<Index>(call.team.size(), std::ssize(layers))))) {
    for (Index i = 0; i < std::ssize(layers); ++i) task(i, call);
    return;
  }
  call.team.side_by_side(std::ssize(layers), cycles, [&](Index i, Team team) {
    Passes in_memory;
    Budget reserved;
    task(i, Call{team, reserved, in_memory, call.in_double});
  });
}

// The totals of any layers, once their memory is granted.
Totals totals_of(const RowPass& pass, Layers layers, bool divisible, Call call);

}  // namespace layersim
