#include "reductions/matches.hpp"

#include <numeric>
#include <optional>

#include "engine/read.hpp"

namespace layersim {
namespace {

// Correlations this close tie, so that the order of summation cannot part repeated units.
constexpr double tie = 1e-13;

struct Tile {
  Range units, partners;

  [[nodiscard]] Index entries() const { return units.size() * partners.size(); }
};

struct Screened {
  Matrix correlations;
  std::array<Values, 2> errors;  // the most that rounding each side's column can move one of them
};

Screened correlations_in(Units first, Units second, Tile tile, Arithmetic arithmetic, Team team) {
  // Beside the integers' own: float32's rounding in a lane's products, and the square of what may underflow in a value.
  constexpr double float_error = 5e-6, underflow = 1e-36;
  constexpr double safety = 1.001;  // for the rounding of the slack itself
  const std::array<Operand, 2> operands{
      {{&first.source, Lanes::features, tile.units}, {&second.source, Lanes::features, tile.partners}}};
  auto [products, tallies] = product_of(operands, screening_recipe(arithmetic), team);
  const double* scales[] = {&first.scales[tile.units.begin], &second.scales[tile.partners.begin]};
  to_correlations(products, scales[0], scales[1], team);
  Screened result{std::move(products)};
  const double lost = underflow * static_cast<double>(first.source.rows());
  for (const Index side : {0, 1}) {
    for (Index j = 0; j < operands[side].lanes.size(); ++j) {
      // The two sides' errors multiply too, which the square covers.
      const double share = float_error + safety * std::sqrt(tallies[side].slack[j] + lost) * scales[side][j];
      result.errors[side].push_back(share + share * share);
    }
  }
  return result;
}

// The tile's pairs that could be a unit's best, in order, unless there are over so many.
std::optional<std::vector<Pair>> candidates_in(const Screened& screened, const double* scales, const double* best,
                                               Index most) {
  const auto& [values, errors] = screened;
  std::vector<Pair> pairs;
  for (Index i = 0; i < values.rows; ++i) {
    if (scales[i] == 0) continue;
    double least = best[i];
    for (Index j = 0; j < values.columns; ++j) {
      if (const double low = values(i, j) - errors[1][j] - errors[0][i]; low > least) [[unlikely]]
        least = low;
    }
    for (Index j = 0; j < values.columns; ++j) {
      if (values(i, j) + errors[1][j] >= least - errors[0][i]) pairs.push_back({i, j});
    }
    if (std::ssize(pairs) > most) return std::nullopt;
  }
  return pairs;
}

std::vector<Pair> likeliest_in(const Matrix& correlations) {
  std::vector<Pair> pairs(correlations.rows);
  for (Index i = 0; i < correlations.rows; ++i)
    pairs[i] = {i, std::ranges::max_element(correlations[i]) - correlations[i].begin()};
  return pairs;
}

// Of these pairs of a tile's columns, in float64.
Values exact_correlations(Units first, Units second, Tile tile, std::span<const Pair> pairs, Team team) {
  constexpr Index together = 32;  // rows, which stay in cache. Each column's values lie side by side.
  const Range all{0, first.source.rows()};
  const Index p = tile.units.size();
  const Index q = tile.partners.size();
  team = team.sized_for(static_cast<double>(all.size() * (p + q)));
  const Index slab = round_up(divide_up(all.size(), team.size()), together);
  std::vector<Values> parts(all.pieces(slab), Values(pairs.size()));
  team.for_each(std::ssize(parts), [&](Index task) {
    const Buffer<double> x(p * together);
    const Buffer<double> y(q * together);
    for_each_piece(all.piece(task, slab), together, [&](Range rows) {
      team.check();
      read(first.source, Lanes::samples, rows, tile.units, Target<double>::row_major(x.data(), together));
      read(second.source, Lanes::samples, rows, tile.partners, Target<double>::row_major(y.data(), together));
      const auto add = [&, sums = parts[task].data()](auto count) {
        for (std::size_t k = 0; k < pairs.size(); ++k)
          sums[k] += dot(&x[pairs[k][0] * together], &y[pairs[k][1] * together], count);
      };
      rows.size() == together ? add(std::integral_constant<Index, together>{}) : add(rows.size());
    });
  });
  Values correlations(pairs.size());
  for (std::size_t k = 0; k < pairs.size(); ++k) {
    for (const Values& part : parts) correlations[k] += part[k];
    const double scale = first.scales[tile.units.begin + pairs[k][0]];
    correlations[k] = std::clamp(correlations[k] * scale * second.scales[tile.partners.begin + pairs[k][1]], -1., 1.);
  }
  return correlations;
}

}  // namespace

Values inverse_lengths(std::span<const double> squares) {
  Values scales(squares.size());
  std::ranges::transform(squares, scales.begin(), [](double each) { return each > 0 ? 1 / std::sqrt(each) : 0; });
  return scales;
}

void to_correlations(const Matrix& products, const double* first, const double* second, Team team) {
  constexpr Index rows_a_task = 64;
  const Range all{0, products.rows};
  team.sized_for(static_cast<double>(products.rows * products.columns))
      .for_each(all.pieces(rows_a_task), [&](Index task) {
        const Range rows = all.piece(task, rows_a_task);
        for (Index i = rows.begin; i < rows.end; ++i) {
          std::ranges::transform(products[i], std::span(second, products.columns), products.row(i),
                                 [own = first[i]](double product, double scale) {
                                   return std::min(1., std::max(-1., product * own * scale));
                                 });
        }
      });
}

void BestMatches::offer(Index unit, Index partner, double correlation) {
  if (correlation <= correlations[unit] + tie) return;
  correlations[unit] = correlation;
  indices[unit] = partner;
}

void BestMatches::offer(const Matrix& tile, Index first_unit, Index first_partner) {
  for (Index i = 0; i < tile.rows; ++i) {
    for (Index j = 0; j < tile.columns; ++j) offer(first_unit + i, first_partner + j, tile(i, j));
  }
}

BestMatches best_matches(Units first, Units second, Arithmetic screen, Index side, Team team) {
  // Recomputing one pair takes about as long as this many entries of a tile in float64.
  constexpr Index entries_a_pair = 32;
  BestMatches best(first.source.columns());
  // Where few correlations stand out, bytes cannot part them. A few units show that, by the bounds alone.
  if (screen == Arithmetic::int8) {
    constexpr Index entries_a_bounded_pair = 8;
    const Tile pilot{{0, std::min(2 * padding, first.source.columns())}, {0, std::min(side, second.source.columns())}};
    if (!candidates_in(correlations_in(first, second, pilot, screen, team), first.scales.data(),
                       best.correlations.data(), pilot.entries() / entries_a_bounded_pair))
      screen = Arithmetic::int16;
  }

  const auto candidates = [&](Tile tile) {
    const Screened screened = correlations_in(first, second, tile, screen, team);
    Values floors(&best.correlations[tile.units.begin], best.correlations.data() + tile.units.end);
    // Bytes leave so many in doubt that it pays to know each unit's likeliest correlation first.
    if (screen == Arithmetic::int8) {
      const Values known = exact_correlations(first, second, tile, likeliest_in(screened.correlations), team);
      std::ranges::transform(floors, known, floors.begin(), std::ranges::max);
    }
    return candidates_in(screened, &first.scales[tile.units.begin], floors.data(), tile.entries() / entries_a_pair);
  };
  const auto screens = [&](Tile tile) {
    auto pairs = candidates(tile);
    if (!pairs && screen == Arithmetic::int8) {
      screen = Arithmetic::int16;
      pairs = candidates(tile);
    }
    if (!pairs || pairs->empty()) return pairs.has_value();
    const Values exact = exact_correlations(first, second, tile, *pairs, team);
    for (std::size_t k = 0; k < exact.size(); ++k)
      best.offer(tile.units.begin + (*pairs)[k][0], tile.partners.begin + (*pairs)[k][1], exact[k]);
    return true;
  };
  const auto even_side = [side](Index count) { return padded(divide_up(count, divide_up(count, side))); };
  for_each_piece({0, first.source.columns()}, even_side(first.source.columns()), [&](Range units) {
    for_each_piece({0, second.source.columns()}, even_side(second.source.columns()), [&](Range partners) {
      if (screen != Arithmetic::float64 && screens({units, partners})) return;
      best.offer(correlations_in(first, second, {units, partners}, Arithmetic::float64, team).correlations, units.begin,
                 partners.begin);
    });
  });
  return best;
}

}  // namespace layersim
