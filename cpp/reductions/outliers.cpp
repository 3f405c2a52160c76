#include "reductions/outliers.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "engine/range.hpp"
#include "reductions/elementwise.hpp"

namespace layersim {
namespace {

constexpr double no_limit = std::numeric_limits<double>::infinity();

// Rows of fewer features differ threefold in length by chance.
constexpr Index fewest_columns = 8;
constexpr Index rows_to_name = 5;

// Outliers that make up a share f of the rows leave about f · n effective rows. From f = 1/4 that looks like ordinary
// data, but then a glance at a dozen rows meets one. Under f = 1/10, a first sample could miss them all.
constexpr double ordinary_share = 0.5, rare_share = 0.1;
constexpr Index glance_rows = 12, sample_rows = 256, sample_growth = 8;
// Without effective rows, the glance takes an eighth of the rows, up to this many.
constexpr Index blind_share = 8, most_blind_rows = 2048;

// The lengths of `count` rows, one from each stretch of the range.
std::vector<double> lengths_of(Source layer, Range rows, Index count, Team team) {
  count = std::min(count, rows.size());
  std::vector<Index> offsets(count);
  for (Index i = 0; i < count; ++i) {
    const Range stretch{rows.begin + i * rows.size() / count, rows.begin + (i + 1) * rows.size() / count};
    offsets[i] = layer.view.rows.at(scattered(i, stretch));
  }
  layer.view.rows = {count, layer.view.rows.stride, offsets.data()};
  std::vector<double> lengths(count);
  row_squares(layer, lengths.data(), team);
  for (double& length : lengths) length = std::sqrt(length);
  return lengths;
}

// Whether about half the rows are long, so that a sample's median could be of either kind.
bool splits_evenly(std::vector<double> lengths) {
  const auto eighths = [&](Index count) { return ranked_values(lengths, std::ssize(lengths) * count / 8)[0]; };
  return eighths(5) > outlier_ratio * eighths(3);
}

bool outliers_dominate(std::span<const double> lengths, double limit) {
  double balance = 0;
  for (const double length : lengths) balance += length > limit ? length * length : -length * length;
  return balance > 0;
}

std::vector<Index> first_beyond(const Source& layer, double limit, Team team) {
  std::vector<Index> found;
  for (Index start = 0; start < layer.rows(); start += sample_rows) {
    const Range rows{start, std::min(start + sample_rows, layer.rows())};
    const std::vector<double> lengths = lengths_of(layer, rows, rows.size(), team);
    for (Index i = 0; i < rows.size(); ++i) {
      if (lengths[i] > limit) found.push_back(start + i);
      if (std::ssize(found) == rows_to_name) return found;
    }
  }
  return found;
}

}  // namespace

double outlier_limit(std::span<const double> lengths) {
  const auto finite = [](double length) { return std::isfinite(length); };
  if (lengths.empty() || !std::ranges::all_of(lengths, finite)) return no_limit;
  Values values(lengths.begin(), lengths.end());
  const double lower_median = ranked_values(values, (std::ssize(values) - 1) / 2)[0];
  return lower_median > 0 ? outlier_ratio * lower_median : no_limit;
}

std::vector<Index> dominant_outliers(const Source& layer, double effective_rows, Team team) {
  if (layer.columns() < fewest_columns) return {};
  const Range all{0, layer.rows()};
  const double share = effective_rows / static_cast<double>(all.size());
  const Index glance =
      std::isfinite(share) ? glance_rows : std::clamp(all.size() / blind_share, glance_rows, most_blind_rows);
  if (const bool suspect = share < ordinary_share; !suspect) {
    const auto [shortest, longest] = std::ranges::minmax(lengths_of(layer, all, glance, team));
    if (longest <= outlier_ratio * shortest) return {};
  }
  for (Index count = std::max(glance, sample_rows);; count *= sample_growth) {
    std::vector<double> lengths = lengths_of(layer, all, count, team);
    if (outlier_limit(lengths) == no_limit) return {};
    if (count < all.size() && splits_evenly(lengths)) lengths = lengths_of(layer, all, all.size(), team);
    const double limit = outlier_limit(lengths);
    if (outliers_dominate(lengths, limit)) return first_beyond(layer, limit, team);
    if (const bool rare = share < rare_share; !rare || count >= all.size()) return {};
  }
}

}  // namespace layersim
