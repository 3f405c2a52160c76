#include <cstdlib>
#include <string_view>

#include "engine/panel.hpp"
#include "kernels/quantise.hpp"

namespace layersim {
namespace {

// So that a benchmark on an AMD core can show the kernels that the others take.
bool folding_is_off() {
  static const bool off = [] {
    const char* setting = std::getenv("LAYERSIM_FOLD");  // NOLINT(concurrency-mt-unsafe): read once
    return setting != nullptr && std::string_view(setting) == "0";
  }();
  return off;
}

}  // namespace

Recipe recipe_for(Arithmetic arithmetic, bool mixed, std::uint64_t seed, bool distances) {
  const bool may_fold = arithmetic != Arithmetic::int8 && (arithmetic != Arithmetic::float32 || distances);
  return {arithmetic, mixed, seed, may_fold && !folding_is_off() && isa::folding_pays(arithmetic == Arithmetic::int16)};
}

double cycles_per_term(Arithmetic arithmetic) {
  const double float32 = 0.5 / width<float>;
  if (is_integer(arithmetic)) return float32 / (arithmetic == Arithmetic::int8 ? isa::int8_gain : isa::int16_gain);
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
