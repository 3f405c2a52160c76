#include "solve/canonical.hpp"

#include <numbers>
#include <numeric>
#include <vector>

#include "kernels/simd.hpp"
#include "solve/tolerances.hpp"

namespace layersim {

namespace {

// The fewest of the leading squares that hold this share of their sum.
Index holding(std::span<const double> squares, double share) {
  const auto add = [](double total, double square) { return total + std::max(square, 0.); };
  const double spare = (1 - share) * std::accumulate(squares.rbegin(), squares.rend(), 0., add);
  Index count = std::ssize(squares);
  for (double left_out = 0; count > 1 && (left_out = add(left_out, squares[count - 1])) <= spare;) --count;
  return count;
}

}  // namespace

Index kept(std::span<const double> squares, Cut cut, Index n) {
  const auto above_cut = [&](double square) { return square > cut.rtol * cut.rtol * squares[0]; };
  const Index rank = std::min<Index>(std::ranges::count_if(squares, above_cut), n - 1);
  Index count = std::min(rank, cut.components > 0 ? cut.components : holding(squares, cut.variance));
  while (count > 0 && count < rank && squares[count] >= (1 - tied_variances) * squares[count - 1]) ++count;
  return count;
}

std::vector<double> projection_weights(const View& loadings, std::span<const double> correlations) {
  const Index count = std::ssize(correlations);
  std::vector<Range> groups;
  for (Index k = 0; k < count; ++k) {
    if (k == 0 || correlations[k - 1] - correlations[k] > tied_correlations) groups.push_back({k, k});
    ++groups.back().end;
  }
  groups.back().end = loadings.columns.size;

  std::vector<double> lengths(groups.size());
  for (Index j = 0; j < loadings.rows.size; ++j) {
    const double* row = row_of(loadings, j);
    for (std::size_t g = 0; g < groups.size(); ++g) {
      const double* first = row + groups[g].begin;
      lengths[g] += groups[g].size() == 1 ? std::abs(*first)
                                          : std::sqrt(std::inner_product(first, row + groups[g].end, first, 0.));
    }
  }

  std::vector<double> weights;
  for (std::size_t g = 0; g < groups.size(); ++g)
    weights.resize(std::min(groups[g].end, count), lengths[g] / std::sqrt(static_cast<double>(groups[g].size())));
  return weights;
}

double weighted_mean_error(std::span<const double> correlations, std::span<const double> weights, double basis_error) {
  const double all = std::reduce(weights.begin(), weights.end());
  const double mean = std::inner_product(weights.begin(), weights.end(), correlations.begin(), 0.) / all;
  double squares = 0;  // the turns are independent
  for (std::size_t k = 1; k < correlations.size(); ++k) {
    for (std::size_t above = 0; above < k; ++above) {
      const double gap = correlations[above] - correlations[k];
      if (gap <= tied_correlations) continue;  // a turn within a tie moves no weight
      const double turn = (basis_error + double_rounding / (correlations[above] + correlations[k])) / gap;
      const double move = turn * (weights[k] * std::abs(correlations[above] - mean) +
                                  weights[above] * std::abs(correlations[k] - mean));
      squares += move * move;
    }
  }
  return std::sqrt(squares) / all;
}

double mean_correlation_by_chance(Index first_rank, Index second_rank, Index n) {
  constexpr int nodes = 200;  // of the midpoint rule, in the angle that spans the squared correlations
  static const auto cosines = [] {
    std::array<double, nodes> values{};
    for (int k = 0; k < nodes; ++k) values[k] = std::cos((k + 0.5) * std::numbers::pi / nodes);
    return values;
  }();
  const double a = static_cast<double>(std::min(first_rank, second_rank)) / static_cast<double>(n - 1);
  const double b = static_cast<double>(std::max(first_rank, second_rank)) / static_cast<double>(n - 1);
  const double middle = a * (1 - b) + b * (1 - a);
  const double half = 2 * std::sqrt(a * b * (1 - a) * (1 - b));
  const double integral = sum(sum_of(nodes / width<double>, [&](Index k) {
    const Vec<double> cosine = load<double>(cosines.data() + k * width<double>);
    const Vec<double> squares = middle + half * cosine;
    return half * half * (1 - cosine * cosine) / (square_root(squares) * (1 - squares));
  }));
  return std::min(1., integral / nodes / (2 * a) + std::max(0., a + b - 1) / a);
}

}  // namespace layersim
