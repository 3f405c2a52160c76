// Sketches of layers that can be read again, which are widened until they meet the tolerance.
#include "plan/random.hpp"
#include "summaries/forecast.hpp"
#include "summaries/sketch_sizes.hpp"

namespace layersim {
namespace {

Index widened(Index width, double excess, Index features) {
  return excess <= 1 ? width : width_for(as_real(width) * widening(excess) + 1, features);
}

class SketchPlan {
 public:
  SketchPlan(Layers layers, Call call)
      : features(widths_of(layers)),
        widths(usual_sketch_widths(features, call.tolerance.allowed)),
        layers_(layers),
        call_(call) {}

  void try_on_pilots() {
    for (Index i = 0; i < std::ssize(widths); ++i) {
      const Layer rows = call_.passes.sample(layers_[i], pilot_rows);
      auto [sketch, error] = tried_sketch(rows, pilot_of(rows, pilot_rows, call_), widths[i], fresh_seed(), call_.team);
      sketches_.push_back(std::move(sketch));
      widen(i, error);
    }
  }

  // So that an error that its sketch gave would be within the tolerance.
  void widen(Index i, double error) {
    widths[i] = std::max(widths[i], widened(sketches_[i].width(), error / call_.tolerance.allowed, features[i]));
  }

  // Fits again those whose widths have changed.
  const std::vector<Sketch>& sketches() {
    for (Index i = 0; i < std::ssize(widths); ++i) {
      if (sketches_[i].width() == widths[i]) continue;
      const Layer rows = call_.passes.sample(layers_[i], pilot_rows);
      sketches_[i] =
          fitted_sketch(rows.take(pilot_of(rows, pilot_rows, call_)), widths[i], 1, fresh_seed(), call_.team);
    }
    return sketches_;
  }

  [[nodiscard]] bool compresses_any() const { return !std::ranges::equal(widths, features, std::greater()); }

  std::vector<Index> features, widths;

 private:
  std::uint64_t fresh_seed() { return branch(call_.tolerance.seed, ++fittings_); }

  Layers layers_;
  Call call_;
  std::vector<Sketch> sketches_;
  Index fittings_ = 0;
};

}  // namespace

std::optional<Alignments> sketched_alignments(const Comparison& comparison, const AlignmentQuery& query, Call call) {
  constexpr double margin = 1.3;  // by which to beat the tolerance at a second try
  const Blocks& blocks = comparison.blocks;
  const Index n = comparison.n;
  SketchPlan plan(comparison.layers, call);
  if (!plan.compresses_any()) return {};
  const double exact = exact_work(query, {n, plan.features, blocks, comparison.in_double}).cycles;
  double spent = 0;
  const auto pays = [&] {
    return plan.compresses_any() &&
           spent + sketch_cycles(n, plan.features, plan.widths, blocks) < most_to_spend * exact &&
           call.budget.fits_if_it_must(sketch_bytes(plan.features, plan.widths, blocks));
  };
  if (fitting_cycles(row_products(std::min(n, pilot_rows), 1), plan.features, plan.widths) > most_to_try * exact ||
      !pays())
    return {};

  for (plan.try_on_pilots(); pays();) {
    const RowPass pass{.kind = RowPass::Kind::sketched, .blocks = blocks, .sketches = plan.sketches()};
    const double cycles = sketch_cycles(n, plan.features, plan.widths, blocks);
    spent += cycles;
    const Progress progress(call.budget, cycles / cycles_per_term(Arithmetic::float32), "sketches");
    call.budget.reserve(sketch_bytes(plan.features, plan.widths, blocks), {"sketches"}, blocks.divisible());
    Alignments found =
        from_sketches(call.passes.totals(pass, comparison.layers, call).moments, pass.sketches, query, call.team);
    bool within = true;
    for (const auto [i, j] : comparison.pairs) {
      const double error = found.errors[blocks.place(i, j)];
      if (error <= call.tolerance.allowed) continue;
      if (pass.sketches[i].random + pass.sketches[j].random == 0) return {};  // rounding is to blame
      within = false;
      for (const Index layer : {i, j}) plan.widen(layer, margin * error);
    }
    if (within) return found;
  }
  return {};
}

}  // namespace layersim
