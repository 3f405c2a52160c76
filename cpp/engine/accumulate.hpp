// The blocked, threaded product: any set of blocks of [A | B | ...]ᵀ [A | B | ...], with each operand packed once.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "engine/recipe.hpp"
#include "engine/source.hpp"
#include "engine/tally.hpp"
#include "engine/team.hpp"

namespace layersim {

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

// Panels are packed in patches of this depth and this many lanes, each by one thread while it is in cache.
inline constexpr Index block_depth = 256, chunk_lanes = 256;

// The side of the piece of a result that one thread computes at a time. Every register tile and mixed group divides it.
inline constexpr Index tile_side = 192;

struct Block {
  Index left, right;  // operands
  Matrix totals;      // of an operand with itself, only the upper triangle is set
  // When the lanes are features: the sum over rows of the product of their squared lengths in the two operands.
  double row_squares_product = 0;
  // If given a padded length: the sum over rows of the left operand times the right one's squared length, and then the
  // reverse. The recipe must not mix, nor reflect in float32.
  std::array<std::vector<double>, 2> cubics;

  [[nodiscard]] bool symmetric() const { return left == right; }
  [[nodiscard]] Index operand(Index side) const { return side == 0 ? left : right; }
};

// Fills the blocks, and returns each operand's tally. It stops early once a tally is no longer finite.
std::vector<Tally> accumulate(std::span<const Operand> operands, std::span<Block> blocks, Recipe recipe, Team team);

// The product of the first operand with the last. With only one, it is only the upper triangle. It throws if a value is
// not finite.
struct Product {
  Matrix values;
  std::vector<Tally> tallies;
};
Product product_of(std::span<const Operand> operands, Recipe recipe, Team team);
inline Product product_of(Operand left, Operand right, Recipe recipe, Team team) {
  return product_of(std::array{left, right}, recipe, team);
}

// Copies the part of the upper triangle that lies in rows × columns to the lower one. Both start at multiples of 16.
void mirror(const Matrix& matrix, Range rows, Range columns);

// aᵀb in float64. Passing one view twice halves the work.
Matrix product(const View& a, const View& b, Team team);
inline Matrix product(const Matrix& a, const Matrix& b, Team team) {
  const View left = view_of(a);
  return &a == &b ? product(left, left, team) : product(left, view_of(b), team);
}

// The same of sources, or abᵀ if the lanes are samples.
Matrix product(const Source& a, const Source& b, Lanes axis, Team team);

// ab, likewise.
inline Matrix times(const Matrix& a, const Matrix& b, Team team) {
  return product(transposed(view_of(a)), view_of(b), team);
}

}  // namespace layersim
