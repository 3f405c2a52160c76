#include "engine/framing.hpp"

#include <limits>

#include "engine/heavy_columns.hpp"
#include "engine/read.hpp"

namespace layersim {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr Index patch_rows = 32, patch_columns = 256;

// The least value, greatest value and sum of each column.
struct Extent {
  Index columns;
  Buffer<double> values;

  explicit Extent(Index count) : columns(count), values(3 * padded(count)) {}
  [[nodiscard]] double* low() const { return values.data(); }
  [[nodiscard]] double* high() const { return low() + padded(columns); }
  [[nodiscard]] double* sum() const { return high() + padded(columns); }

  // Calls visit(j, low, high, sum) with a vector of columns at a time. Those beyond the last are zeros.
  template <class Visit>
  void for_each(Visit visit) const {
    for (Index j = 0; j < columns; j += width<double>) {
      visit(j, load<double>(low() + j), load<double>(high() + j), load<double>(sum() + j));
    }
  }

  // Takes in another's columns from `first` on.
  void include(const Extent& other, Index first = 0) const {
    for (Index j = 0; j < columns; ++j) {
      low()[j] = std::min(low()[j], other.low()[first + j]);
      high()[j] = std::max(high()[j], other.high()[first + j]);
      sum()[j] += other.sum()[first + j];
    }
  }
};

template <class T>
void survey_part(const Source& source, Range all_rows, Range all_columns, const Extent& extent, Team team) {
  constexpr Index n = width<T>;
  constexpr Index capacity = patch_rows * patch_columns / 2;
  alignas(64) T patch[capacity];
  // Patches are long in the direction of memory.
  const Index patch_width = source.view.row_major() ? std::min(patch_columns, padded(all_columns.size())) : padding;
  const Index height = capacity / patch_width;

  const auto take = [&](Range rows, Range columns) {
    read(source, Lanes::features, columns, rows, Target<T>{patch, height * n, n});
    const bool first = rows.begin == all_rows.begin;
    for (Index c = 0; c < columns.size(); c += n) {
      const T* strip = patch + c * height;
      Vec<T> low = load<T>(strip);
      Vec<T> high = low;
      Vec<double> sums[n / width<double>] = {};
      for (Index r = 0; r < rows.size(); ++r) {
        low = smaller(low, load<T>(strip + r * n));
        high = larger(high, load<T>(strip + r * n));
        for (Index k = 0; k < n; k += width<double>) {
          sums[k / width<double>] += convert<double>(load<T, width<double>>(strip + r * n + k));
        }
      }
      for (Index k = 0; k < n; k += width<double>) {
        const Index j = columns.begin + c + k;
        const auto part = [k](Vec<T> v) { return generate<double>([&](int i) { return v[k + i]; }); };
        store(extent.low() + j, first ? part(low) : smaller(part(low), load<double>(extent.low() + j)));
        store(extent.high() + j, first ? part(high) : larger(part(high), load<double>(extent.high() + j)));
        deposit(extent.sum() + j, sums[k / width<double>], !first);
      }
    }
  };
  constexpr Index patches_a_check = 64;
  for_each_piece(all_rows, patches_a_check * height, [&](Range band) {
    for_each_piece(all_columns, patch_width, [&](Range columns) {
      team.check();
      for_each_piece(band, height, [&](Range rows) { take(rows, columns); });
    });
  });
}

Extent survey_rows(const Source& source, Team team) {
  const Range rows{0, source.rows()};
  const Range columns{0, source.columns()};
  constexpr double cycles_a_value = 0.4;
  constexpr Index task_columns = 4 * patch_columns;
  team = team.sized_for(cycles_a_value * static_cast<double>(rows.size() * padded(columns.size())));
  const Index pieces = columns.pieces(task_columns);
  const Index wanted = team.size() == 1 ? 1 : divide_up(Index{2} * team.size(), pieces);
  const Index slab = round_up(divide_up(rows.size(), wanted), patch_rows);

  std::vector<Extent> parts;
  parts.reserve(rows.pieces(slab));
  for (Index i = 0; i < rows.pieces(slab); ++i) parts.emplace_back(columns.size());
  team.for_each(pieces * std::ssize(parts), [&](Index task) {
    (source.reads_as_float() ? survey_part<float> : survey_part<double>)(source, rows.piece(task / pieces, slab),
                                                                         columns.piece(task % pieces, task_columns),
                                                                         parts[task / pieces], team);
  });
  for (const Extent& part : std::span(parts).subspan(1)) parts[0].include(part);
  return std::move(parts[0]);
}

// Short rows that follow each other are read many at a time, as one row, which fills the vectors.
Extent survey(const Source& source, Team team) {
  constexpr Index together = 64;
  constexpr Index fewest_groups = 16;  // that repay folding the long row's figures back into columns
  const Index p = source.columns();
  const Index groups = (source.rows() - 1) / together;
  const auto joined = as_one_row(source.view, {0, together});
  if (!source.plain() || p >= padding || groups < fewest_groups || !joined) return survey_rows(source, team);

  Source most{*joined};
  most.view.rows = {groups, together * source.view.rows.stride};
  Source rest = source;
  rest.view.data += most.view.rows.at(groups);
  rest.view.rows.size -= groups * together;
  Extent extent = survey_rows(rest, team);
  const Extent side_by_side = survey_rows(most, team);
  for (Index i = 0; i < together; ++i) extent.include(side_by_side, i * p);
  return extent;
}

// Surveys some rows of a source that has no frame yet. Sums that are not finite on return have merely overflowed.
Extent checked_survey(const Source& rows, const View& whole, Team team) {
  Extent extent = survey(rows, team);
  if (!std::isfinite(total_of(extent.sum(), extent.columns))) require_finite(whole, team);
  return extent;
}

// A layer's largest range lies within 2^±8 once scaled, and a column's is at least 2^−200.
constexpr int tolerated_exponent = 8, least_column_exponent = -200;
// A constant column may be far larger than any range, but must not overflow.
constexpr int greatest_size_exponent = 100;
// Within this, a scale is a normal float.
constexpr int most_float_exponent = 100;

int layer_exponent(double log_range) {
  const bool near_one = !std::isfinite(log_range) || std::abs(log_range) <= tolerated_exponent;
  return near_one ? 0 : static_cast<int>(std::clamp<double>(log_range, -most_scale_exponent, most_scale_exponent));
}

Frame scaled_frame(const Extent& extent, bool about_zero) {
  const auto size = [](Vec<double> low, Vec<double> high) { return larger(-low, high); };
  const auto range = [&](Vec<double> low, Vec<double> high) {
    return smaller(about_zero ? size(low, high) : high - low, splat(std::numeric_limits<double>::max()));
  };
  Vec<double> widest{};
  Vec<double> narrowest = splat(infinity);
  Vec<double> largest{};
  extent.for_each([&](Index, Vec<double> low, Vec<double> high, Vec<double>) {
    widest = larger(widest, range(low, high));
    narrowest = smaller(narrowest, range(low, high) > 0 ? range(low, high) : splat(infinity));
    largest = larger(largest, size(low, high));
  });

  Frame frame;
  frame.exponent = layer_exponent(std::logb(greatest(widest)));
  frame.wide.scale = std::ldexp(1., -frame.exponent);
  if (std::logb(-greatest(-narrowest)) - frame.exponent < least_column_exponent ||
      std::logb(greatest(largest)) - frame.exponent > greatest_size_exponent) {
    std::vector<double> log_ranges(extent.columns);
    std::vector<double> log_sizes(extent.columns);
    for (Index j = 0; j < extent.columns; ++j) {
      const Vec<double> low = splat(extent.low()[j]);
      const Vec<double> high = splat(extent.high()[j]);
      log_ranges[j] = std::logb(range(low, high)[0]);
      log_sizes[j] = std::logb(size(low, high)[0]);
    }
    choose_exponents(log_ranges, log_sizes, frame);
    for (const int exponent : frame.exponents) frame.wide.scales.push_back(std::ldexp(1., -exponent));
    frame.wide.scales.resize(extent.columns + padding);
  }
  return frame;
}

// Followed by the padding.
std::vector<double> means_of(const Extent& extent, Index rows) {
  std::vector<double> means(extent.columns + padding);
  const double share = 1 / static_cast<double>(rows);
  // Clamping makes a constant column's mean exact, and gives a value in range where the sum overflowed.
  extent.for_each([&](Index j, Vec<double> low, Vec<double> high, Vec<double> total) {
    store(&means[j], smaller(larger(total * share, low), high));
  });
  return means;
}

Frame centred_frame(const Extent& extent, Index rows) {
  Frame frame = scaled_frame(extent, false);
  Affine<double>& wide = frame.wide;
  wide.shift = means_of(extent, rows);
  for (Index j = 0; j < extent.columns; ++j) wide.shift[j] *= wide.scales.empty() ? wide.scale : wide.scales[j];
  return frame;
}

void note_heavy_columns(const Extent& extent, Index rows, Frame& frame) {
  if (!may_hold_columns_apart(rows, extent.columns) || !frame.exponents.empty()) return;
  const Buffer<double> ranges(padded(extent.columns));
  const double scale = frame.wide.scale;
  extent.for_each(
      [&](Index j, Vec<double> low, Vec<double> high, Vec<double>) { store(&ranges[j], high * scale - low * scale); });
  frame.heavy = heavy_columns({ranges.data(), std::size_t(extent.columns)});
}

// Attaches the frame, with its float version where that is safe.
Source framed(Source source, Frame frame) {
  const Affine<double>& wide = frame.wide;
  frame.has_narrow = source.view.fits_float() && !source.row_frame && frame.exponents.empty() &&
                     std::abs(frame.exponent) <= most_float_exponent && wide.gain.empty();
  frame.narrow = {};
  if (frame.has_narrow) {
    Affine<float>& narrow = frame.narrow;
    narrow.scale = static_cast<float>(wide.scale);
    narrow.shift.assign(wide.shift.begin(), wide.shift.end());
    narrow.residual.resize(wide.shift.size());
    for (std::size_t j = 0; j < wide.shift.size(); ++j) {
      const double residual = wide.residual.empty() ? 0 : wide.residual[j];
      narrow.residual[j] = static_cast<float>((wide.shift[j] - narrow.shift[j]) + residual);
    }
  }
  source.frame = std::make_shared<const Frame>(std::move(frame));
  return source;
}

// A mean is rounded relative to its own size. If any is more than this many ranges from zero, what is left is summed.
Source centred_within(Source source, double most_ranges, Team team) {
  const Extent extent = checked_survey(source, source.view, team);
  Frame frame = centred_frame(extent, source.rows());
  note_heavy_columns(extent, source.rows(), frame);

  const double most = most_ranges * static_cast<double>(source.rows());
  constexpr double least_range = 0x1p-960;  // below which the last digits of an unscaled mean would underflow
  Vec<double> coarse{};
  extent.for_each([&](Index, Vec<double> low, Vec<double> high, Vec<double> total) {
    const Vec<double> range = high - low;
    const auto fine =
        magnitude(total) <= smaller(most * range, splat(std::numeric_limits<double>::max())) && range >= least_range;
    coarse = range > 0 && !fine ? splat(1.) : coarse;
  });
  if (greatest(coarse) > 0) {
    frame.has_narrow = false;
    source.frame = std::make_shared<const Frame>(frame);
    const Extent rest = survey(source, team);
    frame.wide.residual.resize(extent.columns + padding);
    for (Index j = 0; j < extent.columns; ++j)
      frame.wide.residual[j] = rest.sum()[j] / static_cast<double>(source.rows());
  }
  return framed(std::move(source), std::move(frame));
}

}  // namespace

