// Whether to sketch layers for their linear kernels, and how wide each sketch must be.
#include "plan/random.hpp"
#include "plan/routes.hpp"
#include "summaries/estimates.hpp"
#include "summaries/forecast.hpp"

namespace layersim {
namespace {

constexpr Index longest_rows = 32;
constexpr Index least_width = 4 * padding;

// The error of a cell is usually under this, times the root of its layers' missed shares, over their sketches' width.
// bench/calibration.py measures it on language models and on noise.
constexpr double error_times_width = 3;
// Twice the width leaves a smaller missed share too, so the width need only grow by this power of the excess.
constexpr double growth_power = 0.6;

Index width_for(double wanted, Index features) {
  const Index width = padded(std::llround(std::clamp(wanted, as_real(least_width), as_real(least_width + features))));
  return compresses(width, features) ? width : features + Sketch::length_columns;
}

Index widened(Index width, double excess, Index features) {
  return excess <= 1 ? width : width_for(as_real(width) * std::pow(excess, growth_power) + 1, features);
}

double fitting_cycles(Index n, std::span<const Index> features, std::span<const Index> widths) {
  constexpr double cycles_a_random_number = 40, set_up = 1e6;
  double cycles = 0;
  for (std::size_t i = 0; i < features.size(); ++i) {
    const double entries = compresses(widths[i], features[i]) ? as_real(features[i], widths[i]) : 0;
    const double terms = 1.5 * as_real(std::min(n, pilot_rows)) + 6 * as_real(widths[i]);
    cycles += set_up + entries * (terms * cycles_per_term(Arithmetic::float32) + cycles_a_random_number);
  }
  return cycles;
}

// The old totals and the new, the directions, and those of one layer while they are fitted.
double sketch_bytes(std::span<const Index> features, std::span<const Index> widths, const Blocks& blocks) {
  const Values entries = each_below(std::ssize(features), [&](Index i) {
    return compresses(widths[i], features[i]) ? as_real(features[i], widths[i]) : 0;
  });
  return double_bytes * (2 * blocks.entries(widths) + total(entries) / 2 + 3 * std::ranges::max(entries));
}

// A few rows of a layer: some to fit its sketch to, and others to try that on.
struct Pilot {
  Layer fitted, tried;

  // A stream's sketches must suit the rows to come, so they are tried on the last ones that it has.
  Pilot(const Layer& layer, bool of_stream, Call call) {
    constexpr Index tried_share = 4, fewest_to_try = 64;
    const Layer rows = call.passes.sample(layer, pilot_rows);
    std::vector<Index> chosen = RandomOrder(rows.rows, call.tolerance.seed).first(std::min(rows.rows, pilot_rows));
    if (of_stream) std::ranges::sort(chosen);
    if (const Index count = std::ssize(chosen) / tried_share; count >= fewest_to_try) {
      tried = rows.take({chosen.end() - count, chosen.end()});
      chosen.resize(chosen.size() - count);
    }
    // One row that is far longer than the others is a leading direction by itself.
    Values squares(rows.rows);
    row_squares(rows.reframed(roughly_centred, call.team).source, squares.data(), call.team);
    if (!std::isfinite(total(squares))) rows.require_finite(call.team);
    for (const Index row : places_of_largest(squares, longest_rows)) chosen.push_back(row);
    fitted = rows.take(std::move(chosen));
  }

  // The error to expect of the sketch.
  [[nodiscard]] double error(const Sketch& sketch, Team team) const {
    if (sketch.random == 0 || tried.rows == 0) return 0;
    const double share = missed_share(sketched_moments({&tried, 1}, {&sketch, 1}, Blocks({{0, 0}}), team), sketch);
    return error_times_width * std::sqrt(share) / as_real(sketch.width());
  }
};

class SketchPlan {
 public:
  SketchPlan(Layers layers, bool of_stream, Call call)
      : features(widths_of(layers)),
        widths(usual_sketch_widths(features, call.tolerance.allowed)),
        layers_(layers),
        of_stream_(of_stream),
        call_(call),
        sketches_(layers.size()) {}

