// The feature route: centred second moments, summed over the samples.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "engine/accumulate.hpp"

namespace layersim {

using Pair = std::array<Index, 2>;

// Everything is in the units of the layer's frame.
struct LayerMoments {
  Source source;                // with the frame that was used
  std::vector<double> offset;   // the mean, less the frame's centre
  std::vector<double> squares;  // each column's centred sum of squares
  double unit = 0;              // the coarsest int16 unit, or 0

  [[nodiscard]] double trace() const { return std::reduce(squares.begin(), squares.end()); }
};

struct Moments {
  std::vector<LayerMoments> layers;
  std::vector<Block> blocks;  // X̄ᵀȲ for each pair
  std::vector<double> norms;  // ‖X̄ᵀȲ‖²
};

enum class Wanted : std::uint8_t {
  norms,  // the totals are left unfinished, and only their norms have meaning
  blocks,
  cubics,  // the blocks and their cubics, which take float64
};

// One pass over the data. A source without a frame gets a rough one, and a second pass if that proves unsuitable.
Moments moments(std::vector<Source> sources, std::span<const Pair> pairs, Recipe recipe, Wanted wanted, Team team);

// The inner product of two layers' U-centred Gram matrices, from ‖X̄ᵀȲ‖², Σ‖x̄‖²‖ȳ‖² and their traces. In float64 it is
// off by up to `moment_rounding` of the first.
inline double u_centred(double norm, double quartic, double first_trace, double second_trace, Index rows) {
  const auto n = static_cast<double>(rows);
  return norm - n / (n - 2) * quartic + first_trace * second_trace / ((n - 1) * (n - 2));
}
inline constexpr double moment_rounding = 2e-15;

// About how long these blocks of linear kernels take, when multiplied over samples and over features.
struct RouteCycles {
  double feature_route, sample_route;
};
RouteCycles route_cycles(Index rows, std::span<const Index> widths, std::span<const Pair> blocks,
                         Arithmetic arithmetic);

// Adds other + u vᵀ to `block`, which joins the moments of two sets of rows. Views hold doubles with contiguous rows.
void join_block(double* block, Index stride, const View& other, const double* u, const double* v, Team team);
double squared_norm(const View& block, Team team);

}  // namespace layersim
