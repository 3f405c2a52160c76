// Fills a panel: reads a patch, tallies it, and gives it the form that the kernel takes.
#include "engine/panel.hpp"
#include "kernels/mix.hpp"
#include "kernels/quantise.hpp"
#include "kernels/reflect.hpp"

namespace layersim {
namespace {

static_assert(block_depth == Index{Int16::run} * Int16::terms && block_depth == Index{Int8::run} * Int8::terms);
static_assert(chunk_lanes % wide_group == 0);
static_assert(Folded<Float32>::run <= Mirror::most_steps);

constexpr Index figure_count = 4;  // of each lane in each block

// A patch of floats on its way to integers. Strips are one vector longer than a block, to spread them over the cache.
Target<float> staging() {
  constexpr Index strip = (block_depth + 1) * width<float>;
  thread_local const Buffer<float> values(chunk_lanes / width<float> * strip);
  return {values.data(), strip, width<float>};
}

}  // namespace

Panel::Panel(Operand operand, Recipe recipe, Index capacity)
    : operand_(operand),
      recipe_(recipe),
      lanes_(padded(operand.lanes.size())),
      chunks_(divide_up(lanes_, chunk_lanes)),
      blocks_(divide_up(capacity, block_depth)),
      lane_figures_(blocks_ * figure_count * lanes_) {
  with_format(recipe, [&]<class Format>(Format) {
    // An odd number of vectors, so that neighbouring strips fall in different cache sets.
    strip_bytes_ = (divide_up(capacity, Format::terms) | 1) * isa::vector_bytes;
    runs_ = divide_up(capacity, Format::run * Format::terms);
    const Index strips = lanes_ / width<typename Format::Word>;
    words_ = Buffer<char>(strips * strip_bytes_);
    if (Format::scaled) units_ = Buffer<char>(strips * runs_ * isa::vector_bytes);
    if (has_excess<Format>) excesses_ = Buffer<char>(strips * runs_ * isa::vector_bytes);
  });
  if (operand.axis == Lanes::features) row_squares_ = Buffer<double>(chunks_ * blocks_ * block_depth);
}

void Panel::pack(Index patch) {
  // Consecutive patches continue along the rows of the layer.
  const Index blocks = depth_.pieces(block_depth);
  const bool across = operand_.axis == Lanes::features;
  const Range lanes = Range{0, operand_.lanes.size()}.piece(across ? patch % chunks_ : patch / blocks, chunk_lanes);
  const Index block = across ? patch / chunks_ : patch % blocks;
  with_format(recipe_, [&]<class Format>(Format) { pack_as<Format>(lanes, block); });
}

template <class Format>
void Panel::pack_as(Range lanes, Index block) {
  using Word = typename Format::Word;
  using Real = typename Format::Real;
  constexpr Index n = width<Word>;
  const Range depth = depth_.piece(block, block_depth);
  const Index steps = divide_up(depth.size(), Format::terms);
  const Index strips = padded(lanes.size()) / n;

  Target<Real> patch{};
  if constexpr (Format::terms > 1) {
    patch = staging();
  } else {
    const Strips<Format> first = place<Format>(lanes.begin, block * block_depth);
    patch = {first.words, first.word_stride, n};
  }
  read(*operand_.source, operand_.axis, lanes.moved(operand_.lanes.begin), depth, patch);
  for (Index s = 0; s < strips; ++s) {
    Real* strip = patch.data + s * patch.strip;
    std::fill(strip + (s * n < lanes.size() ? depth.size() : 0) * n, strip + steps * Format::terms * n, Real{0});
  }
  measure(patch, lanes, block, depth.size());

  if constexpr (std::is_same_v<Word, float>) {
    for_each_piece({0, recipe_.reflected ? steps : 0}, Format::run, [&](Range run) {
      const Mirror mirror(depth.begin + run.begin, run.size());
      for (Index s = 0; s * n < lanes.size(); ++s) mirror.reflect(patch.data + s * patch.strip + run.begin * n);
    });
  }
  if constexpr (Format::scaled) {
    for_each_group(strips * n, [&](Index first, auto group) {
      if constexpr (Format::terms == 2) {
        float* values = patch.data + first / n * patch.strip;
        for (Index k = 0; k < depth.size() && recipe_.mixed; ++k) mix<group, false>(values + k * n, patch.strip);
      }
      for (Index s = first / n; s < (first + group) / n; ++s) {
        scale_strip<Format>(patch.data + s * patch.strip, lanes.begin + s * n, block, steps);
      }
    });
  }
}

// Gives each run of one strip of a patch its units, and its excesses if it has any.
template <class Format>
void Panel::scale_strip(typename Format::Real* values, Index lane, Index block, Index steps) {
  for_each_piece({0, steps}, Format::run, [&](Range run) {
    const Strips<Format> to = place<Format>(lane, block * block_depth / Format::terms + run.begin);
    if constexpr (Format::terms > 1) {
      const std::uint64_t seed =
          scramble(recipe_.seed + depth_.begin + block * block_depth) + operand_.lanes.begin + lane;
      const Rounding rounding =
          quantise<Format::terms>(values, run.size(), Format::folded, recipe_.screens, seed, to.words);
      store(to.units, rounding.unit);
      deposit(&lane_figures_[((block + 1) * figure_count - 1) * lanes_ + lane], rounding.slack, false);
    } else {
      store(to.units, equalise(to.words, run.size()));
    }
    if constexpr (Format::folded) store(to.excesses, excess(to.words, run.size()));
    if constexpr (std::is_same_v<Format, Int8>) store(to.excesses, byte_excess(to.words, run.size()));
  });
}

template <class Real>
void Panel::measure(Target<Real> patch, Range lanes, Index block, Index depth) {
  constexpr Index n = width<Real>;
  constexpr int ways = 4;  // hides the latency of the additions, and shortens their chains of rounding
  const bool by_rows = operand_.axis == Lanes::features;
  Vec<Real> rows[block_depth];
  if (by_rows) std::fill_n(rows, round_up(depth, n), Vec<Real>{});

  for (Index lane = 0; lane < padded(lanes.size()); lane += n) {
    const Real* strip = patch.data + lane / n * patch.strip;
    Vec<Real> sums[ways] = {};
    Vec<Real> peaks[ways] = {};
    Vec<Real> total{};
    // In short stretches, since these sums come before any reflection.
    for_each_piece({0, lane < lanes.size() ? depth : 0}, Float32::run, [&](Range stretch) {
      Vec<Real> squares[ways] = {};
      const auto take = [&](Index k, int way) {
        const Vec<Real> v = load<Real>(strip + k * n);
        sums[way] += v;
        squares[way] += v * v;
        peaks[way] = larger(peaks[way], magnitude(v));
        if (by_rows) rows[k] += v * v;
      };
      Index k = stretch.begin;
      for (; k + ways <= stretch.end; k += ways) {
#pragma GCC unroll 4
        for (int way = 0; way < ways; ++way) take(k + way, way);
      }
      for (; k < stretch.end; ++k) take(k, 0);
      total += (squares[0] + squares[1]) + (squares[2] + squares[3]);
    });

    double* figures = &lane_figures_[block * figure_count * lanes_ + lanes.begin + lane];
    deposit(figures, (sums[0] + sums[1]) + (sums[2] + sums[3]), false);
    deposit(figures + lanes_, total, false);
    deposit(figures + 2 * lanes_, larger(larger(peaks[0], peaks[1]), larger(peaks[2], peaks[3])), false);
  }

  if (!by_rows) return;
  double* out = &row_squares_[(lanes.begin / chunk_lanes * blocks_ + block) * block_depth];
  for (Index k = 0; k < depth; k += n) deposit(out + k, sum_each(rows + k), false);
}

void Panel::add_to(Tally& tally) const {
  for (Index block = 0; block < depth_.pieces(block_depth); ++block) {
    const double* figures = &lane_figures_[block * figure_count * lanes_];
    for (Index j = 0; j < lanes_; j += width<double>) {
      deposit(&tally.sums[j], load<double>(figures + j), true);
      deposit(&tally.squares[j], load<double>(figures + lanes_ + j), true);
      store(&tally.peaks[j], larger(load<double>(&tally.peaks[j]), load<double>(figures + 2 * lanes_ + j)));
    }
    for (Index j = 0; j < lanes_ && is_integer(recipe_.arithmetic); j += width<double>) {
      deposit(&tally.slack[j], load<double>(figures + 3 * lanes_ + j), true);
      // Both integer formats have one run to a block.
      const Vec<double> units = convert<double>(load<float, width<double>>(place<Int16>(j, block * Int16::run).units));
      store(&tally.units[j], larger(load<double>(&tally.units[j]), units));
    }
  }
}

void Panel::add_weighted(const double* weights, double* totals) const {
  with_format(recipe_, [&]<class Format>(Format) {
    if constexpr (!std::is_same_v<Format, Int8>) add_weighted_as<Format>(weights, totals);
  });
}

template <class Format>
void Panel::add_weighted_as(const double* weights, double* totals) const {
  using Word = typename Format::Word;
  using Real = typename Format::Real;
  constexpr Index n = width<Word>;
  constexpr Index run_depth = Index{Format::run} * Format::terms;
  for_each_piece({0, depth_.size()}, run_depth, [&](Range run) {
    const Index steps = divide_up(run.size(), Format::terms);
    // The weights are turned as `quantise` turned the terms, which leaves their inner product as it was.
    Real turned[run_depth] = {};
    std::copy(weights + run.begin, weights + run.end, turned);
    if constexpr (Format::terms == 2) {
      for (Index k = 0; k + narrow_group <= 2 * steps; k += narrow_group) mix<narrow_group, false>(turned + k, n);
    }
    for (Index lane = 0; lane < operand_.lanes.size(); lane += n) {
      const Strips<Format> strip = place<Format>(lane, run.begin / Format::terms);
      Vec<Real> total = sum_of(steps, [&](Index k) {
        const Vec<Word> words = load<Word>(strip.words + k * n);
        if constexpr (Format::terms == 2) {
          const auto [first, second] = terms_of(words);
          return turned[2 * k] * first + turned[2 * k + 1] * second;
        } else {
          return turned[k] * words;
        }
      });
      if constexpr (Format::scaled) total *= load<Real>(strip.units);
      deposit(totals + lane, total, true);
    }
  });
}

void Panel::row_squares(double* out) const {
  for (Index chunk = 0; chunk < chunks_; ++chunk) {
    const double* part = &row_squares_[chunk * blocks_ * block_depth];
    for (Index k = 0; k < depth_.size(); k += width<double>) deposit(out + k, load<double>(part + k), chunk > 0);
  }
}

}  // namespace layersim
