#include "reductions/matches.hpp"

#include <optional>

#include "reductions/elementwise.hpp"

namespace layersim {
namespace {

// Correlations this close tie, so that the order of summation cannot part repeated units.
constexpr double tie = 1e-13;

struct Tile {
  Range units, partners;
};

struct Screened {
  Matrix correlations;
  std::array<Values, 2> errors;  // the most that rounding each side's column can move one of them
};

Screened correlations_in(Units first, Units second, Tile tile, Arithmetic arithmetic, Team team) {
  // Beside int16's own: float32's rounding in a lane's products, and the square of what may underflow in a value.
  constexpr double float_error = 5e-6, underflow = 1e-36;
  const Operand operands[] = {{&first.source, Lanes::features, tile.units},
                              {&second.source, Lanes::features, tile.partners}};
  Block block{0, 1, Matrix(tile.units.size(), tile.partners.size())};
  const std::vector<Tally> tallies = accumulate(operands, {&block, 1}, recipe_for(arithmetic), team);
  if (!std::ranges::all_of(tallies, &Tally::finite)) throw std::overflow_error("the data changed while it was read");

  const double* scales[] = {&first.scales[tile.units.begin], &second.scales[tile.partners.begin]};
  to_correlations(block.totals, scales[0], scales[1], team);
  Screened result{std::move(block.totals)};
  const double lost = underflow * static_cast<double>(first.source.rows());
  for (const Index side : {0, 1}) {
    for (Index j = 0; j < operands[side].lanes.size(); ++j) {
      // The two sides' errors multiply too, which the square covers.
      const double share = float_error + std::sqrt(tallies[side].slack[j] + lost) * scales[side][j];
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

// The products of these pairs of a tile's columns, in float64.
Values exact_products(const Source& first, const Source& second, Tile tile, std::span<const Pair> pairs, Team team) {
  constexpr Index together = 8;  // rows, which stay in cache
  const Range all{0, first.rows()};
  const Index p = tile.units.size();
  const Index q = tile.partners.size();
  team = team.sized_for(static_cast<double>(all.size() * (p + q)));
  const Index slab = round_up(divide_up(all.size(), team.size()), together);
  std::vector<Values> parts(all.pieces(slab), Values(pairs.size()));
  team.for_each(std::ssize(parts), [&](Index task) {
    const Matrix x = Matrix::contiguous(together, p);
    const Matrix y = Matrix::contiguous(together, q);
    for_each_piece(all.piece(task, slab), together, [&](Range rows) {
      team.check();
      copy_rows(first, rows, tile.units, x.row(0), team.alone());
      copy_rows(second, rows, tile.partners, y.row(0), team.alone());
      std::fill(x.row(rows.size()), x.row(together), 0.);
      std::fill(y.row(rows.size()), y.row(together), 0.);
      for (std::size_t k = 0; k < pairs.size(); ++k) {
        double sum = 0;
        for (Index i = 0; i < together; ++i) sum += x(i, pairs[k][0]) * y(i, pairs[k][1]);
        parts[task][k] += sum;
      }
    });
  });
  for (const Values& part : std::span(parts).subspan(1))
    std::ranges::transform(parts[0], part, parts[0].begin(), std::plus());
  return std::move(parts[0]);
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
  const auto screens = [&](Tile tile) {
    const auto [units, partners] = tile;
    const auto pairs = candidates_in(correlations_in(first, second, tile, screen, team), &first.scales[units.begin],
                                     &best.correlations[units.begin], units.size() * partners.size() / entries_a_pair);
    if (!pairs || pairs->empty()) return pairs.has_value();
    const Values products = exact_products(first.source, second.source, tile, *pairs, team);
    for (std::size_t k = 0; k < products.size(); ++k) {
      const Index i = units.begin + (*pairs)[k][0];
      const Index j = partners.begin + (*pairs)[k][1];
      best.offer(i, j, std::clamp(products[k] * first.scales[i] * second.scales[j], -1., 1.));
    }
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
