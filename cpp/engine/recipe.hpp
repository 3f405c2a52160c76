// How a product is to be computed.
#pragma once

#include <cstdint>

#include "kernels/index.hpp"

namespace layersim {

enum class Arithmetic : std::uint8_t { int8, int16, float32, float64 };

constexpr bool is_integer(Arithmetic arithmetic) { return arithmetic <= Arithmetic::int16; }

struct Recipe {
  Arithmetic arithmetic = Arithmetic::float64;
  bool mixed = false;      // rotate the lanes before rounding to int16: see kernels/mix.hpp
  std::uint64_t seed = 0;  // of that rounding
  bool folded = false;     // trade multiplications for additions: see kernels/fold.hpp
  bool reflected = true;   // keep the roundings of float32 from piling up: see kernels/reflect.hpp
  bool screens = false;    // round to nearest and not at random: see kernels/quantise.hpp

  // Unfolded, if the sums are too short or each lane meets too few others to repay the packing.
  [[nodiscard]] Recipe suited_to(Index depth, Index partners) const {
    constexpr Index least_depth = 48, least_double_partners = 48, least_narrow_partners = 96;
    const Index least_partners = arithmetic == Arithmetic::float64 ? least_double_partners : least_narrow_partners;
    Recipe suited = *this;
    suited.folded = folded && depth >= least_depth && partners >= least_partners;
    return suited;
  }
};

// A float32 product is folded only for `distances`, whose errors are relative to the samples' lengths anyway. The bound
// on its other sums leaves no room for that.
Recipe recipe_for(Arithmetic arithmetic, bool mixed = false, std::uint64_t seed = 0, bool distances = false);

// For products that only screen pairs, with a bound on each one's error.
inline Recipe screening_recipe(Arithmetic arithmetic) {
  Recipe recipe = recipe_for(arithmetic);
  recipe.screens = true;
  return recipe;
}

// About how many cycles one term of one entry of a plain product takes.
double cycles_per_term(Arithmetic arithmetic);

// The depth that one pass of the kernel covers.
Index pass_depth(Arithmetic arithmetic);

Index item_size(Arithmetic arithmetic);

// The length, in units, to which a lane's block of depth is scaled for int16.
double int16_length();

// The operations a second that the kernel reaches on one thread when its operands are in the first-level cache.
double kernel_rate(Recipe recipe);

const char* instruction_set();

}  // namespace layersim