void choose_exponents(std::span<const double> log_ranges, std::span<const double> log_sizes, Frame& frame) {
  frame.exponent = layer_exponent(std::ranges::max(log_ranges));
  frame.exponents.assign(log_ranges.size(), frame.exponent);
  for (std::size_t j = 0; j < log_ranges.size(); ++j) {
    if (log_ranges[j] > -infinity) {
      frame.exponents[j] = std::min(frame.exponent, static_cast<int>(log_ranges[j]) - least_column_exponent);
    } else if (log_sizes[j] - frame.exponent > greatest_size_exponent) {
      frame.exponents[j] = static_cast<int>(log_sizes[j]) - greatest_size_exponent;
    }
  }
}

Source roughly_centred(Source source, Team team) {
  constexpr Index least_rows = 64, most_rows = 256;
  constexpr Index pilot_share = 4;  // the pilot reads one row in so many
  constexpr Index column_run = 8;   // rows taken together where columns are contiguous, to use whole cache lines
  const Index pilot_rows = std::clamp(source.rows() / (pilot_share * column_run) * column_run, least_rows, most_rows);
  if (source.rows() < 2 * least_rows || source.row_frame) return centred(std::move(source), team);

  const Index run = source.view.row_major() ? 1 : column_run;
  Index offsets[most_rows];
  for (Index i = 0; i < pilot_rows; i += run) {
    const Index first = scattered(run == 1 ? i : i / column_run, {0, source.rows() - run + 1});
    for (Index k = 0; k < run; ++k) offsets[i + k] = source.view.rows.at(first + k);
  }
  Source pilot{.view = source.view};
  pilot.view.rows = {pilot_rows, source.view.rows.stride, offsets};

  Frame frame = centred_frame(checked_survey(pilot, source.view, team), pilot_rows);
  // So small a scale could turn a column that the pilot saw as zeros into zeros throughout.
  if (frame.exponent > -least_column_exponent) return centred(std::move(source), team);
  return framed(std::move(source), std::move(frame));
}

