#include "reductions/kernel_sums.hpp"

#include <atomic>

#include "engine/ruler.hpp"
#include "kernels/exp.hpp"

namespace layersim {
namespace {

constexpr Index lanes = width<double>;
// Of the polynomial for exp, to match each arithmetic's rounding.
constexpr int double_degree = 12, float_degree = 7;
using Kind = Kernel::Kind;

// The part of one row of a tile that lies above the diagonal, widened to whole vectors.
struct Segment {
  Index row;
  Range valid, whole;

  Segment(Index i, Range columns)
      : row(i),
        valid{std::min(std::max(columns.begin, i + 1), columns.end), columns.end},
        whole{valid.begin / lanes * lanes, round_up(columns.end, lanes)} {}

  // In whole vectors, since a load would have to wait for narrower stores.
  void fill_margins(double* line, double value) const {
    const auto fill = [&](Index k, auto outside) {
      const Vec<double> column = iota<double>() + static_cast<double>(whole.begin + k);
      store(line + k, outside(column) ? splat(value) : load<double>(line + k));
    };
    if (whole.begin < valid.begin) fill(0, [&](Vec<double> j) { return j < static_cast<double>(valid.begin); });
    if (whole.end > valid.end)
      fill(whole.size() - lanes, [&](Vec<double> j) { return j >= static_cast<double>(valid.end); });
  }
};

// The sum of two samples' effects on a kernel, along a segment.
class Effects {
 public:
  Effects(const Kernel& kernel, const Segment& segment) {
    if (kernel.effects.empty()) return;
    own_ = kernel.effects[segment.row];
    others_ = &kernel.effects[segment.whole.begin];
  }
  [[nodiscard]] Vec<double> at(Index k) const {
    return others_ == nullptr ? Vec<double>{} : own_ + load<double>(others_ + k);
  }

 private:
  double own_ = 0;
  const double* others_ = nullptr;
};

// What the tasks share.
struct Shared {
  const KernelJob& job;
  Index lines = 0;
  Index slope_lines = 0;  // in int16, one more for each kernel, which shows how far rounding moves it
  std::vector<bool> needs_distances;
  std::vector<std::atomic<Index>> collected;
  std::atomic<Index> repairs = 0;
  Index repair_limit = std::numeric_limits<Index>::max();

  explicit Shared(const KernelJob& the_job) : job(the_job), collected(job.layers.size()) {
    for (const DistanceFilter& filter : job.filters) needs_distances.push_back(filter.high >= 0);
    for (const Kernel& kernel : job.kernels) {
      lines += std::ssize(kernel.offsets);
      if (kernel.kind >= Kind::squared_distance) needs_distances[kernel.layer] = true;
    }
    const bool any_distances = std::ranges::count(needs_distances, true) > 0;
    if (is_integer(job.layers[0]->recipe().arithmetic) && any_distances && job.with_row_sums)
      slope_lines = std::ssize(job.kernels);
    const Index n = job.layers[0]->size();
    constexpr Index entries_a_repair = 100;  // with more repairs, a pass in float64 would be quicker
    if (!precise()) repair_limit = std::ssize(job.layers) * (n * n / entries_a_repair + n);
  }
  [[nodiscard]] Index all_lines() const { return lines + slope_lines; }
  [[nodiscard]] bool precise() const { return job.layers[0]->recipe().arithmetic == Arithmetic::float64; }
  [[nodiscard]] bool hopeless() const { return repairs > repair_limit; }
};

// One run's share of the result. Merged in a fixed order, these give the same bits whichever thread made them.
struct Partial {
  std::vector<double> products;
  Matrix row_sums, column_sums;  // line × sample of the run
  std::vector<DistanceCounts> counts;
};

class RunReducer {
 public:
  RunReducer(Shared& shared, Run run, Partial& partial, const Matrix& diagonals)
      : shared_(shared),
        job_(shared.job),
        run_(run),
        partial_(partial),
        diagonals_(diagonals),
        tiles_(job_.layers.size()),
        distances_(std::ssize(job_.layers) * tile_side),
        lines_(shared.all_lines() * tile_side),
        products_(std::ssize(job_.pairs)) {
    partial.products.resize(job_.pairs.size());
    partial.counts.resize(job_.layers.size());
    if (!job_.with_row_sums) return;
    partial.row_sums = Matrix::zeros(shared.all_lines(), run.rows.size());
    partial.column_sums = Matrix::zeros(shared.all_lines(), run.columns.size());
  }

