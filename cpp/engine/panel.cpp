#include "engine/panel.hpp"

#include <chrono>
#include <numeric>

#include "kernels/mix.hpp"
#include "kernels/product.hpp"
#include "kernels/quantise.hpp"

namespace layersim {
namespace {

static_assert(block_depth == Index{Int16::run} * Int16::terms && chunk_lanes % wide_group == 0);

template <class Visit>
auto with_format(Recipe recipe, Visit visit) {
  const auto as = [&]<class Plain>(Plain plain) { return recipe.folded ? visit(Folded<Plain>{}) : visit(plain); };
  if (recipe.arithmetic == Arithmetic::int16) return as(Int16{});
  return recipe.arithmetic == Arithmetic::float32 ? as(Float32{}) : as(Float64{});
}

// A patch of floats on its way to int16. Strips are one vector longer than a block, to spread them over the cache.
Target<float> staging() {
  constexpr Index strip = (block_depth + 1) * width<float>;
  thread_local const Buffer<float> values(chunk_lanes / width<float> * strip);
  return {values.data(), strip, width<float>};
}

// The squares of the lanes that have a dominant term, and in which many terms differ by less than its rounding.
// Terms are compared two apart, which finds alternating values as well as constant ones.
template <class Real>
Vec<Real> fragile_squares(const Real* strip, Index depth, Vec<Real> squares, Vec<Real> peaks) {
  const auto count = static_cast<Real>(depth);
  const Vec<Real> excess = peaks * peaks * count - 16 * squares;
  if (depth < 16 || !(greatest(excess) > 0)) return Vec<Real>{};
  const Vec<Real> rounding = peaks * peaks * Real{0x1p-23};
  Vec<Real> alike[2] = {};
  Vec<Real> earlier[2] = {};
  for (Index k = 0; k + 2 <= depth; k += 2) {
    unrolled<2>([&](int way) {
      const Vec<Real> v = load<Real>(strip + (k + way) * width<Real>);
      alike[way] += magnitude(v * v - earlier[way]) <= rounding ? splat<Real>(1) : Vec<Real>{};
      earlier[way] = v * v;
    });
  }
  return smaller(excess, alike[0] + alike[1] - Real{0.45} * count) > 0 ? squares : Vec<Real>{};
}

}  // namespace

double cycles_per_term(Arithmetic arithmetic) {
  const double float32 = 0.5 / width<float>;
  if (arithmetic == Arithmetic::int16) return float32 / isa::int16_gain;
  return arithmetic == Arithmetic::float32 ? float32 : 2 * float32;
}

void Tally::add(const Tally& other) {
  for (std::size_t j = 0; j < sums.size(); ++j) {
    sums[j] += other.sums[j];
    squares[j] += other.squares[j];
    fragile[j] += other.fragile[j];
    slack[j] += other.slack[j];
    peaks[j] = std::max(peaks[j], other.peaks[j]);
  }
  unit = std::max(unit, other.unit);
}

bool Tally::finite() const { return std::isfinite(std::reduce(squares.begin(), squares.end(), unit)); }

bool Tally::too_fragile() const {
  return std::reduce(fragile.begin(), fragile.end()) > 0.2 * std::reduce(squares.begin(), squares.end());
}

Index Panel::pass_depth(Arithmetic arithmetic) {
  return with_format({arithmetic}, [](auto format) { return max_steps * format.terms; });
}

Index Panel::item_size(Arithmetic arithmetic) {
  return with_format({arithmetic},
                     []<class Format>(Format) { return Index{sizeof(typename Format::Word)} / Format::terms; });
}

Panel::Panel(Operand operand, Recipe recipe, Index capacity)
    : operand_(operand),
      recipe_(recipe),
      lanes_(padded(operand.lanes.size())),
      chunks_(divide_up(lanes_, chunk_lanes)),
      blocks_(divide_up(capacity, block_depth)),
      lane_figures_(blocks_ * 4 * lanes_) {
  with_format(recipe, [&]<class Format>(Format) {
    // An odd number of vectors, so that neighbouring strips fall in different cache sets.
    strip_bytes_ = (divide_up(capacity, Format::terms) | 1) * isa::vector_bytes;
    runs_ = divide_up(capacity, Format::run * Format::terms);
    const Index strips = lanes_ / width<typename Format::Word>;
    words_ = Buffer<char>(strips * strip_bytes_);
    if (Format::scaled) units_ = Buffer<char>(strips * runs_ * isa::vector_bytes);
    if (Format::folded) excesses_ = Buffer<char>(strips * runs_ * isa::vector_bytes);
  });
  if (operand.axis == Lanes::features) row_squares_ = Buffer<double>(chunks_ * blocks_ * block_depth);
}

// Where a lane's word for this step lies, and its unit and excess for that step's run.
template <class Format>
auto Panel::place(Index lane, Index step) const {
  using Word = typename Format::Word;
  constexpr Index n = width<Word>;
  const Index word_stride = strip_bytes_ / Index{sizeof(Word)};
  const Index run = (lane / n * runs_ + step / Format::run) * n + lane % n;
  return Strips<Format>{
      .words = reinterpret_cast<Word*>(words_.data()) + lane / n * word_stride + step * n + lane % n,
      .word_stride = word_stride,
      .units = Format::scaled ? reinterpret_cast<typename Format::Real*>(units_.data()) + run : nullptr,
      .excesses = Format::folded ? reinterpret_cast<Word*>(excesses_.data()) + run : nullptr,
      .run_stride = runs_ * n};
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
  if constexpr (Format::terms == 2) {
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

// Gives each run of one strip of a patch its units, and its excesses if it is folded.
template <class Format>
void Panel::scale_strip(typename Format::Real* values, Index lane, Index block, Index steps) {
  for_each_piece({0, steps}, Format::run, [&](Range run) {
    const Strips<Format> to = place<Format>(lane, block * block_depth / Format::terms + run.begin);
    if constexpr (Format::terms == 2) {
      const std::uint64_t seed =
          scramble(recipe_.seed + depth_.begin + block * block_depth) + operand_.lanes.begin + lane;
      store(to.units, quantise(values, run.size(), quantised_peak(Format::folded), seed, to.words));
    } else {
      store(to.units, equalise(to.words, run.size()));
    }
    if constexpr (Format::folded) store(to.excesses, excess(to.words, run.size()));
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
    Vec<Real> squares[ways] = {};
    Vec<Real> peaks[ways] = {};
    const auto take = [&](Index k, int way) {
      const Vec<Real> v = load<Real>(strip + k * n);
      sums[way] += v;
      squares[way] += v * v;
      peaks[way] = larger(peaks[way], magnitude(v));
      if (by_rows) rows[k] += v * v;
    };
    const Index filled = lane < lanes.size() ? depth : 0;
    Index k = 0;
    for (; k + ways <= filled; k += ways) {
#pragma GCC unroll 4
      for (int way = 0; way < ways; ++way) take(k + way, way);
    }
    for (; k < filled; ++k) take(k, 0);

    double* figures = &lane_figures_[block * 4 * lanes_ + lanes.begin + lane];
    deposit(figures, (sums[0] + sums[1]) + (sums[2] + sums[3]), false);
    const Vec<Real> total = (squares[0] + squares[1]) + (squares[2] + squares[3]);
    const Vec<Real> peak = larger(larger(peaks[0], peaks[1]), larger(peaks[2], peaks[3]));
    const bool in_floats = recipe_.arithmetic == Arithmetic::float32;
    deposit(figures + lanes_, total, false);
    deposit(figures + 2 * lanes_, peak, false);
    deposit(figures + 3 * lanes_, in_floats ? fragile_squares(strip, filled, total, peak) : Vec<Real>{}, false);
  }

  if (!by_rows) return;
  double* out = &row_squares_[(lanes.begin / chunk_lanes * blocks_ + block) * block_depth];
  for (Index k = 0; k < depth; k += n) deposit(out + k, sum_each(rows + k), false);
}

void Panel::add_to(Tally& tally) const {
  for (Index block = 0; block < depth_.pieces(block_depth); ++block) {
    const double* figures = &lane_figures_[block * 4 * lanes_];
    for (Index j = 0; j < lanes_; j += width<double>) {
      deposit(&tally.sums[j], load<double>(figures + j), true);
      deposit(&tally.squares[j], load<double>(figures + lanes_ + j), true);
      deposit(&tally.fragile[j], load<double>(figures + 3 * lanes_ + j), true);
      store(&tally.peaks[j], larger(load<double>(&tally.peaks[j]), load<double>(figures + 2 * lanes_ + j)));
    }
    if (recipe_.arithmetic != Arithmetic::int16) continue;
    Vec<float> unit{};
    for (Index j = 0; j < lanes_; j += width<float>) {
      const Vec<float> units = load<float>(place<Int16>(j, block * Int16::run).units);
      unit = larger(unit, units);
      deposit(&tally.slack[j], units * static_cast<float>(depth_.piece(block, block_depth).size() + 1) * units, true);
    }
    tally.unit = std::max<double>(tally.unit, greatest(unit));
  }
}

void Panel::row_squares(double* out) const {
  for (Index chunk = 0; chunk < chunks_; ++chunk) {
    const double* part = &row_squares_[chunk * blocks_ * block_depth];
    for (Index k = 0; k < depth_.size(); k += width<double>) deposit(out + k, load<double>(part + k), chunk > 0);
  }
}

void Panel::add_weighted(const double* weights, double* totals) const {
  constexpr Index n = width<double>;
  with_format(recipe_, [&]<class Format>(Format) {
    if constexpr (std::is_same_v<typename Format::Word, double>) {
      for (Index lane = 0; lane < operand_.lanes.size(); lane += n) {
        for_each_piece({0, depth_.size()}, Format::run, [&](Range run) {
          const Strips<Format> strip = place<Format>(lane, run.begin);
          Vec<double> sums[4] = {};
          const auto take = [&](Index k, int way) {
            sums[way] += weights[run.begin + k] * load<double>(strip.words + k * n);
          };
          Index k = 0;
          for (; k + 4 <= run.size(); k += 4) unrolled<4>([&](int way) { take(k + way, way); });
          for (; k < run.size(); ++k) take(k, 0);
          const Vec<double> unit = Format::scaled ? load<double>(strip.units) : splat(1.);
          deposit(totals + lane, ((sums[0] + sums[1]) + (sums[2] + sums[3])) * unit, true);
        });
      }
    }
  });
}

void Panel::multiply(Range rows, const Panel& other, Range columns, double* out, Index stride, bool add) const {
  with_format(recipe_, [&]<class Format>(Format) { multiply_as<Format>(rows, other, columns, out, stride, add); });
}

template <class Format>
void Panel::multiply_as(Range rows, const Panel& other, Range columns, double* out, Index stride, bool add) const {
  using Word = typename Format::Word;
  constexpr Index n = width<Word>;

  // Unless mixing has filled it, the padding holds zeros, whose product needs no kernel.
  const auto live = [&](const Panel& panel, Range lanes, Index multiple) {
    const Index end =
        recipe_.mixed ? padded(lanes.end) : round_up(std::min(lanes.end, panel.operand_.lanes.size()), multiple);
    return Range{lanes.begin, end};
  };
  const Range live_rows = live(*this, rows, tile_rows<Format>);
  const Range live_columns = live(other, columns, n);
  for (Index r = 0; r < padded(rows.size()) && !add; ++r) {
    double* row = out + r * stride;
    std::fill(row + (r < live_rows.size() ? live_columns.size() : 0), row + padded(columns.size()), 0.);
  }

  // A pass reads 384 kB of the rows, which leaves room in the second-level cache for the columns and totals.
  constexpr Index height = 768 / sizeof(Word);
  for_each_piece(live_rows, height, [&](Range band) {
    for_each_piece({0, divide_up(depth_.size(), Format::terms)}, max_steps, [&](Range steps) {
      for (Range group{live_columns.begin, live_columns.begin}; group.end < live_columns.end;) {
        // One strip alone is bound by its loads, so the last two groups share what is left.
        const Index left = (live_columns.end - group.end) / n;
        group = {group.end, group.end + n * (left == Format::strips + 1 ? divide_up(left, 2)
                                                                        : std::min<Index>(left, Format::strips))};
        for (Index row = band.begin; row < band.end; row += tile_rows<Format>) {
          const Index column = this == &other ? std::max(group.begin, row / n * n) : group.begin;
          if (column >= group.end) break;
          Strips<Format> right = other.place<Format>(column, steps.begin);
          // The first few rows fetch the next group between them, a third of a strip each.
          if (const Index turn = (row - band.begin) / tile_rows<Format>, next = group.end + turn / 3 * n;
              turn < 3 * Format::strips && next < live_columns.end) {
            right.upcoming = other.place<Format>(next, steps.begin + turn % 3 * steps.size() / 3).words;
          }
          multiply_strips<Format>((group.end - column) / n, place<Format>(row, steps.begin), right, steps.size(),
                                  out + (row - rows.begin) * stride + (column - columns.begin), stride,
                                  add || steps.begin > 0);
        }
      }
    });
  });
}

double kernel_rate(Recipe recipe) {
  return with_format(recipe, []<class Format>(Format) {
    using Word = typename Format::Word;
    constexpr Index n = width<Word>;
    constexpr int calls = 2000;
    std::vector<Vec<Word>> vectors(max_steps + Format::strips, splat<Word>(1));
    std::vector<typename Format::Real> units(max_steps, 1);
    // The strips overlap, to fit in the cache.
    auto* words = reinterpret_cast<Word*>(vectors.data());
    const Strips<Format> strips{words, n, units.data(), words, 0};
    const Matrix out(tile_rows<Format>, Format::strips * n);

    const auto start = std::chrono::steady_clock::now();
    for (int call = 0; call < calls; ++call) {
      multiply_registers<Format, Format::strips>(strips, strips, max_steps, out.row(0), out.stride, false);
    }
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    return 2.0 * calls * max_steps * Format::terms * static_cast<double>(out.rows * out.columns) / time.count();
  });
}

}  // namespace layersim
