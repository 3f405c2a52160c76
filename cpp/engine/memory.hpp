// Aligned, uninitialised storage.
#pragma once

#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "engine/range.hpp"

namespace layersim {

using Values = std::vector<double>;

struct Release {
  void* block = nullptr;
  std::size_t bytes = 0;
  void operator()(void* aligned) const noexcept;
};

inline constexpr Index cache_line = 64;  // bytes

// Aligned to a cache line, and on huge pages when large: faulting in small pages can cost more than the products.
std::unique_ptr<void, Release> allocate(std::size_t bytes);

// Freed blocks are kept for reuse, up to 64 MB or a lower limit. This one is for the process, from what it may have.
void limit_kept_memory(std::size_t bytes);

// A further limit, on what is kept whenever the calling thread frees a block during this object's life.
class KeptMemoryScope {
 public:
  explicit KeptMemoryScope(std::size_t bytes);
  KeptMemoryScope(const KeptMemoryScope&) = delete;
  KeptMemoryScope& operator=(const KeptMemoryScope&) = delete;
  ~KeptMemoryScope();

 private:
  std::size_t outer_;
};

template <class T>
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(Index count) : storage_(allocate(static_cast<std::size_t>(count) * sizeof(T))) {}

  // Of values that something else owns.
  static Buffer borrowing(T* values) {
    Buffer buffer;
    buffer.storage_.reset(values);
    return buffer;
  }

  [[nodiscard]] T* data() const { return static_cast<T*>(storage_.get()); }
  T& operator[](Index i) const { return data()[i]; }

 private:
  std::unique_ptr<void, Release> storage_;
};

// Rows and columns are stored up to a multiple of this, so that no kernel has an edge case.
inline constexpr Index padding = 16;

constexpr Index padded(Index count) { return round_up(count, padding); }

// Rows a multiple of 2 kB apart would compete for the same few cache sets, so those get one more cache line.
constexpr Index stride_for(Index columns) {
  constexpr Index conflicting = 256, line = cache_line / Index{sizeof(double)};
  return padded(columns) + (padded(columns) % conflicting == 0 ? line : 0);
}

// A row-major matrix of doubles.
struct Matrix {
  Index rows = 0, columns = 0, stride = 0;
  Buffer<double> values;

  Matrix() = default;
  Matrix(Index row_count, Index column_count)
      : rows(row_count), columns(column_count), stride(stride_for(column_count)), values(padded(row_count) * stride) {}

  // With the padding of its rows.
  static Matrix zeros(Index rows, Index columns) {
    Matrix matrix(rows, columns);
    std::fill_n(matrix.row(0), rows * matrix.stride, 0.);
    return matrix;
  }

  // Without padding between its rows, for results that are handed on as they are.
  static Matrix contiguous(Index rows, Index columns) {
    Matrix matrix;
    matrix.rows = rows;
    matrix.stride = matrix.columns = columns;
    matrix.values = Buffer<double>(rows * columns + padding);
    return matrix;
  }

  // With entry(i, j) in each place.
  template <class Entry>
  static Matrix of(Index rows, Index columns, Entry entry) {
    Matrix matrix(rows, columns);
    for (Index i = 0; i < rows; ++i) {
      double* __restrict values = matrix.row(i);
      for (Index j = 0; j < columns; ++j) values[j] = entry(i, j);
      std::fill(values + columns, values + matrix.stride, 0.);
    }
    return matrix;
  }

  [[nodiscard]] bool empty() const { return rows == 0; }
  [[nodiscard]] double& operator()(Index i, Index j) const { return row(i)[j]; }
  [[nodiscard]] std::span<double> operator[](Index i) const { return {row(i), static_cast<std::size_t>(columns)}; }
  [[nodiscard]] double* row(Index i) const { return values.data() + i * stride; }
};

}  // namespace layersim
