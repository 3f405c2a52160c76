// A packed operand, and the product of two.
#pragma once

#include <cstdint>
#include <vector>

#include "engine/source.hpp"

namespace layersim {

enum class Arithmetic : std::uint8_t { int16, float32, float64 };

// About how many cycles one term of one entry of a product takes.
double cycles_per_term(Arithmetic arithmetic);

struct Recipe {
  Arithmetic arithmetic = Arithmetic::float64;
  bool mixed = false;      // rotate the lanes before rounding to int16: see kernels/mix.hpp
  std::uint64_t seed = 0;  // of that rounding
  bool folded = false;     // trade multiplications for additions: see kernels/fold.hpp

  // Unfolded, if the sums are too short or each lane meets too few others to repay the packing.
  [[nodiscard]] Recipe suited_to(Index depth, Index partners) const {
    return {arithmetic, mixed, seed,
            folded && depth >= 48 && partners >= (arithmetic == Arithmetic::float64 ? 48 : 96)};
  }
};

// Some lanes of a source, over its whole depth.
struct Operand {
  const Source* source;
  Lanes axis;
  Range lanes;

  static Operand whole(const Source& source, Lanes axis) {
    return {&source, axis, {0, axis == Lanes::features ? source.columns() : source.rows()}};
  }
  [[nodiscard]] Index depth() const { return axis == Lanes::features ? source->rows() : source->columns(); }
};

// What packing learns about each lane on the way. NaN or infinity in a lane shows in its squares.
struct Tally {
  std::vector<double> sums, squares, peaks;
  // The part of `squares` that float32 sums badly: a large term, and then many so alike that all round the same way.
  std::vector<double> fragile;
  std::vector<double> slack;  // the most that the squares of its int16 rounding errors can sum to
  double unit = 0;            // the coarsest int16 unit

  explicit Tally(Index lanes = 0)
      : sums(padded(lanes)),
        squares(padded(lanes)),
        peaks(padded(lanes)),
        fragile(padded(lanes)),
        slack(padded(lanes)) {}
  void add(const Tally& other);
  [[nodiscard]] bool finite() const;
  // Whether so much is fragile that a norm in float32 could be off.
  [[nodiscard]] bool too_fragile() const;
};

// Panels are packed in patches of this depth and this many lanes, each by one thread while it is in cache.
inline constexpr Index block_depth = 256, chunk_lanes = 256;

// The side of the piece of a result that one thread computes at a time. Every register tile and mixed group divides it.
inline constexpr Index tile_side = 192;

class Panel {
 public:
  Panel(Operand operand, Recipe recipe, Index capacity);

  // The depth that one pass of the kernel covers.
  static Index pass_depth(Arithmetic arithmetic);
  static Index item_size(Arithmetic arithmetic);

  // Chooses the part of the depth to hold. Its patches can then be packed in any order, from any threads.
  void select(Range depth) { depth_ = depth; }
  [[nodiscard]] Index patches() const { return chunks_ * depth_.pieces(block_depth); }
  void pack(Index patch);

  void add_to(Tally& tally) const;
  // When the lanes are features: each packed row's squared length, followed by zeros up to a whole vector.
  void row_squares(double* out) const;
  // In float64: adds the sum of the packed terms, each times its weight, to each lane's total.
  void add_weighted(const double* weights, double* totals) const;

  // out = or += this[rows]ᵀ · other[columns], for lanes counted from each panel's first and padded to 16. Between a
  // panel and itself, the entries below the diagonal may be left out.
  void multiply(Range rows, const Panel& other, Range columns, double* out, Index stride, bool add) const;

 private:
  template <class Format>
  void pack_as(Range lanes, Index block);
  template <class Format>
  void scale_strip(typename Format::Real* values, Index lane, Index block, Index steps);
  template <class Format>
  [[nodiscard]] auto place(Index lane, Index step) const;
  template <class Real>
  void measure(Target<Real> patch, Range lanes, Index block, Index depth);
  template <class Format>
  void multiply_as(Range rows, const Panel& other, Range columns, double* out, Index stride, bool add) const;

  Operand operand_;
  Recipe recipe_;
  Range depth_;
  Index lanes_, chunks_, blocks_, runs_;
  Index strip_bytes_;
  Buffer<char> words_;
  Buffer<char> units_, excesses_;  // [strip][run][lane]
  Buffer<double> lane_figures_;    // [block][sums, squares, peaks, fragile][lane]
  Buffer<double> row_squares_;     // [chunk][depth]
};

// The operations a second that the kernel reaches on one thread when its operands are in the first-level cache.
double kernel_rate(Recipe recipe);

}  // namespace layersim
