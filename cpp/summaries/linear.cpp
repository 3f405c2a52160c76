// The linear kernel, by whichever route is cheaper and in the cheapest arithmetic that is exact enough.
#include "passes/held_rows.hpp"
#include "plan/guards.hpp"
#include "plan/ladder.hpp"
#include "plan/routes.hpp"
#include "summaries/alignments.hpp"

namespace layersim {
namespace {

// A debiased score on the feature route usually feels rounding this much more than a biased one.
constexpr double debiasing_sensitivity = 1.5;
constexpr Index pilot_rows = 64;

Alignments from_sums(const BlockSums& sums, const Blocks& blocks) {
  Alignments found{blocks, sums.norms, each(sums.layers, [](const LayerSums& layer) {
                     return Alignments::OfKernel{.trace = layer.trace(),
                                                 .log_scale = 2. * layer.source.frame->exponent};
                   })};
  for (const Block& block : sums.blocks) {
    if (block.symmetric()) found.kernels[block.left].quartic = block.row_squares_product;
  }
  for (Index i = 0; i < std::ssize(found.kernels); ++i) {
    if (!(found.kernels[i].trace > 0)) found.clear(i);
  }
  return found;
}

void debias(Alignments& found, const BlockSums& sums, Index n) {
  for (Index b = 0; b < found.blocks.size(); ++b) {
    const Block& block = sums.blocks[b];
    const double traces = found.kernels[block.left].trace * found.kernels[block.right].trace;
    found.products[b] = u_centred(found.products[b], block.row_squares_product, traces, n);
  }
}

// Debiased. Layers whose terms cancel by more than the tolerance allows get products of zero, and are listed.
std::pair<Alignments, std::vector<Index>> from_totals(const Totals& totals, double tolerance, Team team) {
  constexpr double only_rounding = 1e-13;
  const UCentred sums = u_centred(totals, team);
  Alignments found{totals.blocks(), sums.products,
                   each(sums.exponents, [](int exponent) { return Alignments::OfKernel{.log_scale = 2. * exponent}; })};
  std::vector<Index> doubtful;
  for (Index i = 0; i < std::ssize(found.kernels); ++i) {
    const double own = sums.products[found.blocks.place(i, i)];
    if (sums.sizes[i] * moment_rounding <= tolerance * own) continue;
    doubtful.push_back(i);
    found.clear(i);
    if (own > only_rounding * sums.sizes[i]) found.unsettled.emplace_back(i, "cancels");
  }
  return {std::move(found), std::move(doubtful)};
}

void take_diagonals(Alignments& found, const Alignments& biased) {
  for (std::size_t i = 0; i < found.kernels.size(); ++i) {
    found.kernels[i].trace = biased.kernels[i].trace;
    found.kernels[i].quartic = biased.kernels[i].quartic;
  }
}

// Whether the rounding of the Gram matrix's entries, which goes with ‖xᵢ‖‖xⱼ‖, shows in what U-centring leaves of it.
bool rounding_shows(const Alignments& found, Index layer, double tolerance) {
  const Alignments::OfKernel& kernel = found.kernels[layer];
  const double off_diagonal = square(kernel.trace) - kernel.quartic;
  return square(sum_rounding) * off_diagonal > square(tolerance) * found.product(layer, layer);
}

// A centred layer, moved to have its origin at a row near the mean. An outlier drags the mean far from all the other
// rows, but such a row is one of them.
Layer about_central_row(Layer centred, Call call) {
  Transform moved{.centre = centred.transform ? centred.transform->centre : column_stats(centred, call.team)};
  const Layer some = call.passes.sample(centred, pilot_rows);
  Values squares(some.rows);
  row_squares(framed_by(some, moved, call.team).source, squares.data(), call.team);
  const Index central = std::ranges::min_element(squares) - squares.begin();

  moved.centre.shift = moved.centre.offset = Values(centred.columns);
  const Matrix row = values_of(framed_by(some.slice({central, central + 1}), moved, call.team), call.team);
  std::ranges::copy(row[0], moved.centre.shift.begin());
  if (centred.in_memory()) return framed_by(centred, moved, call.team);
  centred.transform = std::make_shared<const Transform>(std::move(moved));
  return centred;
}

struct LinearJob {
  Layers layers;
  const Blocks& blocks;
  bool debiased;
  double sensitivity;
  bool in_double;
  Call call;
  Arithmetic lowest_rung = Arithmetic::int16;

