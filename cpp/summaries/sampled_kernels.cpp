// Kernels other than the linear one, to within a tolerance, from rounds of blocks: see row_blocks.hpp.
#include <numbers>

#include "plan/ladder.hpp"
#include "plan/routes.hpp"
#include "reductions/ranks.hpp"
#include "summaries/estimates.hpp"
#include "summaries/forecast.hpp"
#include "summaries/histogram.hpp"
#include "summaries/row_blocks.hpp"

namespace layersim {
namespace {

using Kind = AlignmentQuery::Kind;

constexpr Index fewest_blocks = 24;  // whose halves can show a variance
constexpr Index most_batches = 256, most_held = 319;

// An RBF kernel is summed at an estimate of its rate and at one that is higher by this share. The line through the two
// sums then gives that at the rate which the same blocks show.
constexpr double rate_step = 1e-3;

// A layer's median squared distance, and the logarithm of the factor by which it may be off.
struct Median {
  double value = 0, uncertainty = 0;

  Median() = default;
  Median(const Histogram& distances, Index n) {
    const double share = 0.5 - 0.5 / as_real(n - 1);  // the median of all n² counts the diagonal
    const double margin = Deviations().quantile() * 0.5 / std::sqrt(as_real(distances.count()));
    value = std::midpoint(distances.at(share).least, distances.at(share).most);
    uncertainty =
        std::log(std::max(distances.at(share + margin).most / value, value / distances.at(share - margin).least));
  }
};

// The rows whose pairs weigh too much to be left to chance.
std::vector<Index> outlying_rows(Layers layers, Index count, Team team) {
  const Index n = layers[0].rows;
  const bool with_gradients = std::ssize(layers) > count;
  const auto squares_of = [&](const Layer& layer) {
    Values squares(n);
    row_squares(layer.reframed(with_gradients ? scaled : centred, team).source, squares.data(), team);
    return squares;
  };
  Values remoteness(n);
  for (Index i = 0; i < count; ++i) {
    Values squares = squares_of(layers[i]);
    if (with_gradients)
      std::ranges::transform(squares, squares_of(layers[count + i]), squares.begin(), std::multiplies());
    // Outliers that are too many to hold meet each other often enough. Only those that stand out from them are held.
    const double usual = ranked_values(squares, n - 1 - most_held)[0];
    for (Index a = 0; a < n; ++a) remoteness[a] = std::max(remoteness[a], squares[a] > 0 ? squares[a] / usual : 0);
  }
  constexpr double outlying = 4;
  std::vector<Index> rows = places_of_largest(remoteness, most_held);
  std::erase_if(rows, [&](Index a) { return remoteness[a] <= outlying; });
  std::ranges::sort(rows);
  return rows;
}

// Kernels are numbered by bandwidth, then by rate, and then by layer.
class SampledJob {
 public:
  SampledJob(Layers layers, std::span<const Geometry> geometries, const Blocks& blocks, const AlignmentQuery& query,
             Call call)
      : layers_(layers),
        geometries_(geometries),
        blocks_(blocks),
        query_(query),
        call_(call),
        count_(std::ssize(layers) / (query.kind == Kind::gradient ? 2 : 1)),
        rates_(gaussian() && query.bandwidths.relative ? 2 : 1),
        widths_(gaussian() ? std::ssize(query.bandwidths.values) : 1),
        rows_(layers[0].rows, bounded() ? std::vector<Index>() : outlying_rows(layers, count_, call.team)),
        medians_(count_) {
    for (Index first = 0; first < kernel_count(); first += rates_ * count_) {
      for (const auto [i, j] : blocks.list()) {
        pairs_.push_back({first + i, first + j});
        if (rates_ > 1) pairs_.insert(pairs_.end(), {{first + count_ + i, first + j}, {first + i, first + count_ + j}});
      }
    }
    for (const Layer& layer : framed_rows(rows_.rows(0, call.tolerance.seed), call.team)) {
      exponents_.push_back(layer.exponent());
      typical_.push_back(2 * column_stats(layer, call.team).trace() / as_real(layer.rows));
    }
  }

