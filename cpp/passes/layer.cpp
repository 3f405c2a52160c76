#include "passes/layer.hpp"

namespace layersim {
namespace {

// The first `count` values, or zeros if there are none.
Values first_of(const Values& values, Index count) {
  return values.empty() ? Values(count) : Values(values.begin(), values.begin() + count);
}

Values with_padding(Values values) {
  if (!values.empty()) values.resize(values.size() + padding);
  return values;
}

Source with_geometry(const Source& source, Geometry geometry, Team team) {
  if (geometry != Geometry::cosine && geometry != Geometry::correlation) return source;
  return with_unit_rows(source, geometry == Geometry::correlation, team);
}

}  // namespace

ColumnStats ColumnStats::of(const LayerSums& sums) {
  const Index p = sums.source.columns();
  const Frame& frame = *sums.source.frame;
  ColumnStats stats{frame.exponent, frame.exponents, first_of(frame.wide.shift, p), first_of(sums.offset, p),
                    first_of(sums.squares, p)};
  stats.exponents.resize(p, frame.exponent);
  for (Index j = 0; j < p && !frame.wide.residual.empty(); ++j) stats.offset[j] += frame.wide.residual[j];
  return stats;
}

Layer Layer::reading(const View& view, Index number) {
  return {.rows = view.rows.size,
          .columns = view.columns.size,
          .number = number,
          .narrow = view.fits_float(),
          .source = {view}};
}

Layer Layer::owning(std::shared_ptr<const Matrix> values, Index number) {
  Layer layer = reading(view_of(*values), number);
  layer.storage = std::move(values);
  return layer;
}

Layer Layer::take(std::vector<Index> some) const {
  struct Taken {
    std::shared_ptr<const void> whole;
    std::vector<Index> offsets, rows;
  };
  std::vector<Index> offsets = each(some, [&](Index row) { return source.view.rows.at(row); });
  for (Index& row : some) row = callers_row(row);
  const auto taken = std::make_shared<const Taken>(Taken{storage, std::move(offsets), std::move(some)});
  Layer result = *this;
  result.rows = std::ssize(taken->rows);
  result.source.view.rows = {result.rows, source.view.rows.stride, taken->offsets.data()};
  result.chosen = taken->rows.data();
  result.storage = taken;
  return result;
}

Layer Layer::slice(Range some) const {
  Layer result = *this;
  View& view = result.source.view;
  result.rows = view.rows.size = some.size();
  result.first_row += some.begin;
  if (chosen != nullptr) result.chosen += some.begin;
  if (view.rows.offsets != nullptr) {
    view.rows.offsets += some.begin;
  } else {
    view.data += view.rows.at(some.begin);
  }
  return result;
}

void Layer::require_finite(Team team) const {
  try {
    layersim::require_finite(source.view, team);
  } catch (const BadValue& error) {
    throw blame(error);
  }
}

Layer framed_here(const Layer& layer, Geometry geometry, Team team) {
  const auto framing = [geometry](const Source& source, Team threads) {
    if (geometry == Geometry::euclidean) return centred(source, threads);
    if (geometry >= Geometry::uncentred) return scaled(source, threads);
    return near_centred(with_geometry(source, geometry, threads), threads);
  };
  Layer result = layer.reframed(framing, team);
  result.geometry = geometry;
  return result;
}

Layer framed_by(const Layer& layer, const Transform& transform, Team team) {
  const ColumnStats& centre = transform.centre;
  Frame frame{.exponent = centre.exponent, .exponents = centre.exponents, .has_narrow = false};
  frame.wide = {.scales = with_padding(each(centre.exponents, [](int e) { return std::ldexp(1., -e); })),
                .shift = with_padding(centre.shift),
                .residual = with_padding(centre.offset),
                .gain = with_padding(transform.gain)};
  Layer result = layer.reframed([&](const Source& s, Team t) { return with_geometry(s, transform.geometry, t); }, team);
  result.source.frame = std::make_shared<const Frame>(std::move(frame));
  result.geometry = transform.geometry;
  result.transform.reset();
  return result;
}

ColumnStats column_stats(const Layer& framed, Team team) {
  return ColumnStats::of({framed.source, {}, column_squares(framed.source, team)});
}

Matrix values_of(const Layer& layer, Team team) {
  const Source source = layer.transform ? framed_by(layer, *layer.transform, team).source : layer.source;
  Matrix values = Matrix::contiguous(source.rows(), source.columns());
  if (!values.empty()) copy_rows(source, {0, values.rows}, {0, values.columns}, values.row(0), team);
  if (!layer.transform || layer.transform->projection.empty()) return values;
  return times(values, layer.transform->projection, team);
}

}  // namespace layersim