  // Fits the sketches whose widths have changed.
  const std::vector<Sketch>& sketches() {
    if (pilots_.empty()) pilots_ = each(layers_, [&](const Layer& layer) { return Pilot(layer, of_stream_, call_); });
    const std::uint64_t seed = branch(call_.tolerance.seed, ++fittings_);
    for (Index i = 0; i < std::ssize(widths); ++i) {
      if (sketches_[i].width() != widths[i])
        sketches_[i] = fitted_sketch(pilots_[i].fitted, widths[i], branch(seed, i), call_.team);
    }
    return sketches_;
  }

  void widen_to_suit_pilots() {
    sketches();
    for (Index i = 0; i < std::ssize(widths); ++i) widen(i, pilots_[i].error(sketches_[i], call_.team));
  }

  // So that an error that its sketch gave would be within the tolerance.
  void widen(Index i, double error) {
    widths[i] = std::max(widths[i], widened(sketches_[i].width(), error / call_.tolerance.allowed, features[i]));
  }

  [[nodiscard]] bool compresses_any() const { return !std::ranges::equal(widths, features, std::greater()); }

  std::vector<Index> features, widths;

 private:
  Layers layers_;
  bool of_stream_;
  Call call_;
  std::vector<Pilot> pilots_;
  std::vector<Sketch> sketches_;
  Index fittings_ = 0;
};

}  // namespace

std::vector<Index> usual_sketch_widths(std::span<const Index> features, double allowed) {
  constexpr double width_at_a_thousandth = 256;
  return each(features, [&](Index count) {
    return width_for(width_at_a_thousandth * std::pow(1e-3 / allowed, growth_power), count);
  });
}

double sketch_cycles(Index n, std::span<const Index> features, std::span<const Index> widths, const Blocks& blocks) {
  constexpr double cycles_a_feature = 1, cycles_a_coordinate = 4;  // to read them, and to write and read them again
  double terms = blocks.terms(widths);
  double copying = 0;
  for (std::size_t i = 0; i < features.size(); ++i) {
    terms += compresses(widths[i], features[i]) ? as_real(features[i], widths[i]) : 0;
    copying += cycles_a_feature * as_real(features[i]) + cycles_a_coordinate * as_real(widths[i]);
  }
  return fitting_cycles(n, features, widths) + as_real(n) * (terms * cycles_per_term(Arithmetic::float32) + copying);
}

std::optional<Alignments> sketched_alignments(const Comparison& comparison, const AlignmentQuery& query, Call call) {
  constexpr double margin = 1.3;  // by which to beat the tolerance at a second try
  const Blocks& blocks = comparison.blocks;
  const Index n = comparison.n;
  SketchPlan plan(comparison.layers, false, call);
  if (!plan.compresses_any()) return {};
  const double exact = exact_work(query, {n, plan.features, blocks, comparison.in_double}).cycles;
  double spent = 0;
  const auto pays = [&] {
    return plan.compresses_any() &&
           spent + sketch_cycles(n, plan.features, plan.widths, blocks) < most_to_spend * exact &&
           call.budget.fits_if_it_must(sketch_bytes(plan.features, plan.widths, blocks));
  };
  if (fitting_cycles(n, plan.features, plan.widths) > most_to_try * exact || !pays()) return {};

  for (plan.widen_to_suit_pilots(); pays();) {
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

std::vector<Sketch> stream_sketches(Layers first_rows, const Blocks& blocks, Call call) {
  SketchPlan plan(first_rows, true, call);
  const std::vector<Index> usual = plan.widths;
  plan.widen_to_suit_pilots();
  // The widest are narrowed until they fit beside the rows that wait for them. The error will tell what that cost.
  const double waiting = sizeof(float) * as_real(std::min(first_rows[0].rows, pilot_rows),
                                                 std::reduce(plan.features.begin(), plan.features.end()));
  const auto fit = [&] { return call.budget.fits(waiting + sketch_bytes(plan.features, plan.widths, blocks)); };
  for (Index most = std::ranges::max(plan.widths); plan.widths != usual && !fit(); most -= padding) {
    for (std::size_t i = 0; i < usual.size(); ++i) {
      const Index compressed = std::min(most, plan.features[i] / 2) / padding * padding;
      if (plan.widths[i] > most) plan.widths[i] = std::max(usual[i], compressed);
    }
  }
  return plan.sketches();
}

}  // namespace layersim
