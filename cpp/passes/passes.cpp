#include "passes/passes.hpp"

namespace layersim {
namespace {

// Units near the size of the largest value, with the origin at zero.
ColumnStats about_zero(const ColumnStats& stats, Index n) {
  double size = -HUGE_VAL;
  for (Index j = 0; j < stats.width(); ++j) {
    const double typical = std::abs(stats.shift[j]) + std::sqrt(stats.squares[j] / as_real(n));
    size = std::max(size, std::logb(typical) + stats.exponents[j]);
  }
  const int exponent = std::isfinite(size) ? static_cast<int>(std::clamp(size, -1000., 1000.)) : 0;
  const Values zeros(stats.width());
  return {exponent, std::vector<int>(stats.width(), exponent), zeros, zeros, zeros};
}

}  // namespace

Layer framed(const Layer& layer, Geometry geometry, Call call) {
  if (layer.in_memory()) return framed_here(layer, geometry, call.team);
  Layer result = call.passes.resident(layer);
  if (result.in_memory()) return framed_here(result, geometry, call.team);

  const bool centred = geometry < Geometry::uncentred;
  const RowPass pass{RowPass::Kind::column_stats, {}, centred ? geometry : Geometry::euclidean};
  const ColumnStats stats = call.passes.totals(pass, {&result, 1}, call).moments.layers[0];
  result.geometry = geometry;
  result.transform =
      std::make_shared<const Transform>(Transform{geometry, centred ? stats : about_zero(stats, layer.rows)});
  return result;
}

Layer with_gain(Layer layer, const Values& gain) {
  if (layer.transform) {
    layer.transform = std::make_shared<const Transform>(Transform{layer.geometry, layer.transform->centre, gain});
  } else {
    layer.source = with_gain(layer.source, gain);
  }
  return layer;
}

Totals totals_of(const RowPass& pass, Layers layers, bool divisible, Call call) {
  reserve_moments(layers, pass.blocks, divisible, call);
  const Progress progress(call.budget, as_real(layers[0].rows) * pass.blocks.terms(widths_of(layers)), "moments");
  return call.passes.totals(pass, layers, call);
}

}  // namespace layersim