  void reduce_tile(Range columns, double* scratch, Team team) {
    columns_ = columns;
    std::fill_n(products_.data(), job_.pairs.size(), Vec<double>{});
    for (Index l = 0; l < std::ssize(tiles_); ++l) {
      tiles_[l] = job_.layers[l]->tile(run_.rows, columns, scratch + l * Gram::scratch_size, team);
    }
    for (Index i = run_.rows.begin; i < run_.rows.end; ++i) {
      if (columns.begin <= i) record_diagonal(i);
      const Segment segment(i, columns);
      if (segment.valid.size() > 0) reduce_segment(segment);
    }
    settle();
  }

 private:
  [[nodiscard]] const double* gram(Index layer, Index row, Index column) const {
    return tiles_[layer].row(row - run_.rows.begin) + (column - columns_.begin);
  }
  // A stored tile, or one of a grid's many, has left the near caches, and its rows are too short for the hardware to
  // follow. This is how far ahead of a row to ask for another.
  [[nodiscard]] Index lead(Index layer) const {
    constexpr std::size_t few_layers = 4;  // whose rows are soon done, so that the next would come too late
    constexpr Index far_rows = 3;
    return tiles_[layer].stride * (tiles_.size() > few_layers ? 1 : far_rows);
  }
  [[nodiscard]] double* line(Index i) const { return &lines_[i * tile_side]; }

  void record_diagonal(Index i) const {
    Index first_line = 0;
    for (const Kernel& kernel : job_.kernels) {
      const double factor = kernel.kind == Kind::product ? *gram(kernel.other, i, i) : 1;
      if (kernel.kind <= Kind::product) diagonals_.row(first_line)[i] = *gram(kernel.layer, i, i) * factor;
      first_line += std::ssize(kernel.offsets);
    }
  }

  void reduce_segment(const Segment& segment) {
    for (Index l = 0; l < std::ssize(tiles_); ++l) {
      if (shared_.needs_distances[l]) find_distances(l, segment);
    }
    Index first_line = 0;
    for (Index k = 0; k < std::ssize(job_.kernels); ++k) {
      const Kernel& kernel = job_.kernels[k];
      evaluate(kernel, segment, line(first_line));
      if (k < shared_.slope_lines) find_slopes(kernel, segment, line(first_line), line(shared_.lines + k));
      first_line += std::ssize(kernel.offsets);
    }
    for (Index i = 0; i < shared_.all_lines(); ++i) {
      segment.fill_margins(line(i), 0);
      if (job_.with_row_sums) add_to_sums(i, segment);
    }
    for (Index k = 0; k < std::ssize(job_.pairs); ++k) {
      products_[k] += lane_dots(line(job_.pairs[k][0]), line(job_.pairs[k][1]), segment.whole.size());
    }
  }

  // d² = ‖x‖² + ‖y‖² − 2⟨x, y⟩ loses digits when the samples are much nearer each other than the centre.
  void find_distances(Index layer, const Segment& segment) {
    const Gram& source = *job_.layers[layer];
    const DistanceFilter& filter = job_.filters[layer];
    const double own = source.squares()[segment.row];
    const double* others = source.squares().data() + segment.whole.begin;
    const double own_rounded = source.rounded_squares()[segment.row];
    const double* rounded = source.rounded_squares().data() + segment.whole.begin;
    const double* products = gram(layer, segment.row, segment.whole.begin);
    double* out = &distances_[layer * tile_side];
    const Index count = segment.whole.size();
    const double reliable = filter.reliable;
    const double* next = products + lead(layer);
    // Between rows that are nearly parallel, their rounding to unit length shows in the digits of a float64 score.
    constexpr double nearly_parallel = 1e-10;
    const double floor = shared_.precise() ? nearly_parallel * source.unit_length() * source.unit_length() : 0;
    const double slack = filter.slack - floor;

    Vec<double> deficit = splat(-1.);
    for (Index k = 0; k < count; k += lanes) {
      __builtin_prefetch(next + k, 0, 2);
      const Vec<double> d = larger((own + load<double>(others + k)) - 2 * load<double>(products + k), Vec<double>{});
      store(out + k, d);
      deficit = larger(reliable * (own_rounded + load<double>(rounded + k)) - d, deficit);
    }
    if (greatest(deficit) >= slack) {
      Ruler from(source, segment.row);
      for (Index j = segment.valid.begin, k = j - segment.whole.begin; j < segment.valid.end; ++j, ++k) {
        if (reliable * (own_rounded + rounded[k]) - out[k] < slack) continue;
        out[k] = from.to(j);
        if (out[k] > 0 && out[k] < floor) out[k] = from.exactly_to(j, true);
        ++repairs_;
      }
    }
    segment.fill_margins(out, std::numeric_limits<double>::quiet_NaN());  // fails every comparison of the count
    partial_.counts[layer].take(out, segment.row, segment.whole, filter);
  }

