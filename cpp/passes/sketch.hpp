// A layer compressed to a few hundred features, from whose moments its linear kernel's products can be estimated.
//
// The sketch keeps the layer's leading directions, and random orthonormal ones among the rest. The estimates are
// unbiased however badly the leading ones were chosen: a poor choice only makes the random ones disagree.
#pragma once

#include "passes/moments.hpp"

namespace layersim {

// A sketched row has the leading coordinates, the random ones, and then the squared length of each of those two parts,
// whose moments give the sums over rows that debiasing needs.
struct Sketch {
  static constexpr Index length_columns = 2;

  Index leading = 0, random = 0;  // a layer that is kept whole has no random directions
  int exponent = 0;               // the rows are in units of 2 to this power,
  Values centre;                  // and so is this, which is subtracted from them
  Layer directions;               // features × (leading + random), unless the layer is kept whole

  [[nodiscard]] Index features() const { return std::ssize(centre); }
  [[nodiscard]] Index coordinates() const { return leading + random; }
  [[nodiscard]] Index width() const { return coordinates() + length_columns; }
  [[nodiscard]] Index rest() const { return features() - leading; }  // the dimension that the random ones stand for
};

inline std::vector<Index> widths_of(std::span<const Sketch> sketches) {
  return each(sketches, [](const Sketch& sketch) { return sketch.width(); });
}

// Rows are sketched and summed so many at a time, since merging their moments costs as much as multiplying a hundred.
inline constexpr Index sketched_part_rows = 1024;

// Whether a sketch of this width is worth making, in place of keeping the layer whole.
constexpr bool compresses(Index width, Index features) { return 2 * width <= features; }

// Patterns over the first rows that dominate some layers, in random combinations.
//
// Where a partner is little more than one pattern, a layer's product with it is the length of one vector, which random
// directions measure poorly. So the layer keeps its covariances with such patterns among its leading directions.
class DominantPatterns {
 public:
  // Both take layers in memory.
  void add(const Layer& layer, std::uint64_t seed, Team team);
  [[nodiscard]] Matrix covariances(const Layer& layer, Team team) const;

 private:
  Matrix patterns_;  // rows × combinations
};

// Its leading directions are those of these rows, which are in memory, after so many steps of subspace iteration. As
// many of the `given` ones as it can spare room for are among them.
Sketch fitted_sketch(const Layer& pilot, Index width, Index steps, std::uint64_t seed, Team team,
                     const Matrix& given = {});

// The coordinates of rows in memory, in a sketch that compresses them: in float32, unless they are beyond its range.
Layer projected(const Layer& layer, const Sketch& sketch, Team team);

// Of layers in memory. One that has only as many features as its sketch has coordinates was projected already.
Moments sketched_moments(Layers layers, std::span<const Sketch> sketches, const Blocks& blocks, Team team);

}  // namespace layersim
