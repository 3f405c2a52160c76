// The RBF kernel exp(−rate · d²), whose rate depends on the median distance.
//
// When products are dear, one pass serves for both. It finds the median while it sums the kernel, and the first terms
// of its series in the rate, at an estimate of the rate. The series then moves the sums to the true rate.
#include <numbers>

#include "plan/guards.hpp"
#include "plan/ladder.hpp"
#include "summaries/alignments.hpp"
#include "summaries/median.hpp"

namespace layersim {
namespace {

constexpr Index most_terms = 6;

// Kernels are numbered by bandwidth and, within that, by layer.
class GaussianJob {
 public:
  GaussianJob(Grams& grams, const Comparison& comparison, const Bandwidths& bandwidths, bool debiased, Call call)
      : grams_(grams),
        comparison_(comparison),
        bandwidths_(bandwidths),
        debiased_(debiased),
        call_(call),
        count_(grams.size()),
        medians_(MedianSearch::start(grams, call)) {
    for (Index first = 0; first < count_ * std::ssize(bandwidths.values); first += count_) {
      for (const auto [i, j] : comparison.blocks.list()) pairs_.push_back({first + i, first + j});
    }
  }

  std::vector<Alignments> run() {
    if (bandwidths_.relative) {
      for (Index i = 0; i < count_ && is_integer(grams_.arithmetic); ++i)
        insist(grams_.arithmetic, medians_[i].settle_in_int16(grams_.units(i), grams_.rounded_squares(i)));
      if (const Index terms = terms_needed(); terms > 0) {
        if (auto found = in_one_pass(terms)) return std::move(*found);
      }
      MedianSearch::finish(medians_, grams_, call_);
    }
    const Values exact = rates();
    while (true) {
      const KernelJob job{.filters = filters(exact, false), .kernels = kernels(exact, 1), .pairs = pairs_};
      const CentredPass pass = centred_pass(grams_, job, std::ssize(exact), debiased_, comparison_.tolerance(), call_);
      if (!floors_held(job.kernels, pass.counts)) continue;
      check_arithmetic(job.kernels, pass.lines, 1);
      return split(job.kernels, exact, [&](Index first) { return pass.alignments(comparison_.blocks, count_, first); });
    }
  }

 private:
  // From the medians as far as they are known.
  [[nodiscard]] Values rates() const {
    for (Index i = 0; i < count_ && bandwidths_.relative; ++i)
      require_scale(comparison_.layers[i], medians_[i].estimate, grams_.squares(i));
    return each_below(count_ * std::ssize(bandwidths_.values), [&](Index k) {
      const Index i = k % count_;
      return gaussian_rate(bandwidths_.values[k / count_], bandwidths_.relative, medians_[i].estimate,
                           grams_.exponents[i]);
    });
  }

  // Whether this many terms of the series reach a rate that differs by this share.
  [[nodiscard]] bool converges(double change, Index terms) const {
    constexpr double telling_exponent = 8;  // entries that matter have rate · (d² − floor) under about this
    constexpr double share_of_tolerance = 0.1;
    double remainder = 1;
    for (Index m = 1; m <= terms; ++m) remainder *= telling_exponent * std::abs(change) / as_real(m);
    return remainder <= share_of_tolerance * comparison_.tolerance();
  }

  // How many terms the brackets call for, or 0 if a separate pass for the medians is cheaper.
  [[nodiscard]] Index terms_needed() const {
    constexpr double likely_share = 0.2;                       // of a bracket, by which the estimate is off
    constexpr double line_cycles = 0.4, product_cycles = 0.1;  // for each pair of samples
    double spread = 0;
    for (const MedianSearch& median : medians_) {
      if (median.value || median.filter.low == 0 || median.filter.thinning > 1) return 0;
      spread = std::max(spread, median.filter.high / median.filter.low - 1);
    }
    Index terms = 2;
    while (terms <= most_terms && !converges(likely_share * spread, terms)) ++terms;
    const double cycles = as_real(bandwidths_.values.size(), terms - 1) *
                          (line_cycles * as_real(count_) + product_cycles * as_real(terms, comparison_.blocks.size()));
    return terms <= most_terms && cycles < grams_.cycles_a_pass + as_real(count_) ? terms : 0;
  }

