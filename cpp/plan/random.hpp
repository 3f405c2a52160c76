// Seeded random numbers that need no state, so that any thread can draw any of them.
#pragma once

#include <bit>
#include <cmath>
#include <numbers>

#include "plan/blocks.hpp"

namespace layersim {

// The seed of one of several independent draws.
constexpr std::uint64_t branch(std::uint64_t seed, Index number) { return scramble(scramble(seed + 1) + number); }

// From the standard normal distribution, by Box and Muller's method.
inline double normal(std::uint64_t counter) {
  return std::sqrt(-2 * std::log((1 - uniform(2 * counter)) / 2)) *
         std::cos(std::numbers::pi * uniform(2 * counter + 1));
}

// A shuffle of 0, ..., n − 1 that takes no memory: a Feistel network, applied until it lands below n.
class RandomOrder {
 public:
  RandomOrder(Index n, std::uint64_t seed)
      : n_(n), half_bits_((static_cast<unsigned>(std::bit_width(n_)) + 1) / 2), seed_(seed) {}

  [[nodiscard]] Index operator[](Index place) const {
    constexpr Index steps = 6;
    const std::uint64_t mask = (std::uint64_t{1} << half_bits_) - 1;
    for (std::uint64_t x = place;;) {
      for (Index step = 0; step < steps; ++step) {
        const std::uint64_t low = x & mask;
        x = (low << half_bits_) | ((x >> half_bits_) ^ (scramble(seed_ + low * steps + step) & mask));
      }
      if (x < n_) return static_cast<Index>(x);
    }
  }
  [[nodiscard]] std::vector<Index> first(Index count) const {
    return each_below(count, [this](Index place) { return (*this)[place]; });
  }

 private:
  std::uint64_t n_;
  unsigned half_bits_;
  std::uint64_t seed_;
};

}  // namespace layersim
