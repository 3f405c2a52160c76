// The feature route: centred second moments, summed over the samples.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "engine/accumulate.hpp"

namespace layersim {

// Everything is in the units of the layer's frame.
struct LayerSums {
  Source source;                // with the frame that was used
  std::vector<double> offset;   // the mean, less the frame's centre
  std::vector<double> squares;  // each column's centred sum of squares
  std::vector<double> units;    // each lane's coarsest int16 unit, or zeros
  double quartic = 0;           // Σ‖x‖⁴, about the frame's centre

  [[nodiscard]] double unit() const { return std::ranges::max(units); }
  [[nodiscard]] double trace() const { return std::reduce(squares.begin(), squares.end()); }
};

struct BlockSums {
  std::vector<LayerSums> layers;
  std::vector<Block> blocks;  // X̄ᵀȲ for each pair
  std::vector<double> norms;  // ‖X̄ᵀȲ‖²
};

enum class Wanted : std::uint8_t {
  norms,  // the totals are left unfinished, and only their norms have meaning
  blocks,
  cubics,  // the blocks and their cubics, in a recipe that `Block` allows for them
};

// One pass over the data. A source without a frame gets a rough one, and a second pass if that proves unsuitable.
BlockSums block_sums(std::vector<Source> sources, std::span<const Pair> pairs, Recipe recipe, Wanted wanted, Team team);

// What the higher sums of a block of n centred rows gain when each side's rows become x̄ + move (Pébay 2008).
class HigherSumGains {
 public:
  struct Side {
    std::span<const double> move;
    double trace;  // Σ‖x̄‖²
  };

  HigherSumGains(const Matrix& block, std::array<Side, 2> sides, double n);

  // The part of the quartic's gain that needs neither the block nor the cubics.
  static double rough_quartic(std::array<Side, 2> sides, double n);
  // All of it, given the cubics of the centred rows.
  [[nodiscard]] double quartic(std::array<std::span<const double>, 2> centred_cubics) const;

  std::array<std::vector<double>, 2> cubics;

 private:
  std::array<Side, 2> sides_;
  double even_terms_;  // of the quartic's gain
};

// Adds other + u vᵀ to `block`, which joins the moments of two sets of rows. Views hold doubles with contiguous rows.
void join_block(double* block, Index stride, const View& other, const double* u, const double* v, Team team);
double squared_norm(const View& block, Team team);

}  // namespace layersim
