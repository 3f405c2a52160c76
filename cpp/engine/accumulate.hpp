// The blocked, threaded product: any set of blocks of [A | B | ...]ᵀ [A | B | ...], with each operand packed once.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "engine/panel.hpp"
#include "engine/team.hpp"

namespace layersim {

struct Block {
  Index left, right;  // operands
  Matrix totals;      // of an operand with itself, only the upper triangle is set
  // When the lanes are features: the sum over rows of the product of their squared lengths in the two operands.
  double row_squares_product = 0;
  // If given a padded length, in float64: the sum over rows of the left operand times the right one's squared length,
  // and then the reverse.
  std::array<std::vector<double>, 2> cubics;

  [[nodiscard]] bool symmetric() const { return left == right; }
  [[nodiscard]] Index operand(Index side) const { return side == 0 ? left : right; }
};

// Fills the blocks, and returns each operand's tally. It stops early once a tally is no longer finite.
std::vector<Tally> accumulate(std::span<const Operand> operands, std::span<Block> blocks, Recipe recipe, Team team);

// Copies the part of the upper triangle that lies in rows × columns to the lower one. Both start at multiples of 16.
void mirror(const Matrix& matrix, Range rows, Range columns);

// aᵀb in float64. Passing one view twice halves the work.
Matrix product(const View& a, const View& b, Team team);

}  // namespace layersim
