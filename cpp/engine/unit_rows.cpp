#include "engine/framing.hpp"

#include "engine/read.hpp"

namespace layersim {
namespace {

// The mean of one row and the squares about it, from a piece at a time (Chan, Golub and LeVeque 1979).
struct RowSpread {
  double peak = 0, mean = 0, squares = 0;

  // Takes in x · scale − shift for the next columns. Zeros follow their values up to a whole vector.
  void add(const double* values, Range columns, double scale, double shift, bool remove_mean) {
    constexpr Index n = width<double>;
    const Index vectors = columns.pieces(n);
    const auto count = static_cast<double>(columns.size());
    const auto inside = [&](Index k, Vec<double> v) {
      return iota<double>() < count - static_cast<double>(k * n) ? v : Vec<double>{};
    };

    Vec<double> peaks{};
    const double total = sum(sum_of(vectors, [&](Index k) {
      const Vec<double> v = load<double>(values + k * n);
      peaks = larger(peaks, magnitude(v));
      return inside(k, v * scale - shift);
    }));
    const double own_mean = remove_mean ? total / count : 0;
    squares += sum(sum_of(vectors, [&](Index k) {
      const Vec<double> v = inside(k, (load<double>(values + k * n) * scale - shift) - own_mean);
      return v * v;
    }));

    const double gap = own_mean - mean;
    const double share = count / static_cast<double>(columns.end);
    squares += gap * gap * share * static_cast<double>(columns.begin);
    mean += gap * share;
    peak = std::max(peak, greatest(peaks));
  }
};

}  // namespace

Source with_unit_rows(const Source& source, bool remove_mean, Team team) {
  const Source plain{.view = source.view};
  const Range all{0, source.rows()};
  const Index p = source.columns();
  // Patches fit the first-level cache, and are long in the direction of memory.
  constexpr Index row_patch = 1024, column_patch = 4096, most_patch_columns = 128;
  // Between this and its inverse, a row's squares neither overflow nor underflow.
  constexpr double most_peak = 0x1p200;
  constexpr Index task_values = Index{1} << 15;  // are worth a thread's while
  const Index length = std::min<Index>(padded(p), source.view.row_major() ? row_patch : most_patch_columns);
  const Index height = (source.view.row_major() ? row_patch : column_patch) / length;

  const std::vector<double> zeros(all.size());
  RowFrame frame{std::vector<double>(all.size(), 1), zeros, zeros, zeros};
  // Tells whether the rows were in range. Those that were not get a scale.
  const auto measure = [&](Range rows) {
    alignas(64) double patch[column_patch];
    RowSpread spreads[column_patch / padding];
    for_each_piece({0, p}, length, [&](Range columns) {
      read(plain, Lanes::features, columns, rows, Target<double>::row_major(patch, length));
      for (Index i = rows.begin; i < rows.end; ++i) {
        const double* values = patch + (i - rows.begin) * length;
        // Measured from the first value, a constant row is exactly zero.
        if (remove_mean && columns.begin == 0) frame.shift[i] = values[0] * frame.scale[i];
        spreads[i - rows.begin].add(values, columns, frame.scale[i], frame.shift[i], remove_mean);
      }
    });
    bool in_range = true;
    for (Index i = rows.begin; i < rows.end; ++i) {
      const RowSpread& spread = spreads[i - rows.begin];
      frame.residual[i] = spread.mean;
      frame.gain[i] = 1 / std::sqrt(spread.squares);
      if (spread.peak < 1 / most_peak || spread.peak > most_peak) {
        frame.scale[i] =
            spread.peak > 0
                ? std::ldexp(1., -std::clamp(std::ilogb(spread.peak), -most_scale_exponent, most_scale_exponent))
                : 1;
        in_range = false;
      }
    }
    return in_range;
  };
  const Index task_rows = round_up(divide_up(task_values, p), height);
  team.sized_for(static_cast<double>(all.size() * padded(p))).for_each(all.pieces(task_rows), [&](Index task) {
    for_each_piece(all.piece(task, task_rows), height, [&](Range rows) {
      if (!measure(rows)) measure(rows);
    });
  });
  const auto bad = std::ranges::find_if_not(frame.gain, [](double gain) { return gain > 0 && std::isfinite(gain); });
  if (bad != frame.gain.end()) {
    require_finite(source.view, team);
    throw BadValue(bad - frame.gain.begin(), -1);
  }
  return {.view = source.view, .row_frame = std::make_shared<const RowFrame>(std::move(frame))};
}

}  // namespace layersim
