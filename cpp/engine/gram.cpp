#include "engine/gram.hpp"

#include <tuple>

#include "engine/framing.hpp"
#include "engine/panel.hpp"

namespace layersim {

Gram::Gram(Source source, Mode mode, Recipe recipe, bool heavy_apart)
    : source_(std::move(source)),
      uncentred_(uncentred(source_)),
      mode_(mode),
      recipe_(recipe.suited_to(source_.columns(), source_.rows() / 2)),
      squares_(padded(source_.rows())),
      slips_(squares_.size()),
      units_(squares_.size()) {
  if (heavy_apart && recipe.arithmetic != Arithmetic::float64 && source_.frame && !source_.frame->heavy.empty()) {
    heavy_ = std::make_unique<Gram>(split_.emplace(source_).heavy, Mode::packed, Recipe{});
    rounded_squares_.resize(squares_.size());
  }
  // Rows are read much faster without a frame, and the squares of floats cannot overflow a double.
  if (const Frame* frame = uncentred_.frame.get(); frame != nullptr && frame->has_narrow) {
    ruler_scale_ = frame->wide.scale * frame->wide.scale;
    uncentred_.frame.reset();
  }
}

Gram::~Gram() = default;

Operand Gram::band(Range samples) const {
  return {split_ ? &split_->light : &source_, Lanes::samples, {samples.begin, std::min(samples.end, source_.rows())}};
}

void Gram::record(const Tally& tally, Range samples) {
  if (!tally.finite()) throw std::overflow_error("the data changed while it was being read");
  constexpr double double_share = 0x1p-18;  // of a float's rounding, with room for that which defines ties
  for (Index k = 0, i = samples.begin; k < std::ssize(tally.squares); ++k, ++i) {
    squares_[i] = tally.squares[k] + (heavy_ ? heavy_->squares_[i] : 0);
    if (heavy_) rounded_squares_[i] = tally.squares[k] + double_share * heavy_->squares_[i];
    slips_[i] = std::sqrt(tally.slack[k]);
    units_[i] = tally.units[k];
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
  if (heavy_) heavy_->hold(row_band, column_band, team);

  if (mode_ == Mode::packed) {
    column_panel_.reset();
    if (!same_rows) pack(row_panel_, row_band, team);
    if (!diagonal) pack(column_panel_, column_band, team);
  } else if (mode_ == Mode::stored) {
    const Operand operands[] = {band(row_band), band(column_band)};
    stored_ = {};
    Product product = product_of(std::span(operands, diagonal ? 1 : 2), recipe_, team);
    record(product.tallies.front(), row_band);
    record(product.tallies.back(), column_band);
    stored_ = std::move(product.values);
    team.for_each(heavy_ ? row_band.pieces(tile_side) : 0, [&](Index task) {
      const Range rows = row_band.piece(task, tile_side);
      const Range columns{diagonal ? rows.begin : column_band.begin, column_band.end};
      heavy_->multiply(rows, columns, &stored_(rows.begin - row_band.begin, columns.begin - column_band.begin),
                       stored_.stride, true);
    });
  }
  row_band_ = row_band;
  column_band_ = column_band;
}

void Gram::multiply(Range rows, Range columns, double* out, Index stride, bool add) const {
  row_panel_->multiply(rows.moved(-row_band_.begin), column_panel_ ? *column_panel_ : *row_panel_,
                       columns.moved(-column_band_.begin), out, stride, add);
}

Gram::Tile Gram::tile(Range rows, Range columns, double* scratch, Team team) const {
  team.check();
  if (mode_ == Mode::stored)
    return {&stored_(rows.begin - row_band_.begin, columns.begin - column_band_.begin), stored_.stride};
  if (row_panel_) {
    team.count(rows.size() * columns.size() * source_.columns() / (rows == columns ? 2 : 1));
    multiply(rows, columns, scratch, tile_side, false);
    if (heavy_) heavy_->multiply(rows, columns, scratch, tile_side, true);
  } else {
    read(source_, Lanes::features, columns, rows, Target<double>::row_major(scratch, tile_side));
  }
  return {scratch, tile_side};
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
