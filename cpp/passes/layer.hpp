// A layer as summaries see it: rows in memory, or somewhere that only the passes can reach.
#pragma once

#include "engine/framing.hpp"
#include "plan/blocks.hpp"
#include "plan/budget.hpp"
#include "plan/tolerance.hpp"
#include "reductions/block_sums.hpp"
#include "reductions/elementwise.hpp"

namespace layersim {

class Passes;

// What one call works with.
struct Call {
  Team team;
  Budget& budget;
  Passes& passes;
  bool in_double;  // whatever the layers' types
  Tolerance tolerance{};
};

// Why a layer has no score: the name of a message, and the figures in it.
struct Undefined : std::exception {
  Index layer;
  const char* cause;
  Index first, second;
  Undefined(Index number, const char* name, Index first_figure = 0, Index second_figure = 0)
      : layer(number), cause(name), first(first_figure), second(second_figure) {}
};

// How rows are read. "euclidean" centres them; "cosine" and "correlation" first give them unit length; "uncentred" and
// "precomputed" only scale them.
enum class Geometry : std::uint8_t { euclidean, cosine, correlation, uncentred, precomputed };

// A layer's units, mean and spread. Column j has been divided by 2^exponents[j], so that nothing overflows. A column
// whose exponent is not the layer's is negligible in any norm of the layer.
struct ColumnStats {
  int exponent = 0;
  std::vector<int> exponents;
  Values shift, offset;  // the mean is their sum, which is exact to well below the spread
  Values squares;        // each column's centred sum of squares

  static ColumnStats of(const LayerSums& sums);
  [[nodiscard]] Index width() const { return std::ssize(squares); }
  [[nodiscard]] double trace() const { return total(squares); }
};

// Rows of this geometry, less the mean and in its units, times a gain and then a matrix, where those are given.
struct Transform {
  Geometry geometry = Geometry::euclidean;
  ColumnStats centre;
  Values gain;
  Matrix projection;
};

struct Layer {
  Index rows = 0, columns = 0;
  Index number = 0;     // by which the caller knows it
  bool narrow = false;  // whether float32 holds its values exactly
  const CoarseFloat* rounded_as = nullptr;

  Source source;                               // if it is in memory
  std::shared_ptr<const void> storage;         // what that points into
  std::shared_ptr<const void> handle;          // by which other passes know it
  std::shared_ptr<const Transform> transform;  // that is still to be applied to the rows
  Geometry geometry = Geometry::uncentred;     // once it is framed
  Index first_row = 0;                         // where its rows are among the caller's,
  const Index* chosen = nullptr;               // unless they are listed

  static Layer reading(const View& view, Index number = 0);
  static Layer owning(std::shared_ptr<const Matrix> values, Index number);

  [[nodiscard]] bool in_memory() const { return source.view.data != nullptr; }
  [[nodiscard]] Index callers_row(Index row) const { return chosen != nullptr ? chosen[row] : first_row + row; }
  // Of a framed layer's unit.
  [[nodiscard]] int exponent() const { return transform ? transform->centre.exponent : source.frame->exponent; }

  // Neither copies any values. The rows must not have been scaled to unit length.
  [[nodiscard]] Layer take(std::vector<Index> some) const;
  [[nodiscard]] Layer slice(Range some) const;

  [[nodiscard]] Undefined blame(const BadValue& error) const {
    return {number, "bad_value", callers_row(error.row), error.column};
  }
  void require_finite(Team team) const;
  // The layer with the source that `framing` makes of its own.
  template <class Framing>
  [[nodiscard]] Layer reframed(Framing framing, Team team) const {
    Layer result = *this;
    try {
      result.source = framing(source, team);
    } catch (const BadValue& error) {
      throw blame(error);
    }
    return result;
  }
};

using Layers = std::span<const Layer>;

inline std::vector<Index> widths_of(Layers layers) {
  return each(layers, [](const Layer& layer) { return layer.columns; });
}
inline bool all_in_memory(Layers layers) { return std::ranges::all_of(layers, &Layer::in_memory); }
inline bool needs_double(Layers layers, Call call) {
  return call.in_double || !std::ranges::all_of(layers, &Layer::narrow);
}

// The rest are for layers in memory.

// In its own best origin and scale for the geometry.
Layer framed_here(const Layer& layer, Geometry geometry, Team team);
// In those of the transform, whose projection is left out.
Layer framed_by(const Layer& layer, const Transform& transform, Team team);

ColumnStats column_stats(const Layer& framed, Team team);

// A contiguous copy of the rows as they are read, with any transform applied.
Matrix values_of(const Layer& layer, Team team);

}  // namespace layersim
