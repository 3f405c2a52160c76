// The sample route: the tiles of each layer's n × n Gram matrix, made as they are needed.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "engine/accumulate.hpp"
#include "engine/heavy_columns.hpp"

namespace layersim {

class Panel;

// The samples are cut into bands, and one pair of bands is held at a time. Only tiles on or above the diagonal exist.
class Gram {
 public:
  enum class Mode : std::uint8_t {
    packed,  // holds the two bands' features, packed
    stored,  // holds the product of the two bands, which is smaller when the layer is very wide
    given,   // the source is the matrix
  };

  struct Tile {
    const double* values;
    Index stride;
    [[nodiscard]] const double* row(Index i) const { return values + i * stride; }
  };
  static constexpr Index scratch_size = tile_side * tile_side;

  // With `heavy_apart`, any heavy columns take float64 whatever the recipe, which must not mix.
  Gram(Source source, Mode mode, Recipe recipe, bool heavy_apart = false);
  Gram(const Gram&) = delete;  // its panels point at its source
  Gram& operator=(const Gram&) = delete;
  ~Gram();

  void hold(Range row_band, Range column_band, Team team);
  // The tile may be written to `scratch`. Its rows can be read up to a whole vector.
  [[nodiscard]] Tile tile(Range rows, Range columns, double* scratch, Team team) const;

  [[nodiscard]] const Source& source() const { return source_; }
  [[nodiscard]] const Recipe& recipe() const { return recipe_; }
  // For rulers: the source without its centre, and the factor that squared distances in that still lack.
  [[nodiscard]] const Source& ruled() const { return uncentred_; }
  [[nodiscard]] double ruler_scale() const { return ruler_scale_; }
  // Mixing spreads the samples over the padding too.
  [[nodiscard]] Index size() const { return recipe_.mixed ? padded(source_.rows()) : source_.rows(); }
  // Each sample's squared length, known once its band has been loaded.
  [[nodiscard]] const std::vector<double>& squares() const { return squares_; }
  // The same as far as rounding goes, in which heavy columns that are held apart count for little.
  [[nodiscard]] const std::vector<double>& rounded_squares() const { return heavy_ ? rounded_squares_ : squares_; }
  // The most that rounding to integers has moved each sample, and the coarsest unit of each.
  [[nodiscard]] const std::vector<double>& slips() const { return slips_; }
  [[nodiscard]] const std::vector<double>& units() const { return units_; }
  // What a length of 1 reads as, if the rows were scaled to that, and otherwise 0.
  [[nodiscard]] double unit_length() const { return source_.row_frame ? std::ldexp(1., -source_.frame->exponent) : 0; }

 private:
  [[nodiscard]] Operand band(Range samples) const;
  void pack(std::unique_ptr<Panel>& panel, Range samples, Team team);
  void record(const Tally& tally, Range samples);
  // Of packed bands.
  void multiply(Range rows, Range columns, double* out, Index stride, bool add) const;

  Source source_, uncentred_;
  double ruler_scale_ = 1;
  Mode mode_;
  Recipe recipe_;
  Range row_band_, column_band_;
  std::unique_ptr<Panel> row_panel_, column_panel_;
  Matrix stored_;
  std::optional<ColumnSplit> split_;
  std::unique_ptr<Gram> heavy_;
  std::vector<double> squares_, rounded_squares_, slips_, units_;
};

// Which tiles to visit. Each figure is a multiple of the tile's side.
struct Tiling {
  Index band = 0;
  Index group = 0;    // if set, only pairs within each group of this many consecutive samples
  Index split = 0;    // if set, only pairs with one sample before this and the other not
  Index queries = 0;  // if set, only pairs with a sample before this, which may be any number
};

// A row of tiles, which is one thread's task.
struct Run {
  Range rows, columns;
};

// Loads each pair of bands in every layer, and calls `visit` with batches of its runs, longest first, until that
// returns false.
void for_each_round(std::span<Gram* const> layers, Tiling tiling, Team team,
                    const std::function<bool(std::span<const Run>)>& visit);

}  // namespace layersim