bool suits(const Frame& frame, std::span<const double> column_peaks) {
  constexpr double most_drift = 0x1p24;         // of the layer from 1, for its products to stay in a float's range
  constexpr double negligible_peak = 0x1p-100;  // as a column with a scale of its own must stay
  constexpr double least_peak = 0x1p-300;       // of any column, for its moments to stay far from underflow
  const double peak = std::ranges::max(column_peaks);
  if (peak != 0 && (peak < 1 / most_drift || peak > most_drift)) return false;
  for (std::size_t j = 0; j < frame.exponents.size(); ++j) {
    if (frame.exponents[j] != frame.exponent && column_peaks[j] > negligible_peak) return false;
  }
  return std::ranges::none_of(column_peaks, [](double value) { return value > 0 && value < least_peak; });
}

Source centred(Source source, Team team) {
  source.frame.reset();
  // Floats are summed as doubles, whose spare digits let their mean lie further out.
  constexpr double float_ranges = 1e4, double_ranges = 16;
  const double most_ranges = source.reads_as_float() ? float_ranges : double_ranges;
  return centred_within(std::move(source), most_ranges, team);
}

Source finely_centred(Source source, Team team) {
  source.frame.reset();
  // The roundings of a long sum of doubles add up. Floats of like size are summed without any.
  constexpr double short_sum = 256;  // terms, whose roundings still count as one
  const double growth =
      source.reads_as_float() ? 1 : std::max(1., std::sqrt(static_cast<double>(source.rows()) / short_sum));
  return centred_within(std::move(source), 1 / growth, team);
}

