// How a product is to be computed.
#pragma once

#include <cstdint>

#include "kernels/product.hpp"

namespace layersim {

enum class Arithmetic : std::uint8_t { int16, float32, float64 };

struct Recipe {
  Arithmetic arithmetic = Arithmetic::float64;
  bool mixed = false;      // rotate the lanes before rounding to int16: see kernels/mix.hpp
  std::uint64_t seed = 0;  // of that rounding
  bool folded = false;     // trade multiplications for additions: see kernels/fold.hpp

  // Unfolded, if the sums are too short or each lane meets too few others to repay the packing.
  [[nodiscard]] Recipe suited_to(Index depth, Index partners) const {
    return {arithmetic, mixed, seed,
            folded && depth >= 48 && partners >= (arithmetic == Arithmetic::float64 ? 48 : 96)};
  }
};

// A float32 product is folded only for `distances`, whose errors are relative to the samples' lengths anyway. The bound
// on its other sums leaves no room for that.
inline Recipe recipe_for(Arithmetic arithmetic, bool mixed = false, std::uint64_t seed = 0, bool distances = false) {
  return {arithmetic, mixed, seed,
          isa::folding_pays(arithmetic == Arithmetic::int16) && (arithmetic != Arithmetic::float32 || distances)};
}

// Calls visit(format) with the recipe's format, as a type.
template <class Visit>
auto with_format(Recipe recipe, Visit visit) {
  const auto as = [&]<class Plain>(Plain plain) { return recipe.folded ? visit(Folded<Plain>{}) : visit(plain); };
  if (recipe.arithmetic == Arithmetic::int16) return as(Int16{});
  return recipe.arithmetic == Arithmetic::float32 ? as(Float32{}) : as(Float64{});
}

// About how many cycles one term of one entry of a plain product takes.
inline double cycles_per_term(Arithmetic arithmetic) {
  const double float32 = 0.5 / width<float>;
  if (arithmetic == Arithmetic::int16) return float32 / isa::int16_gain;
  return arithmetic == Arithmetic::float32 ? float32 : 2 * float32;
}

// The depth that one pass of the kernel covers.
inline Index pass_depth(Arithmetic arithmetic) {
  return with_format({arithmetic}, [](auto format) { return max_steps * format.terms; });
}

inline Index item_size(Arithmetic arithmetic) {
  return with_format({arithmetic},
                     []<class Format>(Format) { return Index{sizeof(typename Format::Word)} / Format::terms; });
}

}  // namespace layersim
