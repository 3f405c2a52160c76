// Whether a stream is to sketch its layers, and with what. It has only its first rows to go by.
#include "passes/held_rows.hpp"
#include "plan/random.hpp"
#include "plan/routes.hpp"
#include "summaries/forecast.hpp"
#include "summaries/sketch_sizes.hpp"

namespace layersim {
namespace {

// A stream has no second try, so it fits with more care.
constexpr Index stream_steps = 3;

// A stream's first rows are less varied than scattered ones, and the directions that they miss fall as their inverse.
Index stream_pilot_rows(Index features) { return std::clamp(features + features / 2, pilot_rows, 4 * pilot_rows); }

// An exact stream works in int16, whose terms take as little as this share of a sketch's time. Going by it, and not by
// this CPU, makes streams on all machines choose alike.
constexpr double least_int16_cost = 0.4;

bool exact_totals_fit(std::span<const Index> features, const Blocks& blocks, double most_exact_bytes) {
  return double_bytes * blocks.entries(features) <= most_exact_bytes;
}

bool stream_gains(std::span<const Index> features, std::span<const Index> widths, const Blocks& blocks,
                  double most_exact_bytes) {
  if (std::ranges::equal(widths, features, std::greater())) return false;
  // With fewer terms for each value, holding the first rows would cost over a tenth of their exact products.
  constexpr double fewest_terms_a_value = 2000;
  if (!exact_totals_fit(features, blocks, most_exact_bytes)) return true;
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
      wanted[i] = as_real(usual[i]) * widening(std::max(excess, 1.));
    }
  };
  const auto widths_at = [&](double scale) {
    return each_below(std::ssize(usual), [&](Index i) {
      return compresses(usual[i], features[i]) ? width_for(scale * wanted[i], features[i]) : usual[i];
    });
  };

  if (exact_totals_fit(features, blocks, most_exact_bytes)) {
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
  const double mean_widening =
      std::inner_product(wanted.begin(), wanted.end(), usual.begin(), 0., std::plus(), std::divides()) /
      as_real(usual.size());
  for (std::size_t i = 0; i < usual.size(); ++i)
    wanted[i] = std::max(wanted[i], least_share_of_mean * mean_widening * as_real(usual[i]));
  std::vector<Index> widths = widths_at(1);
  if (exact_totals_fit(features, blocks, most_exact_bytes) && !stream_gains(features, widths, blocks, most_exact_bytes))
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
