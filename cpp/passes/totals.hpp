// What a pass over rows adds up. Parts of the rows may be summed anywhere, and merged.
#pragma once

#include "passes/sketch.hpp"
#include "reductions/row_angles.hpp"

namespace layersim {

struct RowPass {
  enum class Kind : std::uint8_t {
    exact,           // moments in float64
    biased_cka,      // moments in the cheapest arithmetic that keeps a biased linear CKA of all the rows right
    debiasable,      // exact moments with cubics, and the outlying rows held apart
    column_stats,    // moments without blocks, of rows in `geometry`
    inner_products,  // ⟨X, Y⟩, not centred
    noise,           // each column's squared rounding errors
    sketched,        // moments of the rows as `sketches` compress them
    angles,          // between the rows of each block's layers
    streamed,        // both `debiasable` and `angles`
    differences,     // exact moments of X − Y and X + Y, for two transformed layers of one width
  };

  Kind kind = Kind::exact;
  Blocks blocks;
  Geometry geometry = Geometry::euclidean;
  std::vector<Sketch> sketches;
  double rounding = 0;  // how far the arithmetic of a debiasable pass may move a score, if it need not be exact
};

// Each kind of pass fills only its own fields.
struct Totals {
  Moments moments;
  std::vector<Matrix> held;  // each layer's values in the rows that the moments leave out: see held_rows.hpp
  Values inner_products;     // for each block, with each layer in units of 2^exponent
  std::vector<int> inner_exponents;
  std::vector<Values> noise;
  AngleSums angles;  // a stream that an earlier release saved lacks those of its first rows

  [[nodiscard]] Index held_rows() const { return held.empty() ? 0 : held[0].rows; }
  [[nodiscard]] Index rows() const { return std::max(moments.n + held_rows(), angles.n); }
  [[nodiscard]] const Blocks& blocks() const { return moments.blocks; }

  [[nodiscard]] Totals copy() const;
  // Takes in the totals of earlier rows.
  void absorb(const Totals& earlier, Team team);
};

// The totals of these rows, which are in memory, and of any earlier ones, whose totals are left as they were.
Totals add_rows(const RowPass& pass, Layers layers, const Totals* earlier, Call call);

// Of layers in memory. If `each_cosine` is set, it gets those of the first block.
AngleSums angles_of(Layers layers, const Blocks& blocks, Team team, double* each_cosine = nullptr);

// Refuses moments that are too large.
void reserve_moments(Layers layers, const Blocks& blocks, bool divisible, Call call);

}  // namespace layersim