Source scaled(Source source, Team team) {
  source.frame.reset();
  Frame frame = scaled_frame(checked_survey(source, source.view, team), true);
  return framed(std::move(source), std::move(frame));
}

Source about(const Source& source, std::span<const double> centre, int exponent) {
  Frame frame{.exponent = exponent};
  frame.wide = {.scale = std::ldexp(1., -exponent), .shift = {centre.begin(), centre.end()}};
  frame.wide.shift.resize(centre.size() + padding);
  return framed({source.view}, std::move(frame));
}

Source about_first_row(const Source& source) {
  Frame frame{.narrow = {.shift = std::vector<float>(source.columns() + padding)}};
  read({source.view}, Lanes::features, {0, source.columns()}, {0, 1},
       Target<float>::row_major(frame.narrow.shift.data(), 0));
  return {source.view, std::make_shared<const Frame>(std::move(frame))};
}

Source uncentred(Source source) {
  if (!source.frame) return source;
  const Frame& old = *source.frame;
  const bool one_scale = std::ranges::all_of(old.exponents, [&](int exponent) { return exponent == old.exponent; });
  if (old.exponent == 0 && one_scale && old.wide.gain.empty()) return {source.view, {}, source.row_frame};
  Frame frame{.exponent = old.exponent, .wide = {.scale = std::ldexp(1., -old.exponent), .gain = old.wide.gain}};
  if (!one_scale) {
    frame.exponents = old.exponents;
    frame.wide.scales = old.wide.scales;
  }
  return framed(std::move(source), std::move(frame));
}

Source with_gain(Source source, std::span<const double> gain) {
  Frame frame = source.frame ? *source.frame : Frame{};
  frame.wide.gain.assign(gain.begin(), gain.end());
  frame.wide.gain.resize(gain.size() + padding);
  return framed(std::move(source), std::move(frame));
}

Source near_centred(Source source, Team team) {
  // One row in eight costs little beside the pass that follows.
  constexpr Index pilot_share = 8, least_rows = 8, most_rows = 64;
  const Index count = std::clamp(source.rows() / pilot_share, std::min(source.rows(), least_rows), most_rows);
  Index offsets[most_rows];
  RowFrame rows;
  for (Index i = 0; i < count; ++i) {
    const Index row = scattered(i, {0, source.rows()});
    offsets[i] = source.view.rows.at(row);
    for (const auto terms : {&RowFrame::scale, &RowFrame::shift, &RowFrame::residual, &RowFrame::gain})
      (rows.*terms).push_back((*source.row_frame.*terms)[row]);
  }
  Source pilot{.view = source.view, .row_frame = std::make_shared<const RowFrame>(std::move(rows))};
  pilot.view.rows = {count, source.view.rows.stride, offsets};
  Frame frame;
  const Extent extent = survey(pilot, team);
  frame.wide.shift = means_of(extent, count);
  note_heavy_columns(extent, source.rows(), frame);
  return framed(std::move(source), std::move(frame));
}

void require_finite(const View& view, Team team) {
  const Source source{.view = view};
  const Extent extent = survey(source, team);
  if (std::isfinite(total_of(extent.sum(), extent.columns))) return;

  double patch[patch_columns] = {};
  for (Index i = 0; i < source.rows(); ++i) {
    if (i % patch_rows == 0) team.check();
    for_each_piece({0, source.columns()}, patch_columns, [&](Range columns) {
      read_row(source, i, columns, patch);
      const double* bad = std::find_if_not(patch, patch + columns.size(), [](double x) { return std::isfinite(x); });
      if (bad != patch + columns.size()) throw BadValue(i, columns.begin + (bad - patch));
    });
  }
}

}  // namespace layersim
