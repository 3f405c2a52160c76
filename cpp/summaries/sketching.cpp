// Whether to sketch layers for their linear kernels, and how wide each sketch must be.
#include "passes/held_rows.hpp"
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

double direction_entries(Index features, Index width) {
  return compresses(width, features) ? as_real(features, width) : 0;
}

// Subspace iteration multiplies the rows once, and twice more for each step.
constexpr double row_products(Index rows, Index steps) { return as_real(rows, 1 + 2 * steps); }

// Of sketches that are fitted to so many rows, with so many products of those.
double fitting_cycles(double row_products, std::span<const Index> features, std::span<const Index> widths) {
  constexpr double cycles_a_random_number = 40, set_up = 1e6;
  constexpr double leading_share = 0.5, orthonormalising_products = 6;
  double cycles = 0;
  for (std::size_t i = 0; i < features.size(); ++i) {
    const double entries = direction_entries(features[i], widths[i]);
    const double terms = leading_share * row_products + orthonormalising_products * as_real(widths[i]);
    cycles += set_up + entries * (terms * cycles_per_term(Arithmetic::float32) + cycles_a_random_number);
  }
  return cycles;
}

// That one row takes, to be projected and then added to the totals.
double sketch_terms(std::span<const Index> features, std::span<const Index> widths, const Blocks& blocks) {
  return std::inner_product(features.begin(), features.end(), widths.begin(), blocks.terms(widths), std::plus(),
                            direction_entries);
}

// The old totals and the new, the directions, those of one layer while they are fitted, and a part's sketched rows.
double sketch_bytes(std::span<const Index> features, std::span<const Index> widths, const Blocks& blocks) {
  const Values entries =
      each_below(std::ssize(features), [&](Index i) { return direction_entries(features[i], widths[i]); });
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

// A stream has no second try, so it fits with more care.
constexpr Index stream_steps = 3;

// A stream's first rows are less varied than scattered ones, and the directions that they miss fall as their inverse.
Index stream_pilot_rows(Index features) { return std::clamp(features + features / 2, pilot_rows, 4 * pilot_rows); }

// An exact stream works in int16, whose terms take as little as this share of a sketch's time. Going by it, and not by
// this CPU, makes streams on all machines choose alike.
constexpr double least_int16_cost = 0.4;

bool stream_gains(std::span<const Index> features, std::span<const Index> widths, const Blocks& blocks,
                  double most_exact_bytes) {
  if (std::ranges::equal(widths, features, std::greater())) return false;
  // With fewer terms for each value, holding the first rows would cost over a tenth of their exact products.
  constexpr double fewest_terms_a_value = 2000;
  if (double_bytes * blocks.entries(features) > most_exact_bytes) return true;
  return blocks.terms(features) > fewest_terms_a_value * as_real(std::reduce(features.begin(), features.end())) &&
         sketch_terms(features, widths, blocks) < most_to_spend * least_int16_cost * blocks.terms(features);
}

// The least error that a sketch of this width can be expected to give, from a few rows. It misses nearly all of a layer
// whose variance is spread evenly over far more directions than it has.
double least_error(const Layer& rows, Index width, Call call) {
  const Layer few = rows.take(RandomOrder(rows.rows, call.tolerance.seed).first(std::min(rows.rows, tile_side)));
  const Alignments own = rough_linear_alignment(few, call);
  const double trace = own.kernels[0].trace;
  const double norm =
      few.rows > padding ? u_centred(own.products[0], own.kernels[0].quartic, square(trace), few.rows) : 0;
  const double share = 1 - as_real(width) / effective_dimension(trace, norm);
  return error_times_width * std::sqrt(std::max(share, 0.)) / as_real(width);
}

}  // namespace

std::vector<Index> usual_sketch_widths(std::span<const Index> features, double allowed) {
  constexpr double width_at_a_thousandth = 256;
  return each(features, [&](Index count) {
    return width_for(width_at_a_thousandth * std::pow(1e-3 / allowed, growth_power), count);
  });
}

