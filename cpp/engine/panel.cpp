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
auto with_format(Arithmetic arithmetic, Visit visit) {
  if (arithmetic == Arithmetic::int16) return visit(Int16{});
  return arithmetic == Arithmetic::float32 ? visit(Float32{}) : visit(Float64{});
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
    peaks[j] = std::max(peaks[j], other.peaks[j]);
  }
  unit = std::max(unit, other.unit);
}

bool Tally::finite() const { return std::isfinite(std::reduce(squares.begin(), squares.end(), unit)); }

bool Tally::too_fragile() const {
  return std::reduce(fragile.begin(), fragile.end()) > 0.2 * std::reduce(squares.begin(), squares.end());
}

Index Panel::pass_depth(Arithmetic arithmetic) {
  return with_format(arithmetic, [](auto format) { return max_steps * format.terms; });
}

Index Panel::item_size(Arithmetic arithmetic) {
  return with_format(arithmetic,
                     []<class Format>(Format) { return Index{sizeof(typename Format::Word)} / Format::terms; });
}

Panel::Panel(Operand operand, Recipe recipe, Index capacity)
    : operand_(operand),
      recipe_(recipe),
      lanes_(padded(operand.lanes.size())),
      chunks_(divide_up(lanes_, chunk_lanes)),
      blocks_(divide_up(capacity, block_depth)),
      lane_figures_(blocks_ * 4 * lanes_) {
  with_format(recipe.arithmetic, [&]<class Format>(Format) {
    // An odd number of vectors, so that neighbouring strips fall in different cache sets.
    strip_bytes_ = (divide_up(capacity, Format::terms) | 1) * isa::vector_bytes;
    words_ = Buffer<char>(lanes_ / width<typename Format::Word> * strip_bytes_);
  });
  if (recipe.arithmetic == Arithmetic::int16) units_ = Buffer<float>(lanes_ * blocks_);
  if (operand.axis == Lanes::features) row_squares_ = Buffer<double>(chunks_ * blocks_ * block_depth);
}

void Panel::pack(Index patch) {
  // Consecutive patches continue along the rows of the layer.
  const Index blocks = depth_.pieces(block_depth);
  const bool across = operand_.axis == Lanes::features;
  const Range lanes = Range{0, operand_.lanes.size()}.piece(across ? patch % chunks_ : patch / blocks, chunk_lanes);
  const Index block = across ? patch / chunks_ : patch % blocks;
  with_format(recipe_.arithmetic, [&]<class Format>(Format) { pack_as<Format>(lanes, block); });
}

template <class Format>
void Panel::pack_as(Range lanes, Index block) {
  using Word = typename Format::Word;
  using Real = typename Format::Real;
  constexpr Index n = width<Word>;
  const Range depth = depth_.piece(block, block_depth);
  const Index steps = divide_up(depth.size(), Format::terms);
  const Index strips = padded(lanes.size()) / n;
  const Index word_stride = strip_bytes_ / Index{sizeof(Word)};
  Word* const words =
      reinterpret_cast<Word*>(words_.data()) + lanes.begin / n * word_stride + block * block_depth / Format::terms * n;

  Target<Real> patch{};
  if constexpr (std::is_same_v<Format, Int16>) {
    patch = staging();
  } else {
    patch = {words, word_stride, n};
  }
  read(*operand_.source, operand_.axis, lanes.moved(operand_.lanes.begin), depth, patch);
  for (Index s = 0; s < strips; ++s) {
    Real* strip = patch.data + s * patch.strip;
    std::fill(strip + (s * n < lanes.size() ? depth.size() : 0) * n, strip + steps * Format::terms * n, Real{0});
  }
  measure(patch, lanes, block, depth.size());

  if constexpr (std::is_same_v<Format, Int16>) {
    for_each_group(strips * n, [&](Index first, auto group) {
      if (recipe_.mixed) {
        float* values = patch.data + first / n * patch.strip;
        for (Index k = 0; k < depth.size(); ++k) mix<group, false>(values + k * n, patch.strip);
      }
      for (Index s = first / n; s < (first + group) / n; ++s) {
        const std::uint64_t place = scramble(recipe_.seed + depth.begin) + operand_.lanes.begin + lanes.begin + s * n;
        store(&units_[((lanes.begin / n + s) * blocks_ + block) * n],
              quantise(patch.data + s * patch.strip, steps, place, words + s * word_stride));
      }
    });
  }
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
      unit = larger(unit, load<float>(&units_[j * blocks_ + block * width<float>]));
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

void Panel::multiply(Range rows, const Panel& other, Range columns, double* out, Index stride, bool add) const {
  with_format(recipe_.arithmetic,
              [&]<class Format>(Format) { multiply_as<Format>(rows, other, columns, out, stride, add); });
}

template <class Format>
void Panel::multiply_as(Range rows, const Panel& other, Range columns, double* out, Index stride, bool add) const {
  using Word = typename Format::Word;
  constexpr Index n = width<Word>;
  const auto strips_of = [](const Panel& panel, Index lane, Index step) {
    const Index word_stride = panel.strip_bytes_ / Index{sizeof(Word)};
    const Index unit_stride = panel.blocks_ * n;
    const auto* words =
        reinterpret_cast<const Word*>(panel.words_.data()) + lane / n * word_stride + step * n + lane % n;
    const float* units = nullptr;
    if constexpr (std::is_same_v<Format, Int16>)
      units = &panel.units_[lane / n * unit_stride + step / Format::run * n + lane % n];
    return Strips<Format>{words, word_stride, units, unit_stride};
  };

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
          multiply_strips<Format>((group.end - column) / n, strips_of(*this, row, steps.begin),
                                  strips_of(other, column, steps.begin), steps.size(),
                                  out + (row - rows.begin) * stride + (column - columns.begin), stride,
                                  add || steps.begin > 0);
        }
      }
    });
  });
}

double kernel_rate(Arithmetic arithmetic) {
  return with_format(arithmetic, []<class Format>(Format) {
    using Word = typename Format::Word;
    constexpr Index n = width<Word>;
    constexpr int calls = 2000;
    const std::vector<Vec<Word>> words(max_steps + Format::strips, splat<Word>(1));
    const std::vector<float> units(max_steps, 1);
    // The strips overlap, to fit in the cache.
    const Strips<Format> strips{reinterpret_cast<const Word*>(words.data()), n, units.data(), 0};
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