  std::optional<std::vector<Alignments>> in_one_pass(Index terms) {
    constexpr double clear_of_rounding = 1e3;
    const Values guesses = rates();
    KernelJob job{.filters = filters(guesses, true), .kernels = kernels(guesses, terms)};
    const auto for_each_order = [terms](auto visit) {
      for (Index m = 0; m < terms; ++m) {
        for (Index k = 0; m + k < terms; ++k) visit(m, k);
      }
    };
    for (const Pair pair : pairs_) {
      for_each_order([&](Index m, Index k) {
        if (pair[0] != pair[1] || m <= k) job.pairs.push_back({pair[0] * terms + m, pair[1] * terms + k});
      });
    }
    KernelSums sums = grams_.sums(job, call_);
    std::vector<DistanceCounts> counts = std::move(sums.counts);
    const Centred lines(std::move(sums), job.kernels, job.pairs, debiased_);
    for (Index i = 0; i < count_; ++i) medians_[i].learn(counts[i], job.filters[i]);
    const auto known = [](const MedianSearch& median) { return median.value.value_or(0) > 0; };
    if (!floors_held(job.kernels, counts) || !std::ranges::all_of(medians_, known)) return {};

    const Values exact = rates();
    Matrix series(std::ssize(exact), terms);
    for (Index a = 0; a < series.rows; ++a) {
      const double change = exact[a] / guesses[a] - 1;
      const Index line = a * terms;
      if (!converges(change, terms) || lines.cancels(line, comparison_.tolerance()) ||
          lines.product(line, line) <= clear_of_rounding * lines.rounding(line)) {
        return {};
      }
      for (Index m = 0; m < terms; ++m) series(a, m) = m == 0 ? 1 : series(a, m - 1) * -change / as_real(m);
    }
    check_arithmetic(job.kernels, lines, terms);

    return split(job.kernels, exact, [&](Index first) {
      Alignments found{comparison_.blocks, Values(comparison_.blocks.size()),
                       std::vector<Alignments::OfKernel>(count_)};
      for (Index b = 0; b < found.blocks.size(); ++b) {
        const Index i = first + found.blocks[b][0];
        const Index j = first + found.blocks[b][1];
        for_each_order([&](Index m, Index k) {
          found.products[b] += series(i, m) * series(j, k) * lines.product(i * terms + m, j * terms + k);
        });
      }
      for (Index i = 0; i < count_; ++i) {
        found.kernels[i].noise = lines.noise(first + i);
        for (Index m = 0; m < terms; ++m)
          found.kernels[i].trace += series(first + i, m) * lines.trace((first + i) * terms + m);
      }
      return found;
    });
  }

  // Each line's offset is about its mean.
  [[nodiscard]] std::vector<Kernel> kernels(const Values& all_rates, Index terms) const {
    constexpr double most_exponent = 1e3;
    return each_below(std::ssize(all_rates), [&](Index k) {
      const MedianSearch& sample = medians_[k % count_];
      // Without its diagonal a kernel may be scaled, and must be: at small widths it would underflow.
      Kernel kernel{.kind = Kernel::Kind::gaussian,
                    .layer = k % count_,
                    .rate = all_rates[k],
                    .floor = debiased_ ? sample.least : 0,
                    .offsets = Values(terms)};
      for (const double distance : sample.typical) {
        const double z = std::clamp(kernel.rate * (distance - kernel.floor), 0., most_exponent);
        double term = std::exp(-z);
        for (double& offset : kernel.offsets) offset += std::exchange(term, term * z);
      }
      for (double& offset : kernel.offsets) offset /= std::max(1., as_real(sample.typical.size()));
      // So that subtracting it from 1 is exact.
      kernel.offsets[0] = sample.typical.empty() ? 1 : (kernel.offsets[0] + 1) - 1;
      return kernel;
    });
  }

