#include "plan/ladder.hpp"

#include "plan/blocks.hpp"
#include "plan/guards.hpp"
#include "reductions/neighbors.hpp"

namespace layersim {

bool int16_pays() { return cycles_per_term(Arithmetic::int16) < cycles_per_term(Arithmetic::float32); }

Arithmetic linear_rung(bool in_double, Index depth, Index lanes, double sensitivity) {
  // Fewer lanes do not pay for rounding them, and less work does not pay for the chance of doing it twice.
  constexpr Index fewest_lanes = 25;
  constexpr double fewest_terms = 3e7;
  const bool promising = lanes >= fewest_lanes && as_real(depth, lanes, lanes) >= fewest_terms && int16_pays() &&
                         usually_quiet(depth, lanes, sensitivity);
  return promising && !in_double ? Arithmetic::int16 : float_rung(in_double);
}

Arithmetic distance_rung(bool in_double, Index n, Index widest) {
  // Few features put many samples close together, few samples average out no errors, and either makes float64 cheap.
  constexpr Index few_features = 16, few_samples = 63;
  return float_rung(in_double || widest <= few_features || n <= few_samples);
}

Arithmetic screening_rung(Index n, Index width, std::optional<Index> k) {
  constexpr Index fewest_candidates = 8;  // beside twice k, as in a language model's middle layers
  if (k && affordable_candidates(n, width) >= as_real(2 * *k + fewest_candidates)) return Arithmetic::int8;
  // With few features, neighbours lie too close together for a coarse screen. With many, distances can crowd as the
  // root of their number, and a few samples' products are too cheap to pay for recomputing those.
  constexpr Index few_for_int16 = 32, few_for_float32 = 2;
  constexpr double samples_a_root_feature = 6;
  if (int16_pays() && width > few_for_int16 && as_real(width) < square(as_real(n) / samples_a_root_feature))
    return Arithmetic::int16;
  return float_rung(width <= few_for_float32);
}

Arithmetic matching_rung(Index n, Index units) {
  // With fewer rows or units, screening and then recomputing takes longer than float64 does.
  constexpr Index fewest_rows = 128, fewest_units = 128, fewest_for_int8 = 1024;
  if (n < fewest_rows || units < fewest_units) return Arithmetic::float64;
  const Arithmetic coarsest = units >= fewest_for_int8 ? Arithmetic::int8 : Arithmetic::int16;
  return std::ranges::min({Arithmetic::float32, Arithmetic::int16, coarsest}, {}, cycles_per_term);
}

}  // namespace layersim
