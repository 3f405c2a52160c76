// Keeps the roundings of a float32 sum from piling up.
//
// Equal terms all round the same way, and after one large term the small ones are all dropped, so the error of a run
// could grow with its length and not with the root of that. Both operands' runs are therefore reflected in one
// irregular mirror. That changes no inner product, but moves every term by a different amount, of many roundings' size.
#pragma once

#include <array>
#include <cstdint>

#include "kernels/quantise.hpp"
#include "kernels/simd.hpp"

namespace layersim {

class Mirror {
 public:
  static constexpr Index most_steps = 128;

  // Runs at different places in the depth get different mirrors, so that periodic data cannot suit one throughout.
  Mirror(Index place, Index steps) : steps_(steps) {
    const auto first = static_cast<Index>(scramble(place) % most_steps);
    normal_ = &table.entries[first];
    gain_ = static_cast<float>(2 / (table.squares_before[first + steps] - table.squares_before[first]));
  }

  // x − 2u⟨u, x⟩ / ‖u‖², for each lane x of the run.
  void reflect(float* run) const {
    constexpr Index n = width<float>;
    const float* const normal = normal_;
    const Vec<float> pull = gain_ * sum_of(steps_, [&](Index k) { return normal[k] * load<float>(run + k * n); });
#pragma GCC unroll 4
    for (Index k = 0, steps = steps_; k < steps; ++k) store(run + k * n, load<float>(run + k * n) - normal[k] * pull);
  }

 private:
  // No entry is near zero, so that a large term moves the others wherever it stands.
  struct Table {
    std::array<float, 2 * most_steps> entries;
    std::array<double, 2 * most_steps + 1> squares_before;
  };
  static constexpr Table table = [] {
    Table made{};
    for (std::size_t k = 0; k < made.entries.size(); ++k) {
      const std::uint64_t bits = scramble(k + 1);
      const float size = 0.5F + 0x1p-24F * static_cast<float>(bits >> 40U);
      made.entries[k] = bits % 2 == 0 ? size : -size;
      made.squares_before[k + 1] = made.squares_before[k] + static_cast<double>(size) * size;
    }
    return made;
  }();

  const float* normal_;
  float gain_;
  Index steps_;
};

}  // namespace layersim
