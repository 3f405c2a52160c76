#include "engine/gram.hpp"

#include <tuple>

#include "engine/framing.hpp"
#include "engine/panel.hpp"

namespace layersim {
namespace {

// A sum that keeps what each addition rounds away (Knuth's two-sum), so that the order of its terms does not show.
template <class T>
struct ExactSum {
  T rounded{}, lost{};

  void add(T term) {
    const T next = rounded + term;
    const T taken = next - rounded;
    lost += (rounded - (next - taken)) + (term - taken);
    rounded = next;
  }
};

}  // namespace

Gram::Gram(Source source, Mode mode, Recipe recipe)
    : source_(std::move(source)),
      uncentred_(uncentred(source_)),
      mode_(mode),
      recipe_(recipe.suited_to(source_.columns(), source_.rows() / 2)),
      squares_(padded(source_.rows())) {
  // Rows are read much faster without a frame, and the squares of floats cannot overflow a double.
  if (const Frame* frame = uncentred_.frame.get(); frame != nullptr && frame->has_narrow) {
    ruler_scale_ = frame->wide.scale * frame->wide.scale;
    uncentred_.frame.reset();
  }
}

Gram::~Gram() = default;

Operand Gram::band(Range samples) const {
  return {&source_, Lanes::samples, {samples.begin, std::min(samples.end, source_.rows())}};
}

void Gram::record(const Tally& tally, Range samples) {
  if (!tally.finite()) throw std::overflow_error("the data changed while it was being read");
  std::ranges::copy(tally.squares, squares_.begin() + samples.begin);
  unit_ = std::max(unit_, tally.unit);
  constexpr double least_squares = 1e-24;  // so that a row of zeros does not give 0 / 0
  for (std::size_t i = 0; i < tally.slack.size(); ++i) {
    rounding_ = std::max(rounding_, tally.slack[i] / (tally.squares[i] + least_squares));
  }
}

void Gram::pack(std::unique_ptr<Panel>& panel, Range samples, Team team) {
  panel.reset();
  panel = std::make_unique<Panel>(band(samples), recipe_, source_.columns());
  Panel& fresh = *panel;
  fresh.select({0, source_.columns()});
  team.sized_for(static_cast<double>(samples.size() * source_.columns())).for_each(fresh.patches(), [&](Index patch) {
    fresh.pack(patch);
  });
  Tally tally(samples.size());
  fresh.add_to(tally);
  record(tally, samples);
}

void Gram::hold(Range row_band, Range column_band, Team team) {
  if (row_band == row_band_ && column_band == column_band_) return;
  const bool same_rows = row_band == row_band_;
  const bool diagonal = row_band == column_band;
  row_band_ = column_band_ = {};  // nothing is loaded, should this be interrupted

  if (mode_ == Mode::packed) {
    column_panel_.reset();
    if (!same_rows) pack(row_panel_, row_band, team);
    if (!diagonal) pack(column_panel_, column_band, team);
  } else if (mode_ == Mode::stored) {
    const Operand operands[] = {band(row_band), band(column_band)};
    stored_ = {};
    Block block{0, diagonal ? 0 : 1, Matrix(operands[0].lanes.size(), operands[1].lanes.size())};
    const auto tallies = accumulate(std::span(operands, diagonal ? 1 : 2), {&block, 1}, recipe_, team);
    record(tallies.front(), row_band);
    record(tallies.back(), column_band);
    stored_ = std::move(block.totals);
  }
  row_band_ = row_band;
  column_band_ = column_band;
}

Gram::Tile Gram::tile(Range rows, Range columns, double* scratch, Team team) const {
  team.check();
  const Range band_rows = rows.moved(-row_band_.begin);
  const Range band_columns = columns.moved(-column_band_.begin);
  if (mode_ == Mode::stored) return {stored_.row(band_rows.begin) + band_columns.begin, stored_.stride};
  if (row_panel_) {
    team.count(rows.size() * columns.size() * source_.columns() / (rows == columns ? 2 : 1));
    row_panel_->multiply(band_rows, column_panel_ ? *column_panel_ : *row_panel_, band_columns, scratch, tile_side,
                         false);
  } else {
    read(source_, Lanes::features, columns, rows, Target<double>::row_major(scratch, tile_side));
  }
  return {scratch, tile_side};
}

template <class Visit>
void Gram::Ruler::walk(Index sample, Visit visit) {
  const Source& source = gram_.uncentred_;
  const Range all{0, source.columns()};
  if (values_.data() == nullptr) {
    values_ = Buffer<double>(padded(all.size()));
    read_row(source, origin_, all, values_.data());
  }
  constexpr Index length = 1024;
  alignas(64) double piece[length];
  for_each_piece(all, length, [&](Range columns) {
    read_row(source, sample, columns, piece);
    visit(piece, &values_[columns.begin], columns.size());
  });
}

double Gram::Ruler::to(Index sample) {
  Vec<double> total{};
  walk(sample, [&](const double* values, const double* origin, Index count) {
    total += sum_of(divide_up(count, width<double>), [=](Index k) {
      const Vec<double> difference =
          load<double>(values + k * width<double>) - load<double>(origin + k * width<double>);
      return difference * difference;
    });
  });
  return sum(total) * gram_.ruler_scale_;
}

double Gram::Ruler::exactly_to(Index sample) {
  ExactSum<Vec<double>> lanes;
  walk(sample, [&](double* terms, const double* origin, Index count) {
    // The squares go through memory, so that none is fused with its addition.
    for (Index k = 0; k < count; k += width<double>) {
      const Vec<double> difference = load<double>(terms + k) - load<double>(origin + k);
      store(terms + k, difference * difference);
    }
    ExactSum<Vec<double>> running = lanes;  // a copy stays in registers
    for (Index k = 0; k < count; k += width<double>) running.add(load<double>(terms + k));
    lanes = running;
  });
  ExactSum<double> total{.lost = sum(lanes.lost)};
  for (Index lane = 0; lane < std::min<Index>(width<double>, gram_.source_.columns()); ++lane)
    total.add(lanes.rounded[lane]);
  return (total.rounded + total.lost) * gram_.ruler_scale_;
}

void for_each_round(std::span<Gram* const> layers, Tiling tiling, Team team,
                    const std::function<bool(std::span<const Run>)>& visit) {
  const Range all{0, layers[0]->size()};
  constexpr Index runs_a_thread = 32, most_tiles_a_run = 32;
  bool wanted = true;
  for_each_piece(all, tiling.band, [&](Range row_band) {
    for_each_piece({row_band.begin, all.end}, tiling.band, [&](Range column_band) {
      // Long runs have few partial results to merge, but there must be several for each thread.
      const Index tiles = row_band.pieces(tile_side) * column_band.pieces(tile_side);
      const Index length = tile_side * std::clamp<Index>(tiles / (runs_a_thread * team.size()), 1, most_tiles_a_run);
      std::vector<Run> runs;
      for_each_piece(row_band, tile_side, [&](Range rows) {
        Range columns{std::max({rows.begin, column_band.begin, tiling.split}), column_band.end};
        if (tiling.group > 0) columns.end = std::min(columns.end, round_up(rows.end, tiling.group));
        if (tiling.split > 0 && rows.begin >= tiling.split) return;
        if (tiling.queries > 0 && rows.begin >= tiling.queries) return;
        for_each_piece(columns, length, [&](Range piece) { runs.push_back({rows, piece}); });
      });
      if (runs.empty() || !wanted) return;
      std::ranges::sort(runs, {},
                        [](const Run& r) { return std::tuple(-r.columns.size(), r.rows.begin, r.columns.begin); });
      for (Gram* layer : layers) layer->hold(row_band, column_band, team);
      // A few at a time, since their partial results wait in memory until all are done.
      for_each_piece({0, std::ssize(runs)}, runs_a_thread * team.size(),
                     [&](Range some) { wanted = wanted && visit(std::span(runs).subspan(some.begin, some.size())); });
    });
  });
}

}  // namespace layersim