  [[nodiscard]] Alignments run() const {
    const std::vector<Index> widths = widths_of(layers);
    const Index narrowest = std::ranges::min(widths);
    if (takes_features(n(), widths, float_rung(in_double))) {
      if (auto found = feature_route(std::max(lowest_rung, feature_rung(narrowest)))) return std::move(*found);
    }
    // Here each sample is a lane, and a block of depth holds features.
    Arithmetic rung = std::max(lowest_rung, linear_rung(in_double, std::max(block_depth, narrowest), n(), sensitivity));
    if (rung == Arithmetic::int16 && debiased && (sensitivity > 1 || n() < 6 * pilot_rows || plainly_too_noisy()))
      rung = Arithmetic::float32;
    return sample_route(rung);
  }

  // Without the layers' own norms, which are half the work, where that is quickest and known to be exact enough.
  [[nodiscard]] std::optional<Alignments> between_layers() const {
    if (!all_in_memory(layers)) return {};
    const std::vector<Index> widths = widths_of(layers);
    const bool has_own = std::ranges::any_of(blocks.list(), [](Pair pair) { return pair[0] == pair[1]; });
    const double cross_sensitivity = has_own ? sensitivity : between_sensitivity;
    Arithmetic first_rung = linear_rung(in_double, n(), std::ranges::min(widths), cross_sensitivity);
    // Few rows cancel too much for float32. The sample route can keep to it, so this one must then win by twice.
    const bool widened = debiased && !in_double && 2 * n() < 3 * std::ranges::max(widths);
    if (!takes_features(widened ? n() / 2 : n(), widths, float_rung(in_double))) return {};
    if (widened) first_rung = Arithmetic::float64;

    reserve_moments(layers, blocks, blocks.size() > 1, call);
    const std::vector<Layer> centred = centred_if_debiased();
    const Layers read = debiased ? centred : layers;
    return climb(first_rung, [&](Arithmetic rung) -> std::optional<Alignments> {
      const BlockSums sums = norms(read, blocks, rung);
      Alignments found = from_sums(sums, blocks);
      if (debiased) debias(found, sums, n());
      if (rung != Arithmetic::int16 && (!debiased || (rung == Arithmetic::float64 && stands_out(found, sums))))
        return found;
      for (Index i = 0; i < std::ssize(layers); ++i) {
        if (is_exact_enough(read[i], sums, i, rung, cross_sensitivity)) continue;
        if (rung == Arithmetic::int16) throw TooCoarse();
        return {};
      }
      return found;
    });
  }

  // A debiased product that is exact enough beside itself is so beside the layers' norms.
  [[nodiscard]] bool stands_out(const Alignments& found, const BlockSums& sums) const {
    for (Index b = 0; b < blocks.size(); ++b) {
      const double traces = found.kernels[blocks[b][0]].trace * found.kernels[blocks[b][1]].trace;
      const double size = std::sqrt(sums.norms[b] * traces) + 2 * sums.blocks[b].row_squares_product;
      if (!(size * moment_rounding < tolerance() * std::abs(found.products[b]))) return false;
    }
    return true;
  }

  [[nodiscard]] Index n() const { return layers[0].rows; }
  [[nodiscard]] double tolerance() const { return tolerances(in_double).score; }

  [[nodiscard]] Arithmetic feature_rung(Index narrowest) const {
    return linear_rung(in_double, n(), narrowest, sensitivity * (debiased ? debiasing_sensitivity : 1));
  }
  [[nodiscard]] bool takes_features(Index rows, std::span<const Index> widths, Arithmetic rung) const {
    return takes_feature_route(rows, widths, blocks, rung, call.budget,
                               [this](double bytes) { return call.passes.can_merge(bytes); });
  }

  // The debiased formula needs each row's length about the exact mean.
  [[nodiscard]] std::vector<Layer> centred_if_debiased() const {
    return each(debiased ? layers : Layers(), [&](const Layer& x) { return x.reframed(finely_centred, call.team); });
  }

  [[nodiscard]] BlockSums norms(Layers some, const Blocks& wanted, Arithmetic rung) const {
    const Progress progress(call.budget, as_real(n()) * wanted.terms(widths_of(some)), "moments");
    return sum_blocks(some, wanted, recipe_for(rung, rung == Arithmetic::int16), Wanted::norms, call.team);
  }

