#include "summaries/sketch_sizes.hpp"

#include "plan/random.hpp"
#include "plan/routes.hpp"

#include "engine/largest.hpp"

namespace layersim {
namespace {

constexpr Index longest_rows = 32;
constexpr Index least_width = 4 * padding;

// Twice the width leaves a smaller missed share too, so the width need only grow by this power of the excess.
constexpr double growth_power = 0.6;

double direction_entries(Index features, Index width) {
  return compresses(width, features) ? as_real(features, width) : 0;
}

}  // namespace

double widening(double excess) { return std::pow(excess, growth_power); }

Index width_for(double wanted, Index features) {
  const Index width = padded(std::llround(std::clamp(wanted, as_real(least_width), as_real(least_width + features))));
  return compresses(width, features) ? width : features + Sketch::length_columns;
}

double fitting_cycles(double row_products, std::span<const Index> features, std::span<const Index> widths) {
  constexpr double cycles_a_random_number = 40, set_up = 1e6;
  constexpr double leading_share = 0.5, orthonormalising_products = 6;
  double cycles = 0;
  for (std::size_t i = 0; i < features.size(); ++i) {
    const double entries = direction_entries(features[i], widths[i]);
    const double terms = leading_share * row_products + orthonormalising_products * as_real(widths[i]);
    cycles += set_up + entries * (terms * cycles_per_term(Arithmetic::float32) + cycles_a_random_number);
  }
  return cycles;
}

double sketch_terms(std::span<const Index> features, std::span<const Index> widths, const Blocks& blocks) {
  return std::inner_product(features.begin(), features.end(), widths.begin(), blocks.terms(widths), std::plus(),
                            direction_entries);
}

double sketch_bytes(std::span<const Index> features, std::span<const Index> widths, const Blocks& blocks) {
  const Values entries =
      each_below(std::ssize(features), [&](Index i) { return direction_entries(features[i], widths[i]); });
  const double rows = as_real(sketched_part_rows, std::reduce(widths.begin(), widths.end()));
  return double_bytes * (2 * blocks.entries(widths) + total(entries) / 2 + 3 * std::ranges::max(entries) + 2 * rows);
}

std::vector<Index> pilot_of(const Layer& rows, Index count, Call call) {
  Values squares(rows.rows);
  row_squares(rows.reframed(roughly_centred, call.team).source, squares.data(), call.team);
  if (!std::isfinite(total(squares))) rows.require_finite(call.team);
  std::vector<Index> chosen = places_of_largest(squares, longest_rows);
  std::ranges::copy(RandomOrder(rows.rows, call.tolerance.seed).first(std::min(rows.rows, count)),
                    std::back_inserter(chosen));
  return chosen;
}

std::pair<Sketch, double> tried_sketch(const Layer& rows, const std::vector<Index>& chosen, Index width,
                                       std::uint64_t seed, Team team) {
  constexpr Index tried_share = 4, fewest_to_try = 64;
  const Index count = std::ssize(chosen) / tried_share;
  const auto first_tried = chosen.end() - (count < fewest_to_try ? 0 : count);
  Sketch sketch = fitted_sketch(rows.take({chosen.begin(), first_tried}), width, 1, seed, team);
  if (sketch.random == 0 || first_tried == chosen.end()) return {std::move(sketch), 0};
  const Layer tried = rows.take({first_tried, chosen.end()});
  const double share = missed_share(sketched_moments({&tried, 1}, {&sketch, 1}, Blocks({{0, 0}}), team), sketch);
  return {std::move(sketch), error_times_width * std::sqrt(share) / as_real(width)};
}

std::vector<Index> usual_sketch_widths(std::span<const Index> features, double allowed) {
  constexpr double width_at_a_thousandth = 256;
  return each(features,
              [&](Index count) { return width_for(width_at_a_thousandth * widening(1e-3 / allowed), count); });
}

double sketch_cycles(Index n, std::span<const Index> features, std::span<const Index> widths, const Blocks& blocks) {
  constexpr double cycles_a_feature = 1, cycles_a_coordinate = 4;  // to read them, and to write and read them again
  const auto sum = [](std::span<const Index> counts) { return as_real(std::reduce(counts.begin(), counts.end())); };
  const double a_row = sketch_terms(features, widths, blocks) * cycles_per_term(Arithmetic::float32) +
                       cycles_a_feature * sum(features) + cycles_a_coordinate * sum(widths);
  return fitting_cycles(row_products(std::min(n, pilot_rows), 1), features, widths) + as_real(n) * a_row;
}

}  // namespace layersim
