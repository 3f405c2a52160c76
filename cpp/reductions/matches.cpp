#include "reductions/matches.hpp"

#include <atomic>
#include <optional>

#include "engine/read.hpp"

namespace layersim {
namespace {

// Correlations this close tie, so that the order of summation cannot part repeated units.
constexpr double tie = 1e-13;

struct Screened {
  Matrix correlations;
  std::array<Values, 2> errors;  // the most that rounding each side's column can move one of them
};

Screened correlations_in(Units first, Units second, UnitTile tile, Arithmetic arithmetic, Team team) {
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

// The pairs of a tile that could beat each unit's floor, in order.
struct Candidates {
  std::vector<Pair> pairs;
  Values floors;
};

// A floor is what is `known` of the unit, or any of its correlations less this share of the bound on its error. It
// gives nothing if a finer screen would be quicker than recomputing the pairs.
std::optional<Candidates> candidates_in(const Screened& screened, const double* scales, const double* known,
                                        double doubt, Team team) {
  // Recomputing one pair takes about as long as this many entries of a tile in float64.
  constexpr Index entries_a_pair = 32, rows_a_task = 64;
  const Matrix& values = screened.correlations;
  const std::array<Values, 2>& errors = screened.errors;
  const Range all{0, values.rows};
  Candidates found{{}, Values(known, known + values.rows)};
  std::vector<std::vector<Pair>> parts(all.pieces(rows_a_task));
  std::atomic<Index> room = values.rows * values.columns / entries_a_pair;
  team.sized_for(static_cast<double>(values.rows * values.columns)).for_each(std::ssize(parts), [&](Index task) {
    const Range rows = all.piece(task, rows_a_task);
    for (Index i = rows.begin; i < rows.end && room >= 0; ++i) {
      if (scales[i] == 0) continue;
      double highest = -HUGE_VAL;
      for (Index j = 0; j < values.columns; ++j) {
        if (const double low = values(i, j) - doubt * errors[1][j]; low > highest) [[unlikely]]
          highest = low;
      }
      found.floors[i] = std::max(known[i], highest - doubt * errors[0][i]);
      const double least = found.floors[i] - errors[0][i];
      const Index before = std::ssize(parts[task]);
      for (Index j = 0; j < values.columns; ++j) {
        if (values(i, j) + errors[1][j] >= least) parts[task].push_back({i, j});
      }
      room -= std::ssize(parts[task]) - before;
    }
  });
  if (room < 0) return std::nullopt;
  for (const std::vector<Pair>& part : parts) found.pairs.insert(found.pairs.end(), part.begin(), part.end());
  return found;
}

// Of these pairs of a tile's columns, in float64.
Values exact_correlations(Units first, Units second, UnitTile tile, std::span<const Pair> pairs, Team team) {
  if (pairs.empty()) return {};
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

// Where few correlations stand out, bytes cannot part them. A few units show that, on some of the rows.
bool stand_out(Units first, Units second, UnitTile tile, Team team) {
  constexpr Index most_rows = 4096;
  const Index step = first.source.view.row_major() && second.source.view.row_major()
                         ? std::max<Index>(1, first.source.rows() / most_rows)
                         : 1;
  std::vector<Index> offsets[2];
  Source some[] = {first.source, second.source};
  Values scales[] = {first.scales, second.scales};
  for (const Index side : {0, 1}) {
    Axis& rows = some[side].view.rows;
    for (Index i = 0; i < rows.size; i += step) offsets[side].push_back(rows.at(i));
    if (step > 1) rows = {std::ssize(offsets[side]), rows.stride, offsets[side].data()};
    for (double& scale : scales[side]) scale *= std::sqrt(static_cast<double>(step));
  }
  tile.units = tile.units.piece(0, 2 * padding);
  const Screened screened = correlations_in({some[0], scales[0]}, {some[1], scales[1]}, tile, Arithmetic::int8, team);
  const Values unknown(tile.units.size(), -HUGE_VAL);
  return candidates_in(screened, &scales[0][tile.units.begin], unknown.data(), 0, team).has_value();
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

bool offer_tile(Units first, Units second, UnitTile tile, Arithmetic screen, BestMatches& best, Team team) {
  if (screen == Arithmetic::int8 && !stand_out(first, second, tile, team)) return false;
  const Screened screened = correlations_in(first, second, tile, screen, team);
  if (screen == Arithmetic::float64) {
    best.offer(screened.correlations, tile.units.begin, tile.partners.begin);
    return true;
  }
  // True errors are far below their bounds. So the floors first count on that, and stand if each is then reached.
  constexpr double usual_doubt = 0.125;
  Values known(&best.correlations[tile.units.begin], best.correlations.data() + tile.units.end);
  for (const double doubt : {usual_doubt, 1.}) {
    const auto candidates = candidates_in(screened, &first.scales[tile.units.begin], known.data(), doubt, team);
    if (!candidates) return false;
    const auto& [pairs, floors] = *candidates;
    const Values exact = exact_correlations(first, second, tile, pairs, team);
    for (std::size_t k = 0; k < exact.size(); ++k) known[pairs[k][0]] = std::max(known[pairs[k][0]], exact[k]);
    if (doubt < 1 && !std::ranges::equal(known, floors, std::greater_equal())) continue;
    for (std::size_t k = 0; k < exact.size(); ++k)
      best.offer(tile.units.begin + pairs[k][0], tile.partners.begin + pairs[k][1], exact[k]);
    break;
  }
  return true;
}

}  // namespace layersim