  [[nodiscard]] const RowBlocks& rows() const { return rows_; }
  [[nodiscard]] double bytes() const {
    const double a_thread = double_bytes * as_real(rows_.side(), rows_.side(), kernel_count() + 2 * count_) +
                            (counts_distances() ? as_real(sizeof(Histogram::Bin), wide_bins, count_) : 0);
    return a_thread * call_.team.size();
  }

  void estimate_medians() {
    constexpr Index pilot_share = 8, fewest = 4, most = 64;
    if (!gaussian()) return;
    const auto distances = survey(std::clamp(rows_.in_a_round() / pilot_share, fewest, most), call_.tolerance.seed);
    medians_ = each(distances, [&](const Histogram& each) { return Median(each, rows_.n()); });
  }

  // It leaves in `shortfall` how many times as many rounds the worst score needs.
  std::vector<Alignments> run(Index rounds, double& shortfall) {
    const std::uint64_t seed = branch(call_.tolerance.seed, rounds);
    const Index count = rounds * rows_.in_a_round();
    std::vector<Histogram> distances;
    if (query_.ranked) ranked_ = survey(count, seed);
    for (Index i = 0; i < count_ && rates_ > 1; ++i)
      distances.emplace_back(medians_[i].value, fine_precision, fine_bins);
    const auto ranks = each(ranked_, [](const Histogram& each) { return each.centred_ranks(); });

    const KernelCentring centring = query_.kind == Kind::dissimilarity ? KernelCentring::mean
                                    : query_.debiased                  ? KernelCentring::debiased
                                                                       : KernelCentring::biased;
    auto batches = each_below(std::min(count, most_batches),
                              [&](Index) { return BlockTotals(rows_, centring, kernel_count(), pairs_); });
    visit(count, seed, true, distances, [&](Index batch, BlockKernels& kernels) {
      for (Index i = 0; i < std::ssize(ranks); ++i) rank(kernels, i, ranks[i]);
      batches[batch].add(kernels);
    });

    const BlockEstimates sums(std::move(batches), rows_, rounds);
    const std::vector<Median> used = medians_;
    for (Index i = 0; i < std::ssize(distances); ++i) medians_[i] = Median(distances[i], rows_.n());
    shortfall = 0;
    return each_below(widths_, [&](Index width) { return finish(sums, width, used, shortfall); });
  }

 private:
  // Ranks and a first median need every distance to a few digits, and the final median a narrow range of them to five.
  static constexpr int wide_precision = 10, fine_precision = 16;
  static constexpr Index wide_bins = Index{1} << 16, fine_bins = Index{1} << 14;

  [[nodiscard]] bool gaussian() const { return query_.kind == Kind::rbf; }
  [[nodiscard]] bool counts_distances() const { return gaussian() || query_.ranked; }
  [[nodiscard]] bool bounded() const {
    return counts_distances() ||
           std::ranges::all_of(geometries_, [](Geometry g) { return g == Geometry::correlation; });
  }
  [[nodiscard]] Index kernel_count() const { return widths_ * rates_ * count_; }

  [[nodiscard]] std::vector<Layer> framed_rows(const std::vector<Index>& rows, Team team) const {
    return each_below(std::ssize(layers_),
                      [&](Index i) { return framed_here(layers_[i].take(rows), geometries_[i], team); });
  }

  // The power of a layer's unit in its kernel's.
  [[nodiscard]] static int degree(const Kernel& kernel) {
    return kernel.kind == Kernel::Kind::gaussian ? 0 : kernel.kind == Kernel::Kind::distance ? 1 : 2;
  }

