// The sample route: passes over the tiles of the layers' Gram matrices, none of which is ever whole.
#pragma once

#include <deque>

#include "passes/layer.hpp"
#include "reductions/kernel_sums.hpp"

namespace layersim {

struct GramOptions {
  bool mixed = false;      // as in `Recipe`
  bool distances = false;  // they serve only distances, which may take a quicker product
  bool screens = false;    // they serve only bounds on distances
  bool revisited = false;  // as in `plan_bands`,
  double room = 0;         // like this
  bool divisible = false;
  double extra_bytes = 0;  // that the caller takes beside them
};

// The Gram matrices of some framed layers, in one arithmetic.
class Grams {
 public:
  Grams(Layers layers, Arithmetic rung)
      : n(layers[0].rows), arithmetic(rung), exponents(each(layers, [](const Layer& x) { return x.exponent(); })) {}
  virtual ~Grams() = default;

  [[nodiscard]] Index size() const { return std::ssize(exponents); }

  // One pass over the pairs of samples. The job needs no layers or band, and its filters may be left out, or left at
  // the usual reliability. Throws TooCoarse if this arithmetic cannot tell the samples apart.
  KernelSums sums(KernelJob job, Call call);
  // The kernel of one line, whole. Its diagonal is right for linear and product kernels, and otherwise 0.
  Matrix matrix(Kernel kernel, double slack, Call call);

  // As in `Gram`. They are known after the first pass.
  [[nodiscard]] virtual std::span<const double> squares(Index layer) const = 0;
  [[nodiscard]] virtual std::span<const double> rounded_squares(Index layer) const { return squares(layer); }
  [[nodiscard]] virtual std::span<const double> units(Index /*layer*/) const { return {}; }
  [[nodiscard]] double unit(Index layer) const { return units(layer).empty() ? 0 : std::ranges::max(units(layer)); }
  // The bytes for what a pass collects, wherever it runs.
  [[nodiscard]] virtual double buffer(double wanted, Call call) const { return call.budget.buffer(wanted); }

  Index n;
  Arithmetic arithmetic;
  std::vector<int> exponents;
  double cycles_a_pass = 0;  // for the products of one pair of samples, in a further pass

 protected:
  virtual KernelSums run(KernelJob& job, Call call) = 0;
};

class LocalGrams final : public Grams {
 public:
  LocalGrams(Layers layers, Arithmetic rung, GramOptions options, Call call);

  [[nodiscard]] std::span<const double> squares(Index layer) const override {
    return std::span(grams_[layer].squares()).first(n);
  }
  [[nodiscard]] std::span<const double> rounded_squares(Index layer) const override {
    return std::span(grams_[layer].rounded_squares()).first(n);
  }
  [[nodiscard]] std::span<const double> units(Index layer) const override { return grams_[layer].units(); }
  [[nodiscard]] Gram& gram(Index layer) { return grams_[layer]; }
  [[nodiscard]] Index band() const { return band_; }

 private:
  KernelSums run(KernelJob& job, Call call) override;

  std::vector<Layer> layers_;  // which keep their rows alive
  std::deque<Gram> grams_;
  Index band_ = 0, features_ = 0;
};

// One kernel of this kind for each layer.
inline std::vector<Kernel> kernels_of(Kernel::Kind kind, Index layers) {
  return each_below(layers, [kind](Index i) { return Kernel{.kind = kind, .layer = i}; });
}

// Up to this many samples, all their distances stay in cache.
inline constexpr Index few_samples = 3 * tile_side;

// A fixed order in which neighbouring rows are a fair sample, however the data was sorted.
std::vector<Index> fixed_shuffle(Index n);
// Whether an unlucky order could cost more than gathering the rows in that one does.
bool shuffling_pays(Index n, Index widest);

}  // namespace layersim
