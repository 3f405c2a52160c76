// Sums over pairs of samples, of kernels and of products of kernels, with no n × n array.
#pragma once

#include <limits>
#include <optional>
#include <vector>

#include "engine/gram.hpp"

namespace layersim {

// A function of each pair of samples, giving one "line" of values for each of its offsets.
struct Kernel {
  enum class Kind : std::uint8_t {
    linear,            // the layer's Gram entry
    product,           // that of the layer times that of `other`
    squared_distance,  // d²
    distance,          // d
    gaussian,          // line m is zᵐ e⁻ᶻ with z = rate · (d² − floor): the terms of a series in the rate
  };

  Kind kind = Kind::linear;
  Index layer = 0, other = 0;
  double rate = 0, floor = 0;
  // Centring removes constants and effects of single samples. Subtracted beforehand, they cannot cancel digits.
  std::vector<double> offsets{0};
  std::vector<double> effects;  // of each sample on line 0, and a tile's side of zeros; optional
  double* out = nullptr;        // if set, receives line 0 above the diagonal, row after row
  Index out_stride = 0;         // or, if this is set too, in place in a square matrix
};

// What to learn about one layer's squared distances, and how exact they must be.
struct DistanceFilter {
  // A distance that cancellation has spoilt is recomputed, unless the error is small beside this.
  double slack = 0;
  // Distances strictly between the bounds are collected: one in `thinning`, and none if that makes over `capacity`.
  double low = -1, high = -1;
  Index thinning = 1, capacity = 0;
  // Cancellation has spoilt a distance that is under this share of its samples' squared lengths.
  double reliable = 0;
};

// The usual share.
constexpr double reliable_share(Arithmetic arithmetic) {
  if (is_integer(arithmetic)) return 1;
  // Five of a float's bits may cancel, and fourteen of a double's.
  constexpr double float32_share = 0x1p-5, float64_share = 0x1p-14;
  return arithmetic == Arithmetic::float32 ? float32_share : float64_share;
}

struct DistanceCounts {
  Index below = 0, at_low = 0, between = 0, at_high = 0;
  double least = std::numeric_limits<double>::infinity();
  std::vector<double> values;
  Index next_kept = 0;  // of those between

  // Takes in the counts of other pairs. The values go if they exceed the capacity, or if either lacks its own.
  void join(const DistanceCounts& other, Index capacity);
};

struct KernelJob {
  std::vector<Gram*> layers;
  std::vector<DistanceFilter> filters;  // one for each layer
  std::vector<Kernel> kernels;
  std::vector<Pair> pairs;  // of lines, numbered through all the kernels
  Tiling tiling{};
  bool with_row_sums = true;
};

struct KernelSums {
  std::vector<double> products;  // for each pair, over the entries above the diagonal
  Matrix row_sums, diagonals;    // line × sample; a row's sum leaves out the diagonal
  std::vector<DistanceCounts> counts;
};

// Gives up if so many distances need recomputing that float64 would be quicker.
std::optional<KernelSums> kernel_sums(const KernelJob& job, Team team);

}  // namespace layersim