  // The square of the kernel's slope in d², times both samples' squared lengths. A recomputed distance has no error to
  // pass on.
  void find_slopes(const Kernel& kernel, const Segment& segment, const double* values, double* out) const {
    const std::vector<double>& squares = job_.layers[kernel.layer]->rounded_squares();
    const auto fill = [&, own = squares[segment.row], others = &squares[segment.whole.begin],
                       distances = &distances_[kernel.layer * tile_side],
                       filter = job_.filters[kernel.layer]](auto squared_slope) {
      for (Index k = 0; k < segment.whole.size(); k += lanes) {
        const Vec<double> d = load<double>(distances + k);
        const Vec<double> other = load<double>(others + k);
        const auto is_rounded = filter.reliable * (own + other) - d < filter.slack;
        store(out + k, is_rounded ? squared_slope(k, d) * (own * other) : Vec<double>{});
      }
    };
    if (kernel.kind == Kind::gaussian) {
      fill([=, effects = Effects(kernel, segment), offset = kernel.offsets[0], rate = kernel.rate](Index k, auto) {
        const Vec<double> slope = rate * (load<double>(values + k) + offset + effects.at(k));
        return slope * slope;
      });
    } else if (kernel.kind == Kind::distance) {
      fill([](Index, Vec<double> d) { return 0.25 / d; });
    } else {
      fill([](Index, auto) { return splat(1.); });
    }
  }

  template <int Degree>
  [[gnu::flatten]] static void gaussian(const Kernel& kernel, Effects effects, const double* distances, Index count,
                                        double* out) {
    const double rate = kernel.rate;
    const double floor = kernel.floor;
    const std::span<const double> offsets = kernel.offsets;
    constexpr double least_exponent = -1e3;       // gives 0 as any lower one would, and is finite
    constexpr int together = lanes >= 8 ? 4 : 2;  // this may run past the count, but not past the line
    for (Index k = 0; k < count; k += together * lanes) {
      std::array<Vec<double>, together> exponents{};
      unrolled<together>([&](int i) {
        exponents[i] = larger(rate * (floor - load<double>(distances + k + i * lanes)), splat(least_exponent));
      });
      const auto results = exponentials<Degree>(exponents);
      Vec<double> terms[together];
      unrolled<together>([&](int i) {
        store(out + k + i * lanes, results[i].minus(offsets[0], effects.at(k + i * lanes)));
        terms[i] = results[i].minus(0);
      });
      for (Index m = 1; m < std::ssize(offsets); ++m) {
        unrolled<together>([&](int i) {
          terms[i] *= -exponents[i];
          store(out + m * tile_side + k + i * lanes, terms[i] - offsets[m]);
        });
      }
    }
  }

  void evaluate(const Kernel& kernel, const Segment& segment, double* out) const {
    const Index count = segment.whole.size();
    const double* products = gram(kernel.layer, segment.row, segment.whole.begin);
    const double* distances = &distances_[kernel.layer * tile_side];
    const Effects effects(kernel, segment);
    const auto fill = [&, offset = kernel.offsets[0]](auto value) {
      for (Index k = 0; k < count; k += lanes) store(out + k, (value(k) - offset) - effects.at(k));
    };
    switch (kernel.kind) {
      case Kind::linear:
        fill([&, next = products + lead(kernel.layer)](Index k) {
          __builtin_prefetch(next + k, 0, 2);
          return load<double>(products + k);
        });
        break;
      case Kind::product:
        fill([&, others = gram(kernel.other, segment.row, segment.whole.begin)](Index k) {
          __builtin_prefetch(products + lead(kernel.layer) + k, 0, 2);
          __builtin_prefetch(others + lead(kernel.other) + k, 0, 2);
          return load<double>(products + k) * load<double>(others + k);
        });
        break;
      case Kind::squared_distance:
        fill([&](Index k) { return load<double>(distances + k); });
        break;
      case Kind::distance:
        fill([&](Index k) { return square_root(load<double>(distances + k)); });
        break;
      case Kind::gaussian:
        (shared_.precise() ? gaussian<double_degree> : gaussian<float_degree>)(kernel, effects, distances, count, out);
        break;
    }

    if (kernel.out != nullptr) {
      const double* valid = out + (segment.valid.begin - segment.whole.begin);
      const Index i = segment.row;
      const Index n = job_.layers[0]->size();
      const Index row_start = kernel.out_stride > 0 ? i * kernel.out_stride : i * n - (i + 1) * (i + 2) / 2;
      std::copy_n(valid, segment.valid.size(), kernel.out + (row_start + segment.valid.begin));
    }
  }

