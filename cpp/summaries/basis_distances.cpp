// Distances between two layers' bases. Each is the root of a sum that cancels as they draw together, so a pair that
// lies close gets a second pass, over the differences of its rows.
#include "solve/singular.hpp"
#include "summaries/subspaces.hpp"

namespace layersim {
namespace {

using Figure = SubspaceQuery::Figure;

// Closer than this share of their own size, bases get the second pass whatever the promise, so that 0 reads as 0.
constexpr double close_share = 1e-3;

// The product of the bases, filled with zeros to a square, so that each side has a whole rotation.
Matrix squared_off(const View& between) {
  const Index side = std::max(between.rows.size, between.columns.size);
  const Matrix entries =
      shifted_block(between, std::vector<int>(between.rows.size), std::vector<int>(between.columns.size));
  return Matrix::of(side, side,
                    [&](Index i, Index j) { return i < entries.rows && j < entries.columns ? entries(i, j) : 0; });
}

}  // namespace

double Subspaces::squared_distance(Pair pair, const View& between, Figure figure, Team team) const {
  const Basis& first = basis(pair, 0);
  const Basis& second = basis(pair, 1);
  if (figure == Figure::kernel_distance)
    return std::max(0., first.kernel_norm + second.kernel_norm - 2 * squared_norm(between, team));

  const double norms = std::sqrt(first.columns.trace()) * std::sqrt(second.columns.trace());
  const Index count = std::min({first.rank, second.rank, between.rows.size, between.columns.size});
  const auto within = [&](double error) {
    return std::max(0., 2 - 2 * total(singular_values(between, count, error * norms, team)) / norms);
  };
  // The distance feels an error in the cosine over its own size.
  const double rough = within(limits_.nuclear_norm);
  const double allowed = limits_.distance * std::sqrt(std::max(0., rough - 2 * limits_.nuclear_norm));
  return allowed >= limits_.nuclear_norm ? rough : within(allowed);
}

bool Subspaces::cancels(Pair pair, Figure figure, double squared) const {
  constexpr double roundings = 16;
  const Basis& first = basis(pair, 0);
  const Basis& second = basis(pair, 1);
  if (figure == Figure::rotated_distance) return squared < square(close_share);
  const double size = first.kernel_norm + second.kernel_norm;
  const double error = roundings * double_rounding * (size + square(first.condition) + square(second.condition));
  return squared < square(close_share) * size || limits_.distance * std::sqrt(squared) < error;
}

double Subspaces::squared_distance_of_rows(Pair pair, Figure figure, const Comparison& comparison, Call call) const {
  const bool whitened = figure == Figure::kernel_distance;
  const Svd parts =
      svd(view_of(whitened ? squared_off(view_of(cosines(pair, call.team))) : squared_off(cross(pair))), call.team);
  const auto turned = [&](Index side, const Matrix& rotation) {
    const Basis& own = basis(pair, side);
    const double scale = whitened ? 1 : 1 / std::sqrt(own.columns.trace());
    return own.mixed(comparison.layers[pair[side]],
                     Matrix::of(own.size(), rotation.columns, [&](Index i, Index k) { return scale * rotation(i, k); }),
                     call.team);
  };
  const Layer both[] = {turned(0, parts.left), turned(1, parts.right)};
  const Blocks blocks = whitened ? Blocks({{0, 0}, {0, 1}, {1, 1}}) : Blocks({{0, 0}});
  const Moments moments = totals_of({RowPass::Kind::differences, blocks}, both, false, call).moments;
  const auto block = [&](Index i, Index j) {
    return shifted_block(moments.block(i, j), moments.layers[i].exponents, moments.layers[j].exponents);
  };

  const Matrix differences = block(0, 0);
  if (!whitened) return total(each_below(differences.rows, [&](Index k) { return differences(k, k); }));
  // With D = X − Y and S = X + Y, XXᵀ − YYᵀ is the symmetric part of DSᵀ.
  const Matrix sums = block(1, 1);
  const Matrix mixed = block(0, 1);
  double twice = 0;
  for (Index i = 0; i < mixed.rows; ++i) {
    for (Index j = 0; j < mixed.columns; ++j) twice += differences(i, j) * sums(i, j) + mixed(i, j) * mixed(j, i);
  }
  return std::max(0., twice / 2);
}

}  // namespace layersim
