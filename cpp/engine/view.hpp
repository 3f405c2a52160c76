// A layer as it lies in memory: samples in rows, with any type and strides.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <optional>

#include "engine/memory.hpp"

namespace layersim {

// clang-format off
enum class DType : std::uint8_t {
  float64, float32, float16, bfloat16, int64, int32, int16, int8, uint64, uint32, uint16, uint8, boolean
};
// clang-format on

struct Axis {
  Index size = 0;
  Index stride = 0;                // in bytes
  const Index* offsets = nullptr;  // if set, the position of each index: chosen rows, or dimensions that do not merge

  [[nodiscard]] Index at(Index i) const { return offsets != nullptr ? offsets[i] : i * stride; }
  [[nodiscard]] bool contiguous(Index item_size) const {
    return offsets == nullptr && (stride == item_size || size == 1);
  }
};

struct View {
  const char* data = nullptr;
  const char* limit = nullptr;  // the end of the array's memory; a vector load may run up to here
  Axis rows, columns;
  DType dtype = DType::float64;
  Index item_size = 8;
  bool swapped = false;  // stored in the other byte order

  // Whether float32 holds every value exactly.
  [[nodiscard]] bool fits_float() const { return item_size <= 2 || dtype == DType::float32; }
  template <class T>
  [[nodiscard]] bool fits() const {
    return std::is_same_v<T, double> || fits_float();
  }

  // Whether the values are stored as this type.
  template <class T>
  [[nodiscard]] bool holds() const {
    return !swapped && dtype == (std::is_same_v<T, float> ? DType::float32 : DType::float64);
  }

  // Whether to read a row at a time, because a row's values lie closer together than a column's.
  [[nodiscard]] bool row_major() const {
    if (rows.size == 1 || columns.size == 1) return rows.size == 1;
    return std::abs(columns.stride) <= std::abs(rows.stride) || rows.stride == 0;
  }
};

inline View view_of(const double* data, Index rows, Index columns, Index stride) {
  const auto* bytes = reinterpret_cast<const char*>(data);
  constexpr Index size = sizeof(double);
  return {.data = bytes,
          .limit = bytes + ((rows - 1) * stride + columns) * size,
          .rows = {.size = rows, .stride = stride * size},
          .columns = {.size = columns, .stride = size}};
}

inline View view_of(const Matrix& matrix) { return view_of(matrix.row(0), matrix.rows, matrix.columns, matrix.stride); }

// These two take a view of doubles with contiguous rows.
inline const double* row_of(const View& view, Index i) {
  return reinterpret_cast<const double*>(view.data + view.rows.at(i));
}

inline Matrix copy_of(const View& view) {
  return Matrix::of(view.rows.size, view.columns.size, [&](Index i, Index j) { return row_of(view, i)[j]; });
}

// The same rows as one long row, if they follow each other evenly. Short rows are slow to read one by one.
inline std::optional<View> as_one_row(View view, Range rows) {
  const Index step = view.columns.size == 1 ? view.rows.stride : view.columns.stride;
  if (view.rows.offsets != nullptr || view.columns.offsets != nullptr || view.rows.stride != view.columns.size * step) {
    return std::nullopt;
  }
  view.data += view.rows.at(rows.begin);
  view.columns = {rows.size() * view.columns.size, step};
  view.rows = {1, 0};
  return view;
}

// Some consecutive columns of a matrix.
inline View columns_of(const Matrix& matrix, Range columns) {
  return view_of(matrix.row(0) + columns.begin, matrix.rows, columns.size(), matrix.stride);
}

inline View transposed(View view) {
  std::swap(view.rows, view.columns);
  return view;
}

}  // namespace layersim
