#include "plan/routes.hpp"

namespace layersim {

RouteCycles route_cycles(Index n, std::span<const Index> widths, const Blocks& blocks, Arithmetic arithmetic) {
  // Measured on Zen 5: to finish an entry of the moments, to reduce an entry of a kernel and of a product of two, to
  // centre a value, and to set up a pass over pairs of samples.
  constexpr double moment_cycles = 2, kernel_cycles = 0.5, product_cycles = 0.2, centring_cycles = 0.3, set_up = 2e4;
  const double rows = as_real(n);
  const double features = as_real(std::reduce(widths.begin(), widths.end()));
  const double term = cycles_per_term(arithmetic);
  const double a_pair =
      features * term + kernel_cycles * as_real(widths.size()) + product_cycles * as_real(blocks.size());
  return {blocks.terms(widths) * (rows * term + moment_cycles),
          rows * (rows + 2 * padding) / 2 * a_pair + centring_cycles * rows * features + set_up};
}

bool takes_feature_route(Index n, std::span<const Index> widths, const Blocks& blocks, Arithmetic arithmetic,
                         Budget& budget, const std::function<bool(double)>& can_merge) {
  constexpr Index few_features = 512, tall = 4;
  constexpr double far_slower = 4;  // beyond which saving memory is not worth the sample route
  const Index features = std::reduce(widths.begin(), widths.end());
  if (n > tall * features && features < few_features) return true;
  const auto [feature_route, sample_route] = route_cycles(n, widths, blocks, arithmetic);
  if (feature_route > sample_route) return false;

  // A grid can be done a few pairs at a time, but one pair's three blocks must fit.
  const double bytes = 3 * double_bytes * square(as_real(std::ranges::max(widths)));
  const bool far_quicker = sample_route > far_slower * feature_route;
  if (!can_merge(bytes)) return far_quicker;  // to be refused at once, since the other route's tasks grow as n²
  return budget.fits(bytes) || (far_quicker && budget.fits_if_it_must(bytes));
}

Bands plan_bands(Index n, std::span<const Index> widths, Arithmetic arithmetic, bool revisited, double room,
                 Budget& budget) {
  // Wider bands save packing, but little.
  constexpr double bytes_a_layer = 64 * mebibyte, most_layers = 16;
  constexpr double product_scratch = 4096;  // bytes a row, while a stored product is made
  const double layers = as_real(widths.size());
  const double wanted = std::max(room, bytes_a_layer) * std::min(layers, most_layers);
  const auto fits = [&](double bytes) { return bytes <= wanted && budget.fits_buffer(bytes); };
  const bool keep_whole = revisited && fits(2 * double_bytes * as_real(n, n) * layers);
  // Beyond this width, products cost more than fetching them from the cache, or else from memory.
  const Index size = item_size(arithmetic);
  const Index dear = n <= 3 * tile_side ? 32 : 512 / size;

  // A stored product shares its depth among the threads, where a few tiles could not keep them busy.
  const bool few_tiles = n <= 2 * tile_side;

  for (Index count = 1;; count = std::max(count + 1, count * 11 / 10)) {
    Bands bands{.rows = round_up(divide_up(n, count), tile_side), .bytes = 0};
    const double rows = as_real(std::min(bands.rows, n));
    const double sides = bands.rows >= n ? 1 : 2;
    const double stored = rows * (double_bytes * rows + product_scratch * sides);
    for (const Index width : widths) {
      const double packed = sides * rows * as_real(width * size + width / 8 + 32);  // with its units and tallies
      const bool stores = stored < packed || (keep_whole && width > dear) || (few_tiles && width > 2 * n);
      bands.modes.push_back(width == 0 ? Gram::Mode::given : stores ? Gram::Mode::stored : Gram::Mode::packed);
      if (width > 0) bands.bytes += stores ? stored : packed;
    }
    if (bands.rows == tile_side || fits(bands.bytes)) return bands;
  }
}

}  // namespace layersim
