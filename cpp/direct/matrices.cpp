#include "direct/matrices.hpp"

#include "direct/kernels.hpp"
#include "engine/framing.hpp"
#include "reductions/elementwise.hpp"

namespace layersim::direct {
namespace {

// Writes a product of two layers, times a factor, in the data's own units.
void write(const Matrix& product, const Frame& first, const Frame& second, double factor, double* out) {
  const int exponent = first.exponent + second.exponent;
  expect(first.exponents.empty() && second.exponents.empty() && std::abs(exponent) < 500);
  factor = std::ldexp(factor, exponent);
  for (Index i = 0; i < product.rows; ++i) {
    std::transform(product.row(i), product.row(i) + product.columns, out + i * product.columns,
                   [factor](double value) { return value * factor; });
  }
}

void linear_gram(const Source& layer, double* out, Team team) {
  const Range all{0, layer.rows()};
  const Operand operand = Operand::whole(layer, Lanes::samples);
  Block block{0, 0, Matrix(all.size(), all.size())};
  expect(accumulate({&operand, 1}, {&block, 1}, recipe_for(Arithmetic::float64), team)[0].finite());
  mirror(block.totals, all, all);
  write(block.totals, *layer.frame, *layer.frame, 1, out);
}

}  // namespace

bool covariance_is_small(std::span<const Source> layers) {
  const Index widths[] = {layers.front().columns(), layers.back().columns()};
  const Pair pair{0, std::ssize(layers) > 1 ? 1 : 0};
  const Index n = layers[0].rows();
  const double reading = static_cast<double>(n) * static_cast<double>(widths[0] + widths[1]);
  return reading + route_cycles(n, widths, {&pair, 1}, Arithmetic::float64).feature_route < affordable_cycles(1);
}

bool gram_is_small(const Source& layer) {
  const Index width = layer.columns();
  const Index n = layer.rows();
  const double entries = static_cast<double>(n) * static_cast<double>(n);
  return n >= 4 &&
         route_cycles(n, {&width, 1}, {}, Arithmetic::float64).sample_route + 4 * entries < affordable_cycles(1);
}

void covariance(std::span<const Source> layers, double divisor, double* out, Team team) {
  const Pair pair{0, std::ssize(layers) - 1};
  const Moments found =
      moments({layers.begin(), layers.end()}, {&pair, 1}, recipe_for(Arithmetic::float64), Wanted::blocks, team);
  write(found.blocks[0].totals, *found.layers.front().source.frame, *found.layers.back().source.frame, 1 / divisor,
        out);
}

void gram(const Source& layer, double bandwidth, bool centre, double* out, Team team) {
  if (bandwidth == 0) {
    linear_gram(centre ? centred(layer, team) : scaled(layer, team), out, team);
    return;
  }
  const Index n = layer.rows();
  Grams grams({centred(layer, team)}, recipe_for(Arithmetic::float64), true);
  std::vector<Kernel> kernels = grams.gaussians(bandwidth, false, team);
  // K − 1 centres to the same matrix, and keeps its digits at large widths.
  kernels[0].offsets[0] = centre ? 1 : 0;
  kernels[0].out = out;
  kernels[0].out_stride = n;
  grams.exact_sums(kernels, {}, never_recomputed, team);
  fill_lower_triangle(out, n, team);
  for (Index i = 0; i < n; ++i) out[i * n + i] = centre ? 0 : 1;
  if (centre) double_centre(out, n, team);
}

}  // namespace layersim::direct
