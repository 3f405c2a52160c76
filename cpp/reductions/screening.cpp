#include "reductions/screening.hpp"

#include <cmath>
#include <limits>

namespace layersim {
namespace {

// What floats can add to a distance for each of its samples: a share of the squared length, and a floor.
std::pair<double, double> float_errors(const Gram& gram) {
  const auto p = static_cast<double>(gram.source().columns());
  if (gram.recipe().arithmetic == Arithmetic::float64) {
    // A subtotal's roundings, more for adding the subtotals, and then the rounding that defines ties.
    constexpr double subtotal_roundings = 1100, features_a_rounding = 128, tie_rounding = 0x1p-37;
    constexpr double underflow = 0x1p-1000;
    return {(subtotal_roundings + p / features_a_rounding) * double_unit + tie_rounding, underflow};
  }
  // Floats round once for each step of a run and 16 times besides. Folded, they round a few more times, and terms can
  // be 3 times as large. Reflecting two runs costs one more rounding for each step, and 40 besides.
  constexpr double run = 64, plain_extra = 16, folded_roundings = 320 + 2 * run, reflection_extra = 40;
  constexpr double floor_a_feature = 1e-28;  // underflow, and the least unit
  const double roundings = gram.recipe().folded ? folded_roundings : 2 * std::min(p, run) + plain_extra;
  // Once for the squared length, and once for the product.
  return {2 * (roundings + reflection_extra) * float_unit, floor_a_feature * p};
}

Index queries_of(const Gram& gram, Tiling tiling) { return tiling.queries > 0 ? tiling.queries : gram.size(); }

}  // namespace

Side::Side(const Gram& gram, Range samples) : first(samples.begin), count(samples.size()) {
  constexpr double safety = 1.001;  // for the rounding of the lengths and slips themselves
  const auto [share, underflow] = float_errors(gram);
  const double floor = underflow + TiedDistances::least_distance(gram);
  const double* rounded = &gram.rounded_squares()[first];
  std::copy_n(&gram.squares()[first], padded(count), squares);
  std::copy_n(&gram.slips()[first], padded(count), slips);
  for (Index i = 0; i < padded(count); ++i) {
    margins[i] = share * rounded[i] + floor;
    reaches[i] = safety * (2 * std::sqrt(rounded[i]) + slips[i]);
  }
  // The product is of unit rows as they were rounded, and a distance is at most the sum of its samples' lengths.
  const double slip = safety * unit_row_slip * gram.unit_length();
  for (Index i = 0; i < padded(count) && slip > 0; ++i) margins[i] += 2 * slip * std::sqrt(squares[i]);
}

Screening::Screening(Gram& gram, Tiling tiling, Team team)
    : gram_(gram), tiling_(tiling), team_(team), workers_(team), most_waste_(std::numeric_limits<Index>::max()) {
  constexpr double cycles_an_entry = 4;
  constexpr Index entries_a_waste = 64, waste_a_sample = 16;
  const Index queries = queries_of(gram, tiling);
  workers_ = team.sized_for(cycles_an_entry * static_cast<double>(queries * gram.size()));
  if (gram.recipe().arithmetic != Arithmetic::float64)
    most_waste_ = queries * gram.size() / entries_a_waste + queries * waste_a_sample;
}

bool Screening::run(const std::function<void(Range, Range, Gram::Tile)>& take) {
  const PerThread<double> scratch(workers_, Gram::scratch_size);
  Gram* const layers[] = {&gram_};
  for_each_round(layers, tiling_, team_, [&](std::span<const Run> runs) {
    workers_.for_each(std::ssize(runs), [&](Index task) {
      for_each_piece(runs[task].columns, tile_side, [&](Range columns) {
        if (wasted_ > most_waste_) return;
        take(runs[task].rows, columns, gram_.tile(runs[task].rows, columns, scratch.mine(), team_));
      });
    });
    return wasted_ <= most_waste_;
  });
  return wasted_ <= most_waste_;
}

double affordable_candidates(Index n, Index width) {
  constexpr double cycles_a_candidate = 200, cycles_a_feature = 0.6;
  const auto p = static_cast<double>(width);
  const double saved = cycles_per_term(Arithmetic::int16) - cycles_per_term(Arithmetic::int8);
  return saved * p * static_cast<double>(n) / 2 / (cycles_a_candidate + cycles_a_feature * p);
}

Trial try_screen(Gram& gram, Tiling tiling, Index fewest,
                 const std::function<double(Index, std::span<const double>)>& limit, Team team) {
  constexpr Index most_others = 128 * tile_side;  // beyond which the count changes little
  constexpr Range asked{0, 2 * padding};
  const Range band{0, std::min(tiling.band, gram.size())};
  const Range others{tile_side, std::min(band.end, most_others)};
  if (others.size() <= fewest) return {HUGE_VAL, 1};
  gram.hold(band, band, team);

  const Matrix lower(asked.size(), others.size());
  const Matrix estimates(asked.size(), others.size());
  const Side across(gram, asked);
  const PerThread<double> scratch(team, Gram::scratch_size);
  team.for_each(others.pieces(tile_side), [&](Index task) {
    const Range columns = others.piece(task, tile_side);
    const Side down(gram, columns);
    const Gram::Tile tile = gram.tile(asked, columns, scratch.mine(), team);
    for (Index i = 0; i < asked.size(); ++i) {
      for_each_estimate(across, i, down, {0, down.count}, tile.row(i), [&](Index j, auto estimate, auto error) {
        store(&lower(i, task * tile_side + j), estimate - error);
        store(&estimates(i, task * tile_side + j), estimate);
      });
    }
  });
  Index count = 0;
  double squares = 0;
  for (Index i = 0; i < asked.size(); ++i) {
    std::fill(&estimates(i, estimates.columns), &estimates(i, padded(estimates.columns)), HUGE_VAL);
    count += std::ranges::count_if(lower[i], [most = limit(i, estimates[i])](double bound) { return bound <= most; });
    const Index j = std::ranges::min_element(estimates[i]) - estimates[i].begin();
    const double share = (Ruler(gram, i).to(others.begin + j) - estimates(i, j)) / (estimates(i, j) - lower(i, j));
    squares += share * share;
  }
  const auto samples = static_cast<double>(asked.size());
  return {static_cast<double>(count) / samples, std::sqrt(squares / samples)};
}

}  // namespace layersim
