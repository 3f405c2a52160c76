// Whether to multiply over samples or over features, and how much of each layer to hold at a time.
#pragma once

#include "engine/gram.hpp"
#include "plan/blocks.hpp"
#include "plan/budget.hpp"

namespace layersim {

inline constexpr double double_bytes = sizeof(double);

// About how long some blocks of linear kernels take on each route.
struct RouteCycles {
  double feature_route, sample_route;
};
RouteCycles route_cycles(Index n, std::span<const Index> widths, const Blocks& blocks, Arithmetic arithmetic);

// Whether the feature route is quicker and fits. `can_merge` tells whether moments of so many bytes can be added up
// wherever the layers are.
bool takes_feature_route(Index n, std::span<const Index> widths, const Blocks& blocks, Arithmetic arithmetic,
                         Budget& budget, const std::function<bool(double)>& can_merge);

// Whether a layer is quicker to decompose over its samples than over its features.
constexpr bool is_wide(Index n, Index width) { return as_real(width) > 1.25 * as_real(n) + 16; }

// How the sample route holds its layers.
struct Bands {
  std::vector<Gram::Mode> modes;
  Index rows;
  double bytes;
};
// A width of 0 stands for a precomputed matrix. `revisited` products are kept between passes if they fill under half
// the usual space for a layer, or half of `room`.
Bands plan_bands(Index n, std::span<const Index> widths, Arithmetic arithmetic, bool revisited, double room,
                 Budget& budget);

}  // namespace layersim
