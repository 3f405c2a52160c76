#include "engine/heavy_columns.hpp"

#include <algorithm>
#include <numeric>

#include "engine/largest.hpp"

namespace layersim {

std::vector<Index> heavy_columns(std::span<const double> ranges) {
  constexpr Index columns_a_heavy_one = 32, most_columns = 64;
  constexpr double least_share = 1. / 32;  // of the light columns' squares
  const Index p = std::ssize(ranges);
  const Index most = std::min(p / columns_a_heavy_one, most_columns);
  const double all = std::inner_product(ranges.begin(), ranges.end(), ranges.begin(), 0.);
  const auto squared = [&](Index j) { return ranges[j] * ranges[j]; };
  const auto total = [&](const std::vector<Index>& some) {
    return std::transform_reduce(some.begin(), some.end(), 0., std::plus(), squared);
  };

  std::vector<Index> heavy = places_of_largest(ranges, most);
  std::erase_if(heavy, [&, least = least_share * (all - total(heavy))](Index j) { return !(squared(j) > least); });
  std::ranges::sort(heavy);
  return 2 * total(heavy) > all ? heavy : std::vector<Index>();
}

ColumnSplit::ColumnSplit(const Source& source) : light(source), heavy(source) {
  const Frame& whole = *source.frame;
  const auto chosen = [&](const Values& terms) {
    Values some(terms.empty() ? 0 : whole.heavy.size() + padding);
    for (std::size_t k = 0; k < whole.heavy.size() && !terms.empty(); ++k) some[k] = terms[whole.heavy[k]];
    return some;
  };
  const Affine<double>& wide = whole.wide;
  heavy.frame = std::make_shared<const Frame>(
      Frame{.exponent = whole.exponent,
            .wide = {wide.scale, chosen(wide.scales), chosen(wide.shift), chosen(wide.residual), chosen(wide.gain)},
            .has_narrow = false});

  Frame without = whole;
  without.wide.gain.resize(source.columns() + padding, 1);
  std::vector<Index> places;
  for (const Index j : std::exchange(without.heavy, {})) {
    without.wide.gain[j] = 0;
    places.push_back(source.view.columns.at(j));
  }
  if (without.has_narrow) without.narrow.gain.assign(without.wide.gain.begin(), without.wide.gain.end());
  light.frame = std::make_shared<const Frame>(std::move(without));

  offsets = std::make_shared<const std::vector<Index>>(std::move(places));
  heavy.view.columns = {std::ssize(*offsets), source.view.columns.stride, offsets->data()};
}

}  // namespace layersim
