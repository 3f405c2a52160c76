// Copies of layers, with each row's values side by side.
#pragma once

#include "passes/layer.hpp"

namespace layersim {

template <class T>
Layer copy_by_rows(const View& view, Team team) {
  constexpr Index size = sizeof(T);
  const Index n = view.rows.size;
  const Index p = view.columns.size;
  const auto values = std::make_shared<const Buffer<T>>(n * p + padding);
  copy_rows({view}, {0, n}, {0, p}, values->data(), team);
  const auto* bytes = reinterpret_cast<const char*>(values->data());
  Layer layer = Layer::reading({.data = bytes,
                                .limit = bytes + n * p * size,
                                .rows = {n, p * size},
                                .columns = {p, size},
                                .dtype = size == sizeof(float) ? DType::float32 : DType::float64,
                                .item_size = size});
  layer.storage = values;
  return layer;
}

// A layer in memory whose single rows are to be read many times. If it lies by columns, each value of a row would take
// a cache line of its own, so it is copied where there is room.
inline Layer by_rows(const Layer& layer, Call call) {
  constexpr double most_bytes = 256 * mebibyte;
  const View& view = layer.source.view;
  const double bytes = as_real(view.fits_float() ? sizeof(float) : sizeof(double), layer.rows, layer.columns);
  if (view.row_major() || bytes > most_bytes || !call.budget.fits_buffer(2 * bytes)) return layer;
  const Layer copy = view.fits_float() ? copy_by_rows<float>(view, call.team) : copy_by_rows<double>(view, call.team);
  Layer result = layer;
  result.source.view = copy.source.view;
  result.storage = std::make_shared<const std::array<Layer, 2>>(std::array{layer, copy});
  return result;
}

}  // namespace layersim