  // Whether a layer's own norm, or what debiasing leaves of it, is large beside its rounding. A larger norm loses a
  // smaller share, so a floor will do.
  [[nodiscard]] bool is_exact_enough(const Layer& layer, const BlockSums& all, Index i, Arithmetic rung,
                                     double cross_sensitivity) const {
    const LayerSums& sums = all.layers[i];
    const auto leaves_enough = [&](double norm) {
      const double left = debiased ? u_centred(norm, sums.quartic, square(sums.trace()), n()) : norm;
      return survives_debiasing(rung, {sums.unit(), norm}, left, cross_sensitivity, tolerance());
    };
    if (blocks.has(i, i)) return leaves_enough(all.norms[blocks.place(i, i)]);
    if (leaves_enough(inner(sums.squares, sums.squares))) return true;
    if (layer.columns > n()) return false;  // its own block would cost more than starting again
    const Blocks own({{0, 0}});
    reserve_moments({&layer, 1}, own, false, call);
    return leaves_enough(norms({&layer, 1}, own, rung).norms[0]);
  }

  // Gives nothing if a debiased score cancels too much for it.
  [[nodiscard]] std::optional<Alignments> feature_route(Arithmetic first_rung) const {
    using Kind = RowPass::Kind;
    std::optional<Alignments> found;
    if (all_in_memory(layers)) {
      reserve_moments(layers, blocks, blocks.divisible(), call);
      const std::vector<Layer> centred = centred_if_debiased();
      const bool sound = climb(first_rung, [&](Arithmetic rung) {
        const BlockSums sums = norms(debiased ? centred : layers, blocks, rung);
        found = from_sums(sums, blocks);
        if (!debiased && rung != Arithmetic::int16) return true;
        const Values units = each(sums.layers, [](const LayerSums& layer) { return layer.unit(); });
        if (!debiased && mend_noisy_pairs(*found, units)) return true;
        const Values biased = found->products;
        if (debiased) debias(*found, sums, n());
        bool survives = true;
        for (Index i = 0; i < std::ssize(layers); ++i) {
          const Index own = blocks.place(i, i);
          survives = survives &&
                     survives_debiasing(rung, {units[i], biased[own]}, found->products[own], sensitivity, tolerance());
        }
        insist(rung, survives);
        return survives;
      });
      if (sound) return found;
    } else if (!debiased) {
      const RowPass pass{sensitivity > 1 ? Kind::exact : Kind::biased_cka, blocks};
      return from_moments(totals_of(pass, layers, blocks.divisible(), call).moments, call.team);
    }
    auto [exact, doubtful] =
        from_totals(totals_of({Kind::debiasable, blocks}, layers, blocks.divisible(), call), tolerance(), call.team);
    if (!doubtful.empty()) return {};
    if (found) take_diagonals(exact, *found);
    return std::move(exact);
  }

  [[nodiscard]] Alignments sample_route(Arithmetic first_rung) const {
    const std::vector<Layer> centred = framed(layers, Geometry::euclidean, call);
    return climb(first_rung, [&](Arithmetic rung) {
      const GramOptions options{.mixed = rung == Arithmetic::int16 && !debiased, .divisible = blocks.divisible()};
      auto grams = call.passes.grams(centred, rung, options, call);
      Alignments found = tile_products(*grams);
      if (rung == Arithmetic::float64) {
        grams.reset();
        if (debiased) mend_dragged_means(found, centred);
        return found;
      }

      Values units(layers.size());
      bool all_quiet = true;
      for (Index i = 0; i < grams->size(); ++i) {
        const double norm = found.product(i, i);
        insist(rung, !debiased || entries_survive_debiasing(grams->squares(i), layers[i].columns, norm));
        units[i] = debiased ? debiased_unit({grams->unit(i), norm}, found.kernels[i].quartic) : grams->unit(i);
        all_quiet = all_quiet && quiet({units[i], norm}, sensitivity);
      }
      grams.reset();
      insist(rung, all_quiet || mend_noisy_pairs(found, units));
      return found;
    });
  }