  [[nodiscard]] std::vector<DistanceFilter> filters(const Values& all_rates, bool for_medians) const {
    // U-centring can leave far less of a kernel than its entries, whose errors must then be smaller too.
    constexpr double reliable_if_debiased = 0x1p-8;
    return each_below(count_, [&](Index i) {
      DistanceFilter filter = for_medians ? medians_[i].filter : DistanceFilter{.slack = HUGE_VAL};
      filter.slack = std::min(filter.slack, medians_[i].estimate);
      for (Index k = i; k < std::ssize(all_rates); k += count_) filter.slack = std::min(filter.slack, 1 / all_rates[k]);
      filter.reliable = std::max(reliable_share(grams_.arithmetic), debiased_ ? reliable_if_debiased : 0);
      return filter;
    });
  }

  // Whether each floor, from the sample, was near enough to the least distance. Records the true ones.
  bool floors_held(std::span<const Kernel> all, std::span<const DistanceCounts> counts) {
    constexpr double most_exponent = 4;
    for (Index i = 0; i < count_; ++i) medians_[i].least = counts[i].least;
    return !debiased_ || std::ranges::all_of(all, [&](const Kernel& kernel) {
      return std::abs(kernel.rate * (kernel.floor - counts[kernel.layer].least)) < most_exponent;
    });
  }

  void check_arithmetic(std::span<const Kernel> all, const Centred& lines, Index terms) const {
    for (Index k = 0; k < std::ssize(all) && grams_.arithmetic != Arithmetic::float64; ++k) {
      const Kernel& kernel = all[k];
      const GaussianScale scale{kernel.rate, kernel.floor, medians_[kernel.layer].least,
                                std::ranges::max(grams_.rounded_squares(kernel.layer))};
      insist(grams_.arithmetic, survives_exponent(scale, lines.product(k * terms, k * terms), comparison_.tolerance()));
    }
  }

  // alignments_from(first) gives those of the kernels from `first` on.
  template <class AlignmentsFrom>
  [[nodiscard]] std::vector<Alignments> split(std::span<const Kernel> all, const Values& exact,
                                              AlignmentsFrom alignments_from) const {
    return each_below(std::ssize(bandwidths_.values), [&](Index width) {
      const Index first = width * count_;
      Alignments found = alignments_from(first);
      for (Index i = 0; i < count_; ++i)
        found.kernels[i].log_scale = -exact[first + i] * all[first + i].floor * std::numbers::log2e;
      return found;
    });
  }

  Grams& grams_;
  const Comparison& comparison_;
  const Bandwidths& bandwidths_;
  bool debiased_;
  Call call_;
  Index count_;
  std::vector<MedianSearch> medians_;
  std::vector<Pair> pairs_;
};

}  // namespace

double gaussian_rate(double bandwidth, bool relative, double median, int exponent) {
  constexpr double extreme_log_sigma = 400, extreme_rate = 1e280;
  if (median == 0) median = 1;  // the layer is constant, and any rate will do
  const double log_sigma = std::log2(bandwidth) + (relative ? std::log2(median) / 2 : -exponent);
  if (std::abs(log_sigma) > extreme_log_sigma) return log_sigma < 0 ? extreme_rate : 1 / extreme_rate;
  return 0.5 / (relative ? square(bandwidth) * median : square(std::ldexp(bandwidth, -exponent)));
}

void require_scale(const Layer& layer, double median, std::span<const double> row_squares) {
  if (median == 0 && std::ranges::max(row_squares) > 0) throw Undefined(layer.number, "zero_median");
}

std::vector<Alignments> gaussian_alignments(const Comparison& comparison, const AlignmentQuery& query, Call call) {
  const Index widest = std::ranges::max(widths_of(comparison.layers));
  std::vector<Layer> layers = each(comparison.layers, [&](const Layer& x) { return call.passes.resident(x); });
  if (shuffling_pays(comparison.n, all_in_memory(layers) ? widest : 0)) {
    const std::vector<Index> order = fixed_shuffle(comparison.n);
    for (Layer& layer : layers) layer = layer.take(order);
  }
  layers = framed(layers, Geometry::euclidean, call);
  return on_distance_rungs(layers, comparison, query, call, [&](Layers rows, Arithmetic rung) {
    const GramOptions options{.distances = true, .revisited = true, .divisible = comparison.blocks.divisible()};
    const auto grams = call.passes.grams(rows, rung, options, call);
    return GaussianJob(*grams, comparison, query.bandwidths, query.debiased, call).run();
  });
}

}  // namespace layersim