  // For a block whose layers have these exponents.
  [[nodiscard]] Kernel kernel(Index number, std::span<const int> exponents) const {
    const Index i = number % count_;
    if (query_.kind == Kind::gradient) return {.kind = Kernel::Kind::product, .layer = i, .other = count_ + i};
    if (!gaussian())
      return {.kind = dissimilarity_kind(query_.ranked ? Geometry::correlation : geometries_[i]), .layer = i};
    const double bandwidth = query_.bandwidths.values[number / (rates_ * count_)];
    const auto rate_in = [&](int exponent) {
      const double median = std::ldexp(medians_[i].value, 2 * (exponents_[i] - exponent));
      return gaussian_rate(bandwidth, query_.bandwidths.relative, median, exponent);
    };
    // The offset is the kernel's median, rounded so that subtracting it from 1 is exact.
    return {.kind = Kernel::Kind::gaussian,
            .layer = i,
            .rate = rate_in(exponents[i]) * (number / count_ % rates_ == 0 ? 1 : 1 + rate_step),
            .offsets = {(std::exp(-rate_in(exponents_[i]) * medians_[i].value) + 1) - 1}};
  }

  // Some of the kernels and then, if asked, the layers' squared distances, in the units of the first block.
  [[nodiscard]] BlockKernels block(const std::vector<Index>& rows, Index kernels, bool with_distances,
                                   Team team) const {
    const std::vector<Layer> layers = framed_rows(rows, team);
    const std::vector<int> exponents = each(layers, [](const Layer& layer) { return layer.exponent(); });
    KernelJob job{.filters = std::vector<DistanceFilter>(layers.size()), .with_row_sums = false};
    job.kernels = each_below(kernels, [&](Index k) { return kernel(k, exponents); });
    for (Index i = 0; i < count_ && with_distances; ++i) job.kernels.push_back({Kernel::Kind::squared_distance, i});

    BlockKernels result;
    for (Kernel& each : job.kernels) {
      const Matrix& out = result.above.emplace_back(std::ssize(rows), std::ssize(rows));
      each.out = out.row(0);
      each.out_stride = out.stride;
      DistanceFilter& filter = job.filters[each.layer];
      if (query_.ranked) filter.reliable = reliable_for_ranks;
      if (each.kind != Kernel::Kind::gaussian) continue;
      const double median =
          std::ldexp(medians_[each.layer].value, 2 * (exponents_[each.layer] - exponents[each.layer]));
      filter.slack = std::min(filter.slack > 0 ? filter.slack : median, 1 / each.rate);
    }
    Passes in_memory;
    Budget reserved;
    const Call call{team, reserved, in_memory, false};
    const Index widest = std::ranges::max(widths_of(layers));
    result.diagonals = climb(distance_rung(query_.ranked, rows_.side(), widest), [&](Arithmetic rung) {
      return LocalGrams(layers, rung, {.distances = query_.kind != Kind::gradient}, call).sums(job, call).diagonals;
    });

    for (Index k = 0; k < std::ssize(job.kernels); ++k) {
      const Kernel& each = job.kernels[k];
      if (each.kind == Kernel::Kind::gaussian) std::ranges::fill(result.diagonals[k], 1 - each.offsets[0]);
      const int steps = log_scale(each, exponents) - log_scale(each, exponents_);
      if (steps != 0) change_entries(result, k, [factor = std::ldexp(1., steps)](double x) { return factor * x; });
    }
    return result;
  }

  [[nodiscard]] static int log_scale(const Kernel& kernel, std::span<const int> exponents) {
    return degree(kernel) *
           (exponents[kernel.layer] + (kernel.kind == Kernel::Kind::product ? exponents[kernel.other] : 0));
  }

  template <class Change>
  static void change_entries(BlockKernels& kernels, Index k, Change change) {
    for (Index a = 0; a < kernels.above[k].rows; ++a) {
      for (double& entry : kernels.above[k][a].subspan(a + 1)) entry = change(entry);
      kernels.diagonals(k, a) = change(kernels.diagonals(k, a));
    }
  }

  void rank(BlockKernels& kernels, Index i, const Values& ranks) const {
    change_entries(kernels, i, [&](double distance) { return ranks[ranked_[i].place(distance)]; });
  }

