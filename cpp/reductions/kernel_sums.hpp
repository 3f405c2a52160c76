// Sums over pairs of samples, of kernels and of products of kernels, with no n × n array.
#pragma once

#include <optional>
#include <vector>

#include "reductions/distance_counts.hpp"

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
  // In int16, for each kernel of distances: the most that the standard deviation of its first line's inner product with
  // a matrix of unit norm can be. docs/accuracy.md derives it.
  std::vector<double> noise;
};

// Gives up if so many distances need recomputing that a finer arithmetic would be quicker.
std::optional<KernelSums> kernel_sums(const KernelJob& job, Team team);

}  // namespace layersim