  void add_to_sums(Index i, const Segment& segment) {
    const double* values = line(i);
    double* columns = partial_.column_sums.row(i) + (segment.whole.begin - run_.columns.begin);
    partial_.row_sums.row(i)[segment.row - run_.rows.begin] += sum(sum_of(segment.whole.size() / lanes, [=](Index k) {
      const Vec<double> value = load<double>(values + k * lanes);
      deposit(columns + k * lanes, value, true);
      return value;
    }));
  }

  // Reports the tile's products, repairs and collected values, and drops the values if there are too many in all.
  void settle() {
    for (Index k = 0; k < std::ssize(job_.pairs); ++k) partial_.products[k] += sum(products_[k]);
    shared_.repairs += std::exchange(repairs_, 0);
    counted_.resize(tiles_.size());
    for (std::size_t l = 0; l < tiles_.size(); ++l) {
      const std::vector<double>& values = partial_.counts[l].values;
      shared_.collected[l] += std::ssize(values) - counted_[l];
      if (shared_.collected[l] > job_.filters[l].capacity) partial_.counts[l].drop_values();
      counted_[l] = std::ssize(values);
    }
  }

  Shared& shared_;
  const KernelJob& job_;
  Run run_;
  Partial& partial_;
  const Matrix& diagonals_;
  Range columns_;
  std::vector<Gram::Tile> tiles_;
  Buffer<double> distances_, lines_;
  Buffer<Vec<double>> products_;  // of the tile, lane by lane
  Index repairs_ = 0;
  std::vector<Index> counted_;
};

void merge(Partial& partial, Run run, const KernelJob& job, KernelSums& result) {
  for (std::size_t k = 0; k < partial.products.size(); ++k) result.products[k] += partial.products[k];
  for (Index line = 0; line < partial.row_sums.rows; ++line) {
    double* sums = result.row_sums.row(line);
    for (Index i = 0; i < run.rows.size(); ++i) sums[run.rows.begin + i] += partial.row_sums.row(line)[i];
    for (Index j = 0; j < run.columns.size(); ++j) sums[run.columns.begin + j] += partial.column_sums.row(line)[j];
  }
  for (std::size_t l = 0; l < partial.counts.size(); ++l)
    result.counts[l].join(partial.counts[l], job.filters[l].capacity);
  partial = {};
}

// As in `KernelSums`, from the row sums of a kernel's slopes.
double noise_of(const Gram& gram, std::span<const double> slopes) {
  double most = 0;
  for (std::size_t i = 0; i < slopes.size(); ++i) {
    if (slopes[i] > 0) most = std::max(most, gram.units()[i] * gram.units()[i] * slopes[i] / gram.rounded_squares()[i]);
  }
  return 2 * std::sqrt(most);
}

}  // namespace

std::optional<KernelSums> kernel_sums(const KernelJob& job, Team team) {
  Shared shared(job);
  const Index n = job.layers[0]->size();
  KernelSums result{std::vector<double>(job.pairs.size()), Matrix::zeros(shared.all_lines(), n),
                    Matrix::zeros(shared.lines, n), std::vector<DistanceCounts>(job.layers.size())};
  const Team reducers = team.sized_for(static_cast<double>(n * n * (shared.lines + std::ssize(job.layers))));
  const PerThread<double> scratch(reducers, std::ssize(job.layers) * Gram::scratch_size);

  for_each_round(job.layers, job.tiling, team, [&](std::span<const Run> runs) {
    std::vector<Partial> partials(runs.size());
    reducers.for_each(std::ssize(runs), [&](Index task) {
      RunReducer reducer(shared, runs[task], partials[task], result.diagonals);
      for_each_piece(runs[task].columns, tile_side, [&](Range columns) {
        if (shared.hopeless()) return;
        reducer.reduce_tile(columns, scratch.mine(), team);
      });
    });
    for (std::size_t i = 0; i < runs.size(); ++i) merge(partials[i], runs[i], job, result);
    return !shared.hopeless();
  });

  if (shared.hopeless()) return std::nullopt;
  for (std::size_t l = 0; l < job.layers.size(); ++l) {
    const DistanceFilter& filter = job.filters[l];
    const Index most = shared.repair_limit / std::ssize(job.layers);
    if (filter.settled_rank >= 0 && !result.counts[l].settle(*job.layers[l], filter, most, team)) return std::nullopt;
  }
  for (Index k = 0; k < shared.slope_lines; ++k)
    result.noise.push_back(noise_of(*job.layers[job.kernels[k].layer], result.row_sums[shared.lines + k]));
  result.row_sums.rows = shared.lines;
  return result;
}

}  // namespace layersim