  // Calls take(batch, kernels) for each of the first blocks, and adds their distances to any histograms.
  template <class Take>
  void visit(Index count, std::uint64_t seed, bool with_kernels, std::vector<Histogram>& distances, Take take) const {
    const Index batches = std::min(count, most_batches);
    const Index kernels = with_kernels ? kernel_count() : 0;
    std::vector<std::vector<Histogram>> by_thread(call_.team.size());
    call_.team.for_each(batches, [&](Index batch) {
      std::vector<Histogram>& mine = by_thread[call_.team.size() > 1 ? thread_number() : 0];
      if (mine.empty()) mine = distances;
      for (Index number = batch * count / batches; number < (batch + 1) * count / batches; ++number) {
        BlockKernels made = block(rows_.rows(number, seed), kernels, !distances.empty(), call_.team.alone());
        for (Index i = 0; i < std::ssize(mine); ++i) {
          const Matrix& squares = made.above[kernels + i];
          for (Index a = 0; a < squares.rows; ++a) mine[i].add(squares[a].subspan(a + 1));
        }
        take(batch, made);
      }
    });
    for (const std::vector<Histogram>& counted : by_thread) {
      for (std::size_t i = 0; i < counted.size(); ++i) distances[i].add(counted[i]);
    }
  }

  [[nodiscard]] std::vector<Histogram> survey(Index count, std::uint64_t seed) const {
    // The factor keeps round numbers, which many pairs may share, away from the edges of bins.
    auto distances = each(typical_, [](double typical) {
      return Histogram((typical > 0 ? typical : 1) * std::numbers::inv_pi, wide_precision, wide_bins);
    });
    visit(count, seed, false, distances, [](Index, BlockKernels&) {});
    return distances;
  }

  [[nodiscard]] bool is_constant(Index i) const {
    const auto constant = [&](const Layer& layer) {
      return column_stats(framed_here(layer, Geometry::euclidean, call_.team), call_.team).trace() == 0;
    };
    return constant(layers_[i]) || (query_.kind == Kind::gradient && constant(layers_[count_ + i]));
  }

  [[nodiscard]] Alignments finish(const BlockEstimates& sums, Index width, std::span<const Median> used,
                                  double& shortfall) const {
    const Index first = width * rates_ * count_;
    const auto place = [&](Pair pair) {
      return (width * blocks_.size() + blocks_.place(pair[0], pair[1])) * (2 * rates_ - 1);
    };
    // A product's derivative in the logarithm of one side's rate, and how far that is from the one in the sums.
    const auto slope = [&](Pair pair, Index side) {
      return rates_ > 1 ? (sums.product(place(pair) + 1 + side) - sums.product(place(pair))) / rate_step : 0;
    };
    const Values moves = each_below(count_, [&](Index i) {
      return rates_ > 1 && medians_[i].value > 0 ? used[i].value / medians_[i].value - 1 : 0;
    });

    Alignments found{blocks_, each(blocks_.list(), [&](Pair b) {
                       return sums.product(place(b)) + moves[b[0]] * slope(b, 0) + moves[b[1]] * slope(b, 1);
                     })};
    // What is known of each kernel's own errors, relative to its squared norm.
    struct Doubts {
      bool constant;
      double rounding, unseen, rate, curvature, lost_ranks;
    };
    const auto doubts = each_below(count_, [&](Index i) {
      constexpr double entry_rounding = 1e-6;
      const double trace = sums.trace(first + i);
      const double change = rates_ > 1 ? (sums.trace(first + count_ + i) - trace) / rate_step : 0;
      found.kernels.push_back(
          {trace + moves[i] * change, 0, 1. * log_scale(kernel(first + i, exponents_), exponents_)});
      const double norm = found.product(i, i);
      const double uncentred = sums.uncentred(place({i, i}));
      const double rate = rates_ > 1 ? medians_[i].uncertainty : 0;
      return Doubts{norm <= sum_rounding * uncentred && is_constant(i),
                    entry_rounding * std::sqrt(uncentred / norm) + sum_rounding * uncentred / norm,
                    sums.unseen(first + i) / norm,
                    rate,
                    square((1 + std::abs(slope({i, i}, 0) / norm)) * (std::abs(moves[i]) + rate)),
                    query_.ranked ? ranked_[i].lost_rank_variance() : 0};
    });

    found.errors = each(blocks_.list(), [&](Pair pair) {
      const auto [i, j] = pair;
      const Doubts& a = doubts[i];
      const Doubts& b = doubts[j];
      if (a.constant || b.constant || (i == j && query_.normalised)) return 0.;
      const Sensitivity score(query_, found, pair);
      const Values cross = sums.deviations(place(pair));
      const Values own[] = {sums.deviations(place({i, i})), sums.deviations(place({j, j}))};
      Deviations all;
      for (std::size_t k = 0; k < cross.size(); ++k)
        all.add(score.to_cross * cross[k] + score.to_first * own[0][k] + score.to_second * own[1][k]);
      const double from_medians =
          a.rate * std::abs(score.to_cross * slope(pair, 0) + 2 * score.to_first * slope({i, i}, 0)) +
          b.rate * std::abs(score.to_cross * slope(pair, 1) + 2 * score.to_second * slope({j, j}, 0));
      const double sampling = std::hypot(all.bound(), from_medians);
      // Unseen pairs may add to one kernel's norm, or to all three products.
      const double shared = std::sqrt(a.unseen * b.unseen) * (query_.normalised ? 1 - std::abs(score.cosine) : 1);
      const double unseen = std::max(shared, std::abs(score.cosine) / 2 * std::max(a.unseen, b.unseen));
      const double rest = a.rounding + b.rounding + a.curvature + b.curvature + a.lost_ranks + b.lost_ranks;
      const auto excess = [&](double error) { return score.of_score(error + rest) / call_.tolerance.allowed; };
      shortfall = std::max({shortfall, square(excess(sampling)), excess(unseen)});
      return score.of_score(std::max(sampling, unseen) + rest);
    });
    for (Index i = 0; i < count_; ++i) {
      if (doubts[i].constant) found.clear(i);
    }
    return found;
  }

