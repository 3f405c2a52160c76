// How wide a sketch must be, and what it then costs.
#pragma once

#include "summaries/estimates.hpp"

namespace layersim {

// Sketches are fitted to so many scattered rows, and to the longest ones.
inline constexpr Index pilot_rows = 2048;

// The error of a cell is usually under this, times the root of its layers' missed shares, over their sketches' width.
// bench/calibration.py measures it on language models and on noise.
inline constexpr double error_times_width = 3;

// The nearest width that a sketch can have, which may keep the layer whole.
Index width_for(double wanted, Index features);
// By how much to widen a sketch whose error is this many times too large.
double widening(double excess);

// Subspace iteration multiplies the rows once, and twice more for each step.
constexpr double row_products(Index rows, Index steps) { return as_real(rows, 1 + 2 * steps); }

// Of sketches that are fitted with so many products of rows.
double fitting_cycles(double row_products, std::span<const Index> features, std::span<const Index> widths);
// That one row takes, to be projected and then added to the totals.
double sketch_terms(std::span<const Index> features, std::span<const Index> widths, const Blocks& blocks);
// The old totals and the new, the directions, those of one layer while they are fitted, and a part's sketched rows.
double sketch_bytes(std::span<const Index> features, std::span<const Index> widths, const Blocks& blocks);

// Up to so many of these rows, in random order. Any that is far longer than the others is a leading direction by
// itself, so the longest come first.
std::vector<Index> pilot_of(const Layer& rows, Index count, Call call);
// A sketch that is fitted to all but the last few of the chosen rows, and the error that those lead one to expect.
std::pair<Sketch, double> tried_sketch(const Layer& rows, const std::vector<Index>& chosen, Index width,
                                       std::uint64_t seed, Team team);

}  // namespace layersim
