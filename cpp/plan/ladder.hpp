// The one ladder of precisions: int8, int16, float32, float64. Work starts on the lowest rung that is likely to keep
// the promise, and climbs whenever a guard says that it did not.
#pragma once

#include <exception>
#include <optional>

#include "engine/recipe.hpp"

namespace layersim {

// This arithmetic is not exact enough for the data.
struct TooCoarse : std::exception {};

// Climbs unless the guard held, or there is no higher rung.
inline void insist(Arithmetic rung, bool guard) {
  if (!guard && rung != Arithmetic::float64) throw TooCoarse();
}

// What attempt(rung) gives on the first rung that it does not find too coarse.
template <class Attempt>
auto climb(Arithmetic first, Attempt attempt) {
  for (Arithmetic rung = first;; rung = static_cast<Arithmetic>(static_cast<int>(rung) + 1)) {
    try {
      return attempt(rung);
    } catch (const TooCoarse&) {
      if (rung == Arithmetic::float64) throw;
    }
  }
}

// Whether it is quicker than float32 on this CPU.
bool int16_pays();

// The first rungs.

constexpr Arithmetic float_rung(bool in_double) { return in_double ? Arithmetic::float64 : Arithmetic::float32; }

// For a linear kernel summed over `depth` terms for each of `lanes`. `sensitivity` is how much more than a CKA the
// result feels rounding.
Arithmetic linear_rung(bool in_double, Index depth, Index lanes, double sensitivity);

// For functions of the distances between n samples.
Arithmetic distance_rung(bool in_double, Index n, Index widest);

// For screening neighbours, which gives the exact lists on any rung. Bytes serve only where their number is given.
Arithmetic screening_rung(Index n, Index width, std::optional<Index> k = {});

// For screening the correlations of units.
Arithmetic matching_rung(Index n, Index units);

}  // namespace layersim
