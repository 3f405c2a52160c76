#include "summaries/median.hpp"

#include "plan/routes.hpp"

namespace layersim {
namespace {

// Five standard deviations of the share of m samples that lie below the median are this over √m.
constexpr double deviations = 2.5;

// At least this, and with no factor in common with a tile's side, so that it favours no columns.
Index thinning_for(double ratio) {
  Index step = std::max<Index>(1, std::llround(std::ceil(ratio)));
  while (std::gcd(step, tile_side) != 1) ++step;
  return step;
}

// One of the values, so that a distance that many pairs share becomes a bound. Beyond them, it is `least` or `most`.
double quantile(Values& values, double share, double least, double most) {
  const double place = std::floor(share * as_real(values.size()));
  if (place < 0 || place >= as_real(values.size())) return place < 0 ? least : most;
  return ranked_values(values, static_cast<Index>(place))[0];
}

double sampling_margin(const Values& values) { return deviations / std::sqrt(std::max(1., as_real(values.size()))); }

// Every distance of each layer.
std::vector<DistanceCounts> all_distances(Grams& grams, KernelJob job, Call call) {
  const Index count = grams.n * (grams.n - 1) / 2;
  std::vector<Values> values(grams.size());
  job.kernels = kernels_of(Kernel::Kind::squared_distance, grams.size());
  for (Kernel& kernel : job.kernels) {
    values[kernel.layer].reserve(padded(count));
    values[kernel.layer].resize(count);
    kernel.out = values[kernel.layer].data();
  }
  std::vector<DistanceCounts> counts = grams.sums(std::move(job), call).counts;
  for (Index i = 0; i < grams.size(); ++i)
    counts[i] = {.between = count, .least = counts[i].least, .values = std::move(values[i])};
  return counts;
}

}  // namespace

// A sample of the pairs: all those within groups of `size` consecutive rows. Every row counts equally in it, which
// makes it as good as that many independent pairs, while a square of the matrix would be only as good as its rows are
// many.
struct MedianSearch::Groups {
  Index size = 0;
  double pairs = 0;
  double bias = HUGE_VAL;  // five deviations of the error in a quantile that the last, shorter group causes

