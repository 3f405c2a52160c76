#include "engine/panel.hpp"
#include "kernels/quantise.hpp"

namespace layersim {

Recipe recipe_for(Arithmetic arithmetic, bool mixed, std::uint64_t seed, bool distances) {
  return {arithmetic, mixed, seed,
          isa::folding_pays(arithmetic == Arithmetic::int16) && (arithmetic != Arithmetic::float32 || distances)};
}

double cycles_per_term(Arithmetic arithmetic) {
  const double float32 = 0.5 / width<float>;
  if (arithmetic == Arithmetic::int16) return float32 / isa::int16_gain;
  return arithmetic == Arithmetic::float32 ? float32 : 2 * float32;
}

Index pass_depth(Arithmetic arithmetic) {
  return with_format({arithmetic}, [](auto format) { return max_steps * format.terms; });
}

Index item_size(Arithmetic arithmetic) {
  return with_format({arithmetic},
                     []<class Format>(Format) { return Index{sizeof(typename Format::Word)} / Format::terms; });
}

double int16_length() { return quantised_length; }

const char* instruction_set() { return isa::name; }

}  // namespace layersim
