// Whether to sketch layers for their linear kernels, and how wide each sketch must be.
#include "plan/random.hpp"
#include "plan/routes.hpp"
#include "summaries/estimates.hpp"
#include "summaries/forecast.hpp"

namespace layersim {
namespace {

// Sketches are fitted to so many scattered rows, and to the longest ones.
constexpr Index pilot_rows = 2048, longest_rows = 32;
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

// The old totals and the new, the directions, those of one layer while they are fitted, and a part's sketched rows.
double sketch_bytes(std::span<const Index> features, std::span<const Index> widths, const Blocks& blocks) {
  const Values entries = each_below(std::ssize(features), [&](Index i) {
    return compresses(widths[i], features[i]) ? as_real(features[i], widths[i]) : 0;
  });
  const double rows = as_real(sketched_part_rows, std::reduce(widths.begin(), widths.end()));
  return double_bytes * (2 * blocks.entries(widths) + total(entries) / 2 + 3 * std::ranges::max(entries) + 2 * rows);
}

// Up to so many of these rows, in random order. Any that is far longer than the others is a leading direction by
// itself, so the longest come first.
std::vector<Index> pilot_of(const Layer& rows, Index count, Call call) {
  Values squares(rows.rows);
  row_squares(rows.reframed(roughly_centred, call.team).source, squares.data(), call.team);
  if (!std::isfinite(total(squares))) rows.require_finite(call.team);
  std::vector<Index> chosen = places_of_largest(squares, longest_rows);
  std::ranges::copy(RandomOrder(rows.rows, call.tolerance.seed).first(std::min(rows.rows, count)),
                    std::back_inserter(chosen));
  return chosen;
}

// A sketch that is fitted to all but the last few of the chosen rows, and the error that those lead one to expect.
std::pair<Sketch, double> tried_sketch(const Layer& rows, const std::vector<Index>& chosen, Index width,
                                       std::uint64_t seed, Team team) {
  constexpr Index tried_share = 4, fewest_to_try = 64;
  const Index count = std::ssize(chosen) / tried_share;
  const auto first_tried = chosen.end() - (count < fewest_to_try ? 0 : count);
  Sketch sketch = fitted_sketch(rows.take({chosen.begin(), first_tried}), width, 1, seed, team);
  if (sketch.random == 0 || first_tried == chosen.end()) return {std::move(sketch), 0};
  const Layer tried = rows.take({first_tried, chosen.end()});
  const double share = missed_share(sketched_moments({&tried, 1}, {&sketch, 1}, Blocks({{0, 0}}), team), sketch);
  return {std::move(sketch), error_times_width * std::sqrt(share) / as_real(width)};
}

// The sketches of layers that can be read again.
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
  SketchPlan plan(comparison.layers, call);
  if (!plan.compresses_any()) return {};
  const double exact = exact_work(query, {n, plan.features, blocks, comparison.in_double}).cycles;
  double spent = 0;
  const auto pays = [&] {
    return plan.compresses_any() &&
           spent + sketch_cycles(n, plan.features, plan.widths, blocks) < most_to_spend * exact &&
           call.budget.fits_if_it_must(sketch_bytes(plan.features, plan.widths, blocks));
  };
  if (fitting_cycles(n, plan.features, plan.widths) > most_to_try * exact || !pays()) return {};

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

Index stream_pilot_rows(Index widest) {
  // A stream's first rows are less varied than scattered ones, and the directions that they miss fall as their inverse.
  constexpr Index most = 4 * pilot_rows;
  return std::clamp(widest + widest / 2, pilot_rows, most);
}

std::vector<Sketch> stream_sketches(const std::function<Layer(Index)>& first_rows, std::span<const Index> features,
                                    const Blocks& blocks, Call call) {
  // It has no second try, so it fits with more care, and leaves room for later rows to differ.
  constexpr Index steps = 3;
  constexpr double margin = 1.5;
  constexpr double modest_bytes = 3.1e9;  // which any workstation can spare for meeting the tolerance
  const auto pilot = [&](const Layer& rows) { return pilot_of(rows, stream_pilot_rows(rows.columns), call); };
  const std::vector<Index> usual = usual_sketch_widths(features, call.tolerance.allowed);
  std::vector<Index> widths = each_below(std::ssize(usual), [&](Index i) {
    if (!compresses(usual[i], features[i])) return usual[i];
    const Layer rows = first_rows(i);
    // The sketch must suit the rows to come, so it is tried on the last ones that there are.
    std::vector<Index> chosen = pilot(rows);
    std::ranges::sort(chosen);
    const double error = tried_sketch(rows, chosen, usual[i], branch(call.tolerance.seed, -1 - i), call.team).second;
    return widened(usual[i], margin * error / call.tolerance.allowed, features[i]);
  });

  // The widest are narrowed until they fit. The error will tell what that cost.
  const auto fit = [&] {
    const double bytes = sketch_bytes(features, widths, blocks);
    return bytes <= modest_bytes ? call.budget.fits_if_it_must(bytes) : call.budget.fits(bytes);
  };
  for (Index most = padded(std::ranges::max(widths)); widths != usual && !fit(); most -= padding) {
    for (std::size_t i = 0; i < usual.size(); ++i) {
      if (widths[i] > most) widths[i] = std::max(usual[i], std::min(most, features[i] / 2 / padding * padding));
    }
  }
  return each_below(std::ssize(widths), [&](Index i) {
    const Layer rows = first_rows(i);
    return fitted_sketch(rows.take(pilot(rows)), widths[i], steps, branch(call.tolerance.seed, i), call.team);
  });
}

}  // namespace layersim