  Layers layers_;
  std::span<const Geometry> geometries_;
  const Blocks& blocks_;
  const AlignmentQuery& query_;
  Call call_;
  Index count_, rates_, widths_;
  RowBlocks rows_;
  std::vector<Pair> pairs_;
  std::vector<int> exponents_;  // of each layer's unit
  Values typical_;              // squared distance
  std::vector<Median> medians_;
  std::vector<Histogram> ranked_;
};

}  // namespace

std::optional<std::vector<Alignments>> sampled_alignments(Layers layers, std::span<const Geometry> geometries,
                                                          const Blocks& blocks, const AlignmentQuery& query,
                                                          Call call) {
  constexpr double margin = 1.25, least_growth = 1.5;  // so that a further try is seldom needed
  const Index n = layers[0].rows;
  if (n < fewest_blocks * tile_side || std::ranges::count(geometries, Geometry::precomputed) > 0) return {};
  const std::vector<Index> widths = widths_of(layers);
  const Shape shape{n, widths, blocks, needs_double(layers, call)};
  // The exact ranks may not fit at all, and then any number of rounds is better.
  const bool no_other_way = query.ranked && !call.budget.fits_if_it_must(rank_bytes(n, 2));
  const double exact = no_other_way ? HUGE_VAL : exact_work(query, shape).cycles;
  if (round_work(query, shape, tile_side).cycles > most_to_try * exact) return {};
  const std::vector<Layer> resident = each(layers, [&](const Layer& layer) { return call.passes.resident(layer); });
  if (!all_in_memory(resident)) return {};

  SampledJob job(resident, geometries, blocks, query, call);
  const Work round = round_work(query, shape, job.rows().side());
  if (job.rows().in_a_round() < fewest_blocks) return {};
  call.budget.reserve(job.bytes(), {"pairs_of_samples", n}, blocks.divisible());
  job.estimate_medians();
  for (double rounds = 1, spent = 0;
       (spent += rounds * round.cycles) < most_to_spend * exact && rounds < as_real(job.rows().in_a_round());) {
    const Progress progress(call.budget, rounds * round.terms, "blocks of samples");
    double shortfall = 0;
    std::vector<Alignments> found = job.run(std::llround(rounds), shortfall);
    if (shortfall <= 1) return found;
    rounds = std::ceil(rounds * std::max(least_growth, margin * shortfall));
  }
  return {};
}

}  // namespace layersim
