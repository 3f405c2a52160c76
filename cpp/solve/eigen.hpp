// Eigen's view of the engine's matrices, and the reverse.
#pragma once

#include <Eigen/Core>

#include "engine/memory.hpp"
#include "engine/view.hpp"

namespace layersim {

using RowMajor = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

// The view must hold doubles with contiguous rows.
inline Eigen::Map<const RowMajor, 0, Eigen::OuterStride<>> as_eigen(const View& view) {
  return {reinterpret_cast<const double*>(view.data), view.rows.size, view.columns.size,
          Eigen::OuterStride<>(view.rows.stride / Index{sizeof(double)})};
}

inline Eigen::Map<RowMajor, 0, Eigen::OuterStride<>> as_eigen(const Matrix& matrix) {
  return {matrix.row(0), matrix.rows, matrix.columns, Eigen::OuterStride<>(matrix.stride)};
}

}  // namespace layersim