  static Groups of_about(Index size, Index n) {
    constexpr double row_deviations = 1.5;
    const Index tiles = std::max<Index>(1, size / tile_side);
    Groups best;
    for (size = tiles * tile_side; size <= (tiles + tiles / 4) * tile_side; size += tile_side) {
      const Index rest = n % size;
      const double bias = row_deviations * std::sqrt(as_real(rest)) * (1 - as_real(rest) / as_real(size)) / as_real(n);
      if (bias < best.bias) best = {size, (as_real(n - rest, size - 1) + as_real(rest, rest - 1)) / 2, bias};
    }
    return best;
  }
};

MedianSearch::MedianSearch(Index n, const DistanceCounts& sample, Index capacity)
    : least(sample.least), pairs_(as_real(n, n - 1) / 2), capacity_(capacity) {
  for (const Index middle : {0, 1}) {
    const Index beyond_zeros = (n * n - 1 + middle) / 2 - n;
    ranks_[middle] = beyond_zeros / 2;
    if (beyond_zeros < 0) found_[middle] = 0;
  }
  const Index step = std::max<Index>(1, std::ssize(sample.values) / std::clamp<Index>(n / 4, 16, 512));
  for (Index k = 0; k < std::ssize(sample.values); k += step) {
    if (sample.values[k] > 0) typical.push_back(sample.values[k]);
  }
}

void MedianSearch::aim(double low, double high, double expected) {
  constexpr double headroom = 1.2;
  filter = {low, low, high, thinning_for(headroom * expected / as_real(capacity_)), capacity_};
}

void MedianSearch::bracket(DistanceCounts& sample, const Groups& groups) {
  const double zeros = as_real(sample.at_low) / as_real(sample.at_low + sample.between);
  const double margin = sampling_margin(sample.values) + groups.bias;
  const auto at = [&](double step) {
    const double share = (as_real(ranks_[1]) / pairs_ + step - zeros) / (1 - zeros);
    return zeros < 1 ? quantile(sample.values, share, 0, HUGE_VAL) : 0;
  };
  estimate = at(0);
  aim(at(-margin), at(margin), 2 * margin * pairs_);
}

// Tightens the bracket, given its counts in a larger sample.
void MedianSearch::narrow(DistanceCounts& counts, const Groups& groups) {
  if (counts.values.empty()) return;
  const double between = as_real(counts.between);
  const double share = (as_real(ranks_[1]) / pairs_ * groups.pairs - as_real(counts.below + counts.at_low)) / between;
  double margin = (deviations / std::sqrt(groups.pairs) + groups.bias) * groups.pairs / between;
  if (std::ssize(counts.values) < counts.between) margin += sampling_margin(counts.values);
  if (share <= 0 || share >= 1) return;
  const auto at = [&](double step) { return quantile(counts.values, share + step, filter.low, filter.high); };
  estimate = at(0);
  aim(at(-margin), at(margin), 2 * margin * between * pairs_ / groups.pairs);
}

void MedianSearch::learn(DistanceCounts& counts, const DistanceFilter& used) {
  const double low = used.low;
  const double high = used.high;
  least = counts.least;
  for (const Index middle : {0, 1}) {
    const Index inside = ranks_[middle] - counts.below - counts.at_low;
    if (found_[middle]) continue;
    if (ranks_[middle] < counts.below) {
      aim(0, low, as_real(counts.below));
    } else if (inside < 0) {
      found_[middle] = low;
    } else if (inside >= counts.between + counts.at_high) {
      aim(high, HUGE_VAL, pairs_ - as_real(counts.below));
    } else if (inside >= counts.between) {
      found_[middle] = high;
    } else if (std::ssize(counts.values) == counts.between) {
      const std::array<double, 2> both = ranked_values(counts.values, inside);
      found_[middle] = both[0];
      if (const Index ahead = ranks_[1] - ranks_[middle]; inside + ahead < counts.between) found_[1] = both[ahead];
    } else if (counts.values.empty()) {
      aim(low, high, 2 * as_real(counts.between));
    } else {
      const double share = as_real(inside) / as_real(counts.between);
      const double margin = sampling_margin(counts.values);
      aim(quantile(counts.values, share - margin, low, high), quantile(counts.values, share + margin, low, high),
          2 * margin * as_real(counts.between));
    }
  }
  if (const auto [lower, upper] = found_; lower && upper) value = estimate = *lower / 2 + *upper / 2;
}

bool MedianSearch::settle_in_int16(std::span<const double> units, std::span<const double> squares) {
  constexpr double errors_a_bracket = 4;  // two for those at the median, and as many for the estimate's own
  if (value) return true;
  const Values errors = each_below(std::ssize(squares), [&](Index i) {
    return int16_distance_error({units[i], units[i]}, {squares[i], squares[i]});
  });
  filter.settled_rank = ranks_[0];
  return filter.thinning == 1 && filter.high - filter.low > errors_a_bracket * total(errors) / as_real(errors.size());
}

std::vector<MedianSearch> MedianSearch::start(Grams& grams, Call call) {
  // A value is held by its task, by the total, and by that as it grows.
  constexpr double collected_bytes = 200 * mebibyte, bytes_a_value = 3 * double_bytes;
  constexpr double least_capacity = 0x1p16, least_sample = 3e4, most_sample = 1e6, entries_a_sample = 300;
  constexpr Index lengths_to_judge = 1001;
  const Index n = grams.n;
  const double layers = as_real(grams.size());
  const bool whole =
      n <= tile_side || (n <= few_samples && call.budget.fits_buffer(double_bytes * as_real(n, n) * layers));
  const double bytes = bytes_a_value * layers * (is_integer(grams.arithmetic) ? 2 : 1);  // with its pair of samples
  const double capacity = whole ? 0 : std::max(grams.buffer(collected_bytes, call) / bytes, least_capacity);

  Groups groups = Groups::of_about(tile_side, n);
  KernelJob job{.filters = std::vector<DistanceFilter>(grams.size(), {.slack = HUGE_VAL}), .with_row_sums = false};
  if (!whole) {
    const double wanted =
        std::min(capacity / 2, std::clamp(as_real(n, n) / entries_a_sample, least_sample, most_sample));
    std::ranges::fill(job.filters, DistanceFilter{HUGE_VAL, 0, HUGE_VAL, thinning_for(groups.pairs / wanted),
                                                  2 * std::llround(capacity)});
    job.tiling.group = groups.size;
  }

  std::vector<MedianSearch> searches;
  for (bool again = true; std::exchange(again, false);) {
    std::vector<DistanceCounts> samples = whole ? all_distances(grams, job, call) : grams.sums(job, call).counts;
    searches =
        each(samples, [&](const DistanceCounts& sample) { return MedianSearch(n, sample, std::llround(capacity)); });
    constexpr double cycles_a_value = 8;
    call.team.side_by_side(grams.size(), cycles_a_value * as_real(samples[0].values.size()), [&](Index i, Team) {
      whole ? searches[i].learn(samples[i], {}) : searches[i].bracket(samples[i], groups);
    });
    // Nothing is recomputed at first, which stands if the lengths that set the errors are not far above the median.
    for (Index i = 0; i < grams.size(); ++i) {
      const std::span<const double> squares = grams.rounded_squares(i);
      Values some(squares.begin(), squares.begin() + (whole ? 0 : std::min(n, lengths_to_judge)));
      const double length = whole ? std::ranges::max(squares) : quantile(some, 0.5, 0, 0);
      if (job.filters[i].slack == 0 || searches[i].estimate >= 2 * reliable_share(grams.arithmetic) * length) continue;
      job.filters[i].slack = 0;
      again = true;
    }
  }

  if (std::ranges::any_of(searches, [](const MedianSearch& search) { return search.filter.thinning > 1; })) {
    // A twentieth of the pairs, of which a twelfth as many are passed over.
    constexpr Index groups_wanted = 20;
    constexpr double denser = 12;
    groups = Groups::of_about(n / groups_wanted, n);
    job.tiling.group = groups.size;
    job.filters = each(searches, [](const MedianSearch& search) {
      DistanceFilter denser_filter = search.filter;
      denser_filter.thinning = thinning_for(as_real(search.filter.thinning) / denser);
      return denser_filter;
    });
    std::vector<DistanceCounts> counts = grams.sums(job, call).counts;
    for (Index i = 0; i < grams.size(); ++i) searches[i].narrow(counts[i], groups);
  }
  return searches;
}

void MedianSearch::finish(std::span<MedianSearch> searches, Grams& grams, Call call) {
  while (!std::ranges::all_of(searches, [](const MedianSearch& search) { return search.value.has_value(); })) {
    const auto filters = each(searches, [](const MedianSearch& s) { return s.value ? DistanceFilter{} : s.filter; });
    std::vector<DistanceCounts> counts = grams.sums({.filters = filters, .with_row_sums = false}, call).counts;
    for (std::size_t i = 0; i < searches.size(); ++i) {
      if (!searches[i].value) searches[i].learn(counts[i], filters[i]);
    }
  }
}

}  // namespace layersim