  // U-centring ignores the origin, so the products are done again about a better one if the mean cost too many digits.
  void mend_dragged_means(Alignments& found, std::vector<Layer> centred) const {
    bool moved = false;
    for (Index i = 0; i < std::ssize(centred); ++i) {
      if (!rounding_shows(found, i, tolerance())) continue;
      centred[i] = about_central_row(std::move(centred[i]), call);
      moved = true;
    }
    if (!moved) return;
    Alignments again =
        tile_products(*call.passes.grams(centred, Arithmetic::float64, {.divisible = blocks.divisible()}, call));
    take_diagonals(again, found);
    found = std::move(again);
  }

  [[nodiscard]] Alignments tile_products(Grams& grams) const {
    KernelJob job{
        .kernels = kernels_of(Kernel::Kind::linear, grams.size()), .pairs = blocks.list(), .with_row_sums = debiased};
    Alignments found{blocks};
    if (debiased) {
      found =
          centred_pass(grams, std::move(job), grams.size(), true, tolerance(), call).alignments(blocks, grams.size());
    } else {
      // The features are centred, and so are their Gram matrices.
      const KernelSums sums = grams.sums(std::move(job), call);
      found.products = each_below(blocks.size(), [&](Index b) {
        return 2 * sums.products[b] + inner(sums.diagonals[blocks[b][0]], sums.diagonals[blocks[b][1]]);
      });
    }
    found.kernels = each_below(grams.size(), [&](Index i) {
      const std::span<const double> squares = grams.squares(i);
      return Alignments::OfKernel{total(squares), inner(squares, squares), 2. * grams.exponents[i]};
    });
    for (Index i = 0; i < grams.size(); ++i) {
      if (!(found.kernels[i].trace > 0)) found.clear(i);
    }
    return found;
  }

  // The pairs whose CKA may not be exact enough in int16, and their layers.
  [[nodiscard]] std::pair<std::vector<Pair>, std::vector<Index>> noisy(const Alignments& found,
                                                                       const Values& units) const {
    std::vector<Pair> pairs;
    std::vector<char> involved(layers.size());
    for (const auto [i, j] : blocks.list()) {
      if (i == j ||
          quiet_pair({units[i], found.product(i, i)}, {units[j], found.product(j, j)}, found.product(i, j), debiased))
        continue;
      pairs.push_back({i, j});
      involved[i] = involved[j] = 1;
    }
    std::vector<Index> chosen;
    for (Index i = 0; i < std::ssize(layers) && !pairs.empty(); ++i) {
      if (involved[i] != 0) chosen.push_back(i);
    }
    return {std::move(pairs), std::move(chosen)};
  }

  // Does again the CKAs that int16 was too coarse for, unless they involve every layer.
  [[nodiscard]] bool mend_noisy_pairs(Alignments& found, const Values& units) const {
    if (sensitivity > 1) return false;
    const auto both = noisy(found, units);
    const std::vector<Index>& chosen = both.second;
    if (chosen.empty() || chosen.size() == layers.size()) return chosen.empty();
    const auto place = [&](Index i) { return std::ranges::lower_bound(chosen, i) - chosen.begin(); };
    const std::vector<Pair> among = each(both.first, [&](Pair pair) { return Pair{place(pair[0]), place(pair[1])}; });
    const std::vector<Layer> some = each(chosen, [&](Index i) { return layers[i]; });
    const Alignments again =
        LinearJob{some, Blocks::with_own(among), debiased, 1, in_double, call, Arithmetic::float32}.run();
    // The layers' own norms stay, since their errors partly cancel those of the other pairs.
    for (const auto [a, b] : among) {
      const double norms = found.product(chosen[a], chosen[a]) * found.product(chosen[b], chosen[b]);
      found.products[blocks.place(chosen[a], chosen[b])] =
          again.product(a, b) * std::sqrt(norms / (again.product(a, a) * again.product(b, b)));
    }
    return true;
  }

