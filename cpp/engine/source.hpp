// A view, with the change of origin and scale that is applied as it is read.
#pragma once

#include <memory>
#include <vector>

#include "engine/memory.hpp"
#include "engine/view.hpp"

namespace layersim {

// Column j is read as ((x · scale_j − shift_j) − residual_j) · gain_j.
//
// The scale is a power of two that brings the layer near 1, so that no product overflows. The centre is the sum of two
// numbers, so that it is exact to well below the spread however large the mean is. An empty array changes nothing.
template <class T>
struct Affine {
  T scale = 1;
  std::vector<T> scales, shift, residual, gain;  // each has `padding` spare entries
};

// Within this, a scale and its inverse are both normal doubles.
inline constexpr int most_scale_exponent = 1000;

struct Frame {
  int exponent = 0;  // the scale is 2^−exponent
  // Set when some column has a scale of its own. Such a column is below 2^−100 even so, and thus still negligible in
  // any norm of the layer, but its correlations survive.
  std::vector<int> exponents;
  Affine<double> wide;
  Affine<float> narrow;
  bool has_narrow = true;    // whether `narrow` is set; if not, floats are computed as doubles and then rounded
  std::vector<Index> heavy;  // columns: see engine/heavy_columns.hpp
};

// Row i becomes ((x · scale_i − shift_i) − residual_i) · gain_i before the frame applies. Cosine and correlation
// distances are Euclidean distances between such rows.
struct RowFrame {
  std::vector<double> scale, shift, residual, gain;

  // The function for one row, of values or of vectors. Adding zero keeps its last product from being fused with what
  // the caller does next, so that a row has the same bits wherever it is read.
  [[nodiscard]] auto of_row(Index i) const {
    return [s = scale[i], t = shift[i], r = residual[i], g = gain[i]](auto x) { return ((x * s - t) - r) * g + 0.; };
  }
  // The same bits in fewer steps, as for a cosine of floats.
  [[nodiscard]] bool has_only_gain(Index i) const { return scale[i] == 1 && shift[i] == 0 && residual[i] == 0; }
  [[nodiscard]] auto gain_of_row(Index i) const {
    return [g = gain[i]](auto x) { return x * g + 0.; };
  }
};

struct Source {
  View view;
  std::shared_ptr<const Frame> frame;         // optional
  std::shared_ptr<const RowFrame> row_frame;  // optional

  [[nodiscard]] Index rows() const { return view.rows.size; }
  [[nodiscard]] Index columns() const { return view.columns.size; }
  [[nodiscard]] bool plain() const { return !frame && !row_frame; }
  [[nodiscard]] bool reads_as_float() const { return view.fits_float() && !row_frame && (!frame || frame->has_narrow); }
};

// Which axis runs across the lanes of a vector. A product sums over the other one.
enum class Lanes : std::uint8_t { features, samples };

}  // namespace layersim
