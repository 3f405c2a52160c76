// A packed operand, and the product of two.
#pragma once

#include "engine/accumulate.hpp"
#include "engine/read.hpp"
#include "kernels/product.hpp"

namespace layersim {

// Calls visit(format) with the recipe's format, as a type.
template <class Visit>
auto with_format(Recipe recipe, Visit visit) {
  const auto as = [&]<class Plain>(Plain plain) { return recipe.folded ? visit(Folded<Plain>{}) : visit(plain); };
  if (recipe.arithmetic == Arithmetic::int8) return visit(Int8{});
  if (recipe.arithmetic == Arithmetic::int16) return as(Int16{});
  return recipe.arithmetic == Arithmetic::float32 ? as(Float32{}) : as(Float64{});
}

class Panel {
 public:
  Panel(Operand operand, Recipe recipe, Index capacity);

  // Chooses the part of the depth to hold. Its patches can then be packed in any order, from any threads.
  void select(Range depth) { depth_ = depth; }
  [[nodiscard]] Index patches() const { return chunks_ * depth_.pieces(block_depth); }
  void pack(Index patch);

  void add_to(Tally& tally) const;
  // When the lanes are features: each packed row's squared length, followed by zeros up to a whole vector.
  void row_squares(double* out) const;
  // Adds the sum of the packed terms, each times its weight, to each lane's total.
  // The recipe must not mix, nor reflect in float32, nor be of bytes.
  void add_weighted(const double* weights, double* totals) const;

  // out = or += this[rows]ᵀ · other[columns], for lanes counted from each panel's first and padded to 16. Between a
  // panel and itself, the entries below the diagonal may be left out.
  void multiply(Range rows, const Panel& other, Range columns, double* out, Index stride, bool add) const;

 private:
  // Where a lane's word for this step lies, and its unit and excess for that step's run.
  template <class Format>
  [[nodiscard]] Strips<Format> place(Index lane, Index step) const {
    using Word = typename Format::Word;
    constexpr Index n = width<Word>;
    const Index word_stride = strip_bytes_ / Index{sizeof(Word)};
    const Index run = (lane / n * runs_ + step / Format::run) * n + lane % n;
    return {.words = reinterpret_cast<Word*>(words_.data()) + lane / n * word_stride + step * n + lane % n,
            .word_stride = word_stride,
            .units = Format::scaled ? reinterpret_cast<typename Format::Real*>(units_.data()) + run : nullptr,
            .excesses = has_excess<Format> ? reinterpret_cast<Word*>(excesses_.data()) + run : nullptr,
            .run_stride = runs_ * n};
  }

  template <class Format>
  void pack_as(Range lanes, Index block);
  template <class Format>
  void scale_strip(typename Format::Real* values, Index lane, Index block, Index steps);
  template <class Format>
  void add_weighted_as(const double* weights, double* totals) const;
  template <class Real>
  void measure(Target<Real> patch, Range lanes, Index block, Index depth);
  template <class Format>
  void multiply_as(Range rows, const Panel& other, Range columns, double* out, Index stride, bool add) const;

  Operand operand_;
  Recipe recipe_;
  Range depth_;
  Index lanes_, chunks_, blocks_;
  Index runs_ = 0, strip_bytes_ = 0;
  Buffer<char> words_;
  Buffer<char> units_, excesses_;  // [strip][run][lane]
  Buffer<double> lane_figures_;    // [block][sums, squares, peaks, slack][lane]
  Buffer<double> row_squares_;     // [chunk][depth]
};

}  // namespace layersim