  // Whether a few rows already show that most debiased CKAs in int16 would have to be done again.
  [[nodiscard]] bool plainly_too_noisy() const {
    constexpr Index pilot_share = 16;
    constexpr double margin = 1.3;  // for luck, and because the coarsest unit of many rows is above that of a few
    if (!all_in_memory(layers)) return false;
    std::vector<Index> rows = fixed_shuffle(n());
    rows.resize(std::max(pilot_rows, n() / pilot_share));
    const auto pilot = each(layers, [&](const Layer& x) { return framed(x.take(rows), Geometry::euclidean, call); });
    LocalGrams grams(pilot, Arithmetic::int16, {.divisible = blocks.divisible()}, call);
    Alignments found = tile_products(grams);
    const double growth = as_real(n()) / as_real(rows.size());
    for (double& product : found.products) product *= square(growth);
    const Values units = each_below(grams.size(), [&](Index i) {
      return debiased_unit({margin * grams.unit(i), found.product(i, i)}, growth * found.kernels[i].quartic);
    });
    return 2 * noisy(found, units).second.size() > layers.size();
  }
};

}  // namespace

Alignments from_moments(const Moments& moments, Team team) {
  Alignments found{moments.blocks,
                   each(moments.products, [&](const Matrix& m) { return squared_norm(view_of(m), team); })};
  found.kernels = each_below(std::ssize(moments.layers), [&](Index i) {
    const double quartic = moments.blocks.has(i, i) ? moments.quartics[moments.blocks.place(i, i)] : 0;
    if (!(moments.layers[i].trace() > 0)) found.clear(i);
    return Alignments::OfKernel{moments.layers[i].trace(), quartic, 2. * moments.layers[i].exponent};
  });
  return found;
}

Alignments linear_alignments(Comparison& comparison, bool debiased, bool normalised, Call call) {
  const auto biased = [&] { return from_moments(*comparison.moments(comparison.blocks, call), call.team); };
  if (!comparison.rereadable()) {
    if (!debiased) return biased();
    Alignments found = from_totals(*comparison.totals, comparison.tolerance(), call.team).first;
    take_diagonals(found, biased());
    return found;
  }
  const auto tall = [&](const Layer& layer) { return layer.columns <= comparison.n; };
  if (comparison.shared == Needs::blocks && !debiased && std::ranges::all_of(comparison.layers, tall)) return biased();

  const double sensitivity = normalised ? 1 : unnormalised_sensitivity;
  if (!normalised && !comparison.shared) {
    const Blocks between(comparison.pairs);
    auto found =
        LinearJob{comparison.layers, between, debiased, sensitivity, comparison.in_double, call}.between_layers();
    if (found) return std::move(*found);
  }
  return LinearJob{comparison.layers, comparison.blocks, debiased, sensitivity, comparison.in_double, call}.run();
}

Alignments rough_linear_alignment(const Layer& layer, Call call) {
  Passes in_memory;
  Budget unlimited;
  const Call local{call.team, unlimited, in_memory, false};
  return LinearJob{{&layer, 1}, Blocks({{0, 0}}), false, 1, false, local, Arithmetic::float32}.run();
}

Alignments feature_alignments(Comparison& comparison, Call call) {
  const Blocks& blocks = comparison.blocks;
  Alignments found{blocks, {}, std::vector<Alignments::OfKernel>(comparison.layers.size())};
  if (comparison.rereadable()) {
    found.products =
        call.passes.totals({RowPass::Kind::inner_products, blocks}, comparison.layers, call).inner_products;
    return found;
  }
  const auto moments = comparison.moments(blocks, call);
  // A mean may be far larger than the spread that set the units.
  std::vector<int> exponents;
  const std::vector<Values> means = each(moments->layers, [&](const ColumnStats& layer) {
    Values mean = each_below(layer.width(), [&](Index j) {
      return std::ldexp(layer.shift[j] + layer.offset[j], layer.exponents[j] - layer.exponent);
    });
    double size = std::sqrt(layer.trace());
    for (const double value : mean) size = std::max(size, std::abs(value));
    exponents.push_back(size > 0 ? std::ilogb(size) : 0);
    for (double& value : mean) value = std::ldexp(value, -exponents.back());
    return mean;
  });
  found.products = each_below(blocks.size(), [&](Index b) {
    const Matrix& block = moments->products[b];
    const auto [i, j] = blocks[b];
    if (block.rows != block.columns) throw std::invalid_argument("the layers differ in width");
    const double trace = total(each_below(block.rows, [&](Index k) { return block(k, k); }));
    return std::ldexp(trace, -exponents[i] - exponents[j]) + as_real(moments->n) * inner(means[i], means[j]);
  });
  return found;
}

}  // namespace layersim