double sketch_cycles(Index n, std::span<const Index> features, std::span<const Index> widths, const Blocks& blocks) {
  constexpr double cycles_a_feature = 1, cycles_a_coordinate = 4;  // to read them, and to write and read them again
  const auto sum = [](std::span<const Index> counts) { return as_real(std::reduce(counts.begin(), counts.end())); };
  const double a_row = sketch_terms(features, widths, blocks) * cycles_per_term(Arithmetic::float32) +
                       cycles_a_feature * sum(features) + cycles_a_coordinate * sum(widths);
  return fitting_cycles(row_products(std::min(n, pilot_rows), 1), features, widths) + as_real(n) * a_row;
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

std::optional<StreamPlan> stream_plan(std::span<const Index> features, const Blocks& blocks, double allowed,
                                      double most_exact_bytes) {
  std::vector<Index> widths = usual_sketch_widths(features, allowed);
  if (!stream_gains(features, widths, blocks, most_exact_bytes)) return {};
  // It waits for enough rows to repay the trial and the fitting, so that it is not the slower if it ends just then.
  // Finding the dominant patterns costs about as much as one more step.
  const Index pilot = stream_pilot_rows(std::ranges::max(features));
  const double fitting = fitting_cycles(row_products(pilot, 1), features, widths) +
                         fitting_cycles(row_products(pilot, stream_steps + 1), features, widths);
  const double exact = least_int16_cost * blocks.terms(features);
  const double saved = std::max(exact - sketch_terms(features, widths, blocks), (1 - most_to_spend) * exact);
  const Index repaying = std::llround(fitting / cycles_per_term(Arithmetic::float32) / saved);
  return StreamPlan{std::move(widths), std::clamp(repaying, pilot, 8 * pilot_rows)};
}

std::vector<Sketch> stream_sketches(const std::function<Layer(Index)>& first_rows, std::span<const Index> features,
                                    const Blocks& blocks, double most_exact_bytes, Call call) {
  constexpr double margin = 1.5;          // for later rows to differ
  constexpr double modest_bytes = 3.1e9;  // which any workstation can spare for meeting the tolerance
  constexpr double narrowing = 0.99;
  const auto pilot = [&](const Layer& rows) { return pilot_of(rows, stream_pilot_rows(rows.columns), call); };
  const std::vector<Index> usual = usual_sketch_widths(features, call.tolerance.allowed);
  Values wanted(usual.begin(), usual.end());
  const auto want = [&](auto error_of) {
    for (Index i = 0; i < std::ssize(usual); ++i) {
      if (!compresses(usual[i], features[i])) continue;
      const double excess = margin * error_of(first_rows(i), i) / call.tolerance.allowed;
      wanted[i] = as_real(usual[i]) * std::pow(std::max(excess, 1.), growth_power);
    }
  };
  const auto widths_at = [&](double scale) {
    return each_below(std::ssize(usual), [&](Index i) {
      return compresses(usual[i], features[i]) ? width_for(scale * wanted[i], features[i]) : usual[i];
    });
  };

  if (double_bytes * blocks.entries(features) <= most_exact_bytes) {
    want([&](const Layer& rows, Index i) { return least_error(rows, usual[i], call); });
    if (!stream_gains(features, widths_at(1), blocks, most_exact_bytes)) return {};
  }
  DominantPatterns patterns;
  want([&](const Layer& rows, Index i) {
    // The sketch must suit the rows to come, so it is tried on the last ones that there are.
    std::vector<Index> chosen = pilot(rows);
    std::ranges::sort(chosen);
    patterns.add(rows, branch(call.tolerance.seed, std::ssize(usual) + i), call.team);
    return tried_sketch(rows, chosen, usual[i], branch(call.tolerance.seed, -1 - i), call.team).second;
  });
  // A trial sees a layer without its partners, and flatters one that has a few dominant directions.
  constexpr double least_share_of_mean = 0.95;
  const double widening =
      std::inner_product(wanted.begin(), wanted.end(), usual.begin(), 0., std::plus(), std::divides()) /
      as_real(usual.size());
  for (std::size_t i = 0; i < usual.size(); ++i)
    wanted[i] = std::max(wanted[i], least_share_of_mean * widening * as_real(usual[i]));
  std::vector<Index> widths = widths_at(1);
  if (!stream_gains(features, widths, blocks, most_exact_bytes) &&
      double_bytes * blocks.entries(features) <= most_exact_bytes)
    return {};

  // All are narrowed alike until they fit, which keeps the worst error least. That error will tell what it cost.
  const auto fit = [&] {
    const double bytes = sketch_bytes(features, widths, blocks);
    if (bytes <= sketch_bytes(features, usual, blocks)) return true;
    return bytes <= modest_bytes ? call.budget.fits_if_it_must(bytes) : call.budget.fits(bytes);
  };
  for (double scale = narrowing; !fit(); scale *= narrowing) widths = widths_at(scale);
  return each_below(std::ssize(widths), [&](Index i) {
    const Layer rows = first_rows(i);
    return fitted_sketch(rows.take(pilot(rows)), widths[i], stream_steps, branch(call.tolerance.seed, i), call.team,
                         patterns.covariances(rows, call.team));
  });
}

}  // namespace layersim
