// Chooses the origin and scale in which a layer is read.
#pragma once

#include <span>
#include <stdexcept>

#include "engine/source.hpp"
#include "engine/team.hpp"

namespace layersim {

// A layer cannot be used, because of the value at `row` and `column` or, without a column, because of the whole row.
struct BadValue : std::domain_error {
  Index row, column, layer = 0;
  BadValue(Index bad_row, Index bad_column) : std::domain_error("bad value"), row(bad_row), column(bad_column) {}
};

// Centred on the mean of a few rows, which is close enough to be corrected after the product. This takes no pass over
// the data, so the rest of the rows may turn out not to suit it: ask `suits` afterwards.
Source roughly_centred(Source source, Team team);
bool suits(const Frame& frame, std::span<const double> column_peaks);

// Centred on the exact mean. A constant column reads as zeros.
Source centred(Source source, Team team);
// Likewise, to the last bit of each column's range. Debiased moments need that: they take the columns to sum to zero,
// and their cancellation magnifies any remainder.
Source finely_centred(Source source, Team team);

// Scaled by its largest magnitude, and not centred.
Source scaled(Source source, Team team);

// In units of 2^exponent, and less a centre that is given in those.
Source about(const Source& source, std::span<const double> centre, int exponent);

// Less its first row and not scaled, to be read only as floats, which must hold its values. This takes no pass over the
// data, so ask `suits` afterwards.
Source about_first_row(const Source& source);

// With its scale but not its centre, so that differences between rows are exact.
Source uncentred(Source source);

// With each column multiplied by a factor.
Source with_gain(Source source, std::span<const double> gain);

// With each row scaled to unit length, after removing the row's own mean if asked.
Source with_unit_rows(const Source& source, bool remove_mean, Team team);
// Such rows, centred on the mean of a few. That is enough for their distances, and they need no scale.
Source near_centred(Source source, Team team);

// The exponents of a frame for columns with these ranges and largest magnitudes, each given as a power of two.
// An empty column has −infinity.
void choose_exponents(std::span<const double> log_ranges, std::span<const double> log_sizes, Frame& frame);

// Throws BadValue for the first NaN or infinity, if there is one.
void require_finite(const View& view, Team team);

}  // namespace layersim
