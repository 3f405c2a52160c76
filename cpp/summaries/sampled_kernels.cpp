// Kernels other than the linear one, to within a tolerance, from rounds of blocks: see row_blocks.hpp.
#include <numbers>

#include "plan/routes.hpp"
#include "summaries/estimates.hpp"
#include "summaries/forecast.hpp"
#include "summaries/histogram.hpp"
#include "summaries/row_blocks.hpp"

#include "engine/largest.hpp"

namespace layersim {
namespace {

using Kind = AlignmentQuery::Kind;

constexpr Index fewest_blocks = 24;  // whose halves can show a variance
constexpr Index most_batches = 256, most_held = 319;

// Ranks and a first median need every distance to a few digits, and the final median a narrow range of them to five.
constexpr int wide_precision = 10, fine_precision = 16;
constexpr Index wide_bins = Index{1} << 16, fine_bins = Index{1} << 14;

// A layer's median squared distance, and the logarithm of the factor by which it may be off.
struct Median {
  double value, uncertainty;

  Median(const Histogram& distances, Index n) {
    const double share = 0.5 - 0.5 / as_real(n - 1);  // the median of all n² counts the diagonal
    const double margin = Deviations().quantile() * 0.5 / std::sqrt(as_real(distances.count()));
    value = std::midpoint(distances.at(share).least, distances.at(share).most);
    uncertainty =
        std::log(std::max(distances.at(share + margin).most / value, value / distances.at(share - margin).least));
  }
};

// The rows whose pairs weigh too much to be left to chance. A bounded kernel has none.
std::vector<Index> outlying_rows(Layers layers, std::span<const Geometry> geometries, const AlignmentQuery& query,
                                 Team team) {
  if (query.kind == Kind::rbf || query.ranked ||
      std::ranges::count(geometries, Geometry::correlation) == std::ssize(layers))
    return {};
  const Index n = layers[0].rows;
  const bool with_gradients = query.kind == Kind::gradient;
  const Index count = std::ssize(layers) / (with_gradients ? 2 : 1);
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

// What may be wrong with one kernel, beside the sampling of its sums. Each is relative to its squared norm.
struct Doubts {
  bool is_constant = false;
  double lasting = 0;    // from rounding and from the bins of ranks, which no further round mends
  double curvature = 0;  // from moving the rate along a straight line
  double unseen = 0;
};

// The alignments of one bandwidth, from the sums of some rounds.
class Reading {
 public:
  // The sums are of `pairs_of` these blocks. `medians` are those that the rounds showed, if the rates depend on them.
  Reading(const BlockEstimates& sums, const KernelMaker& maker, const Blocks& blocks, Index bandwidth,
          std::span<const Median> medians)
      : sums_(sums),
        maker_(maker),
        blocks_(blocks),
        bandwidth_(bandwidth),
        moves_(maker.layers),
        rate_doubts_(maker.layers) {
    for (Index i = 0; i < std::ssize(medians); ++i) {
      if (medians[i].value > 0) moves_[i] = maker.medians[i] / medians[i].value - 1;
      rate_doubts_[i] = medians[i].uncertainty;
    }
  }

  // For each bandwidth and block: the two kernels and then, if there are two rates, either at the higher one.
  static std::vector<Pair> pairs_of(const KernelMaker& maker, const Blocks& blocks) {
    std::vector<Pair> pairs;
    for (Index b = 0; b < maker.bandwidths; ++b) {
      for (const auto [i, j] : blocks.list()) {
        const Pair plain{maker.number(b, 0, i), maker.number(b, 0, j)};
        pairs.push_back(plain);
        if (maker.rates > 1)
          pairs.insert(pairs.end(), {{maker.number(b, 1, i), plain[1]}, {plain[0], maker.number(b, 1, j)}});
      }
    }
    return pairs;
  }

  [[nodiscard]] Alignments alignments() const {
    const auto product = [&](Pair b) {
      return sums_.product(place(b)) + moves_[b[0]] * slope(b, 0) + moves_[b[1]] * slope(b, 1);
    };
    return {blocks_, each(blocks_.list(), product), each_below(maker_.layers, [&](Index i) {
              const double trace = sums_.trace(kernel(i));
              const double higher = sums_.trace(maker_.number(bandwidth_, maker_.rates - 1, i));
              return Alignments::OfKernel{trace + moves_[i] * (higher - trace) / rate_step, 0,
                                          as_real(maker_.log_scale(kernel(i)))};
            })};
  }

  [[nodiscard]] bool vanishes(Index i, double norm) const {
    return norm <= sum_rounding * sums_.uncentred(place({i, i}));
  }

  [[nodiscard]] Doubts doubts(Index i, double norm) const {
    constexpr double entry_rounding = 1e-6;
    const double cancellation = sums_.uncentred(place({i, i})) / norm;
    return {.lasting = entry_rounding * std::sqrt(cancellation) + sum_rounding * cancellation,
            .curvature = square((1 + std::abs(slope({i, i}, 0) / norm)) * (std::abs(moves_[i]) + rate_doubts_[i])),
            .unseen = sums_.unseen(kernel(i)) / norm};
  }

  // From the pairs of samples that the blocks left out, in the sums and in the medians.
  [[nodiscard]] double sampling_error(Pair block, const Sensitivity& score) const {
    const auto [i, j] = block;
    const Values cross = sums_.deviations(place(block));
    const Values own[] = {sums_.deviations(place({i, i})), sums_.deviations(place({j, j}))};
    Deviations all;
    for (std::size_t k = 0; k < cross.size(); ++k)
      all.add(score.to_cross * cross[k] + score.to_first * own[0][k] + score.to_second * own[1][k]);
    const double from_medians =
        rate_doubts_[i] * std::abs(score.to_cross * slope(block, 0) + 2 * score.to_first * slope({i, i}, 0)) +
        rate_doubts_[j] * std::abs(score.to_cross * slope(block, 1) + 2 * score.to_second * slope({j, j}, 0));
    return std::hypot(all.bound(), from_medians);
  }

 private:
  [[nodiscard]] Index kernel(Index layer) const { return maker_.number(bandwidth_, 0, layer); }
  [[nodiscard]] Index place(Pair block) const {
    return (bandwidth_ * blocks_.size() + blocks_.place(block[0], block[1])) * (2 * maker_.rates - 1);
  }
  // A product's derivative in the logarithm of one side's rate.
  [[nodiscard]] double slope(Pair block, Index side) const {
    return maker_.rates > 1 ? (sums_.product(place(block) + 1 + side) - sums_.product(place(block))) / rate_step : 0;
  }

  const BlockEstimates& sums_;
  const KernelMaker& maker_;
  const Blocks& blocks_;
  Index bandwidth_;
  Values moves_, rate_doubts_;  // of each layer's rate, as shares of it
};

class SampledJob {
 public:
  SampledJob(Layers layers, std::span<const Geometry> geometries, std::span<const Pair> pairs,
             const AlignmentQuery& query, Call call)
      : layers_(layers),
        asked_({pairs.begin(), pairs.end()}),
        blocks_(Blocks::with_own(pairs)),
        query_(query),
        call_(call),
        rows_(layers[0].rows, outlying_rows(layers, geometries, query, call.team)),
        maker_(layers, geometries, query, rows_.rows(0, call.tolerance.seed), call.team),
        kernel_pairs_(Reading::pairs_of(maker_, blocks_)) {}

  [[nodiscard]] const RowBlocks& rows() const { return rows_; }
  // How many times as many rounds the worst score of the last run needs.
  [[nodiscard]] double shortfall() const { return shortfall_; }
  [[nodiscard]] double bytes() const {
    const double kernels = double_bytes * as_real(rows_.side(), rows_.side(), maker_.size() + 2 * maker_.layers);
    const bool has_histograms = query_.kind == Kind::rbf || query_.ranked;
    const double histograms = has_histograms ? as_real(sizeof(Histogram::Bin), wide_bins, maker_.layers) : 0;
    return (kernels + histograms) * call_.team.size() + histograms;
  }

  void estimate_medians() {
    constexpr Index pilot_share = 8, fewest = 4, most = 64;
    if (query_.kind != Kind::rbf) return;
    const auto distances = survey(std::clamp(rows_.in_a_round() / pilot_share, fewest, most), call_.tolerance.seed);
    maker_.medians = each(distances, [&](const Histogram& each) { return Median(each, rows_.n()).value; });
  }

  std::vector<Alignments> run(Index rounds) {
    const std::uint64_t seed = branch(call_.tolerance.seed, rounds);
    const Index count = rounds * rows_.in_a_round();
    const std::vector<Histogram> ranked = query_.ranked ? survey(count, seed) : std::vector<Histogram>();
    const auto ranks = each(ranked, [](const Histogram& each) { return each.centred_ranks(); });
    auto distances = each_below(maker_.rates > 1 ? maker_.layers : 0,
                                [&](Index i) { return Histogram(maker_.medians[i], fine_precision, fine_bins); });

    auto batches = each_below(std::min(count, most_batches),
                              [&](Index) { return BlockTotals(rows_, centring(), maker_.size(), kernel_pairs_); });
    visit(count, seed, maker_.size(), distances, [&](Index batch, BlockKernels& kernels) {
      for (Index i = 0; i < std::ssize(ranks); ++i)
        kernels.change_entries(i, [&](double distance) { return ranks[i][ranked[i].place(distance)]; });
      batches[batch].add(kernels);
    });

    const BlockEstimates sums(std::move(batches), rows_, rounds);
    const auto medians = each(distances, [&](const Histogram& each) { return Median(each, rows_.n()); });
    shortfall_ = 0;
    std::vector<Alignments> found = each_below(maker_.bandwidths, [&](Index bandwidth) {
      return judged(Reading(sums, maker_, blocks_, bandwidth, medians), ranked);
    });
    for (std::size_t i = 0; i < medians.size(); ++i) maker_.medians[i] = medians[i].value;
    return found;
  }

 private:
  [[nodiscard]] KernelCentring centring() const {
    if (query_.kind == Kind::dissimilarity) return KernelCentring::mean;
    return query_.debiased ? KernelCentring::debiased : KernelCentring::biased;
  }

  // Calls take(batch, kernels) with so many kernels of each of the first blocks, and adds their distances to any
  // histograms, which must be empty.
  template <class Take>
  void visit(Index count, std::uint64_t seed, Index kernels, std::vector<Histogram>& distances, Take take) const {
    const Index batches = std::min(count, most_batches);
    std::vector<std::vector<Histogram>> by_thread(call_.team.size(), distances);
    call_.team.for_each(batches, [&](Index batch) {
      std::vector<Histogram>& mine = by_thread[call_.team.size() > 1 ? thread_number() : 0];
      for (Index number = batch * count / batches; number < (batch + 1) * count / batches; ++number) {
        BlockKernels made = maker_.make(rows_.rows(number, seed), kernels, !mine.empty(), call_.team.alone());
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
    auto distances = each(maker_.mean_distances, [](double mean) {
      return Histogram((mean > 0 ? mean : 1) * std::numbers::inv_pi, wide_precision, wide_bins);
    });
    visit(count, seed, 0, distances, [](Index, BlockKernels&) {});
    return distances;
  }

  [[nodiscard]] bool is_constant(Index i) const {
    const auto constant = [&](const Layer& layer) {
      return column_stats(framed_here(layer, Geometry::euclidean, call_.team), call_.team).trace() == 0;
    };
    return constant(layers_[i]) || (query_.kind == Kind::gradient && constant(layers_[maker_.layers + i]));
  }

  // With their errors.
  Alignments judged(const Reading& reading, std::span<const Histogram> ranked) {
    Alignments found = reading.alignments();
    const auto doubts = each_below(maker_.layers, [&](Index i) {
      Doubts own = reading.doubts(i, found.product(i, i));
      own.is_constant = reading.vanishes(i, found.product(i, i)) && is_constant(i);
      if (query_.ranked) own.lasting += ranked[i].lost_rank_variance();
      return own;
    });
    found.errors = each(blocks_.list(), [&](Pair block) {
      const Doubts& a = doubts[block[0]];
      const Doubts& b = doubts[block[1]];
      const bool is_one = block[0] == block[1] && query_.normalised && found.product(block[0], block[0]) > 0;
      if (a.is_constant || b.is_constant || is_one || !asked_.has(block[0], block[1])) return 0.;
      const Sensitivity score(query_, found, block);
      const double sampling = reading.sampling_error(block, score);
      // Unseen pairs may add to all three products, or to one kernel's norm.
      const double unseen =
          std::max(std::sqrt(a.unseen * b.unseen) * (query_.normalised ? 1 - std::abs(score.cosine) : 1),
                   query_.normalised ? std::abs(score.cosine) / 2 * std::max(a.unseen, b.unseen) : 0);
      const double rest = a.lasting + b.lasting + a.curvature + b.curvature;
      const auto excess = [&](double error) { return score.of_score(error) / call_.tolerance.allowed; };
      shortfall_ = std::max({shortfall_, square(excess(sampling + rest)), excess(unseen + rest),
                             excess(a.lasting + b.lasting) < 1 ? 0 : HUGE_VAL});
      return score.of_score(std::max(sampling, unseen) + rest);
    });
    for (Index i = 0; i < maker_.layers; ++i) {
      if (doubts[i].is_constant) found.clear(i);
    }
    return found;
  }

  Layers layers_;
  Blocks asked_, blocks_;
  const AlignmentQuery& query_;
  Call call_;
  RowBlocks rows_;
  KernelMaker maker_;
  std::vector<Pair> kernel_pairs_;
  double shortfall_ = 0;
};

}  // namespace

std::optional<std::vector<Alignments>> sampled_alignments(Layers layers, std::span<const Geometry> geometries,
                                                          std::span<const Pair> pairs, const AlignmentQuery& query,
                                                          Call call) {
  constexpr double margin = 1.25, least_growth = 1.5;  // so that a further try is seldom needed
  const Index n = layers[0].rows;
  if (n < fewest_blocks * tile_side || std::ranges::count(geometries, Geometry::precomputed) > 0) return {};
  const std::vector<Index> widths = widths_of(layers);
  const Blocks blocks = Blocks::with_own(pairs);
  const Shape shape{n, widths, blocks, needs_double(layers, call)};
  // The exact ranks may not fit at all, and then any number of rounds is better.
  const bool no_other_way = query.ranked && !call.budget.fits_if_it_must(rank_bytes(n, 2));
  const double exact = no_other_way ? HUGE_VAL : exact_work(query, shape).cycles;
  if (round_work(query, shape, tile_side).cycles > most_to_try * exact) return {};
  const std::vector<Layer> resident = each(layers, [&](const Layer& layer) { return call.passes.resident(layer); });
  if (!all_in_memory(resident)) return {};

  SampledJob job(resident, geometries, pairs, query, call);
  const Work round = round_work(query, shape, job.rows().side());
  const double most_rounds = as_real(job.rows().in_a_round());  // which see as many pairs as there are
  if (job.rows().in_a_round() < fewest_blocks) return {};
  call.budget.reserve(job.bytes(), {"pairs_of_samples", n}, blocks.divisible());
  job.estimate_medians();
  for (double rounds = 1, spent = round.cycles; spent < most_to_spend * exact && rounds < most_rounds;) {
    const Progress progress(call.budget, rounds * round.terms, "blocks of samples");
    std::vector<Alignments> found = job.run(std::llround(rounds));
    if (job.shortfall() <= 1) return found;
    rounds = std::ceil(rounds * std::max(least_growth, margin * job.shortfall()));
    spent += rounds * round.cycles;
  }
  return {};
}

}  // namespace layersim
