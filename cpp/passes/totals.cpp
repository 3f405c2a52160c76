#include "passes/totals.hpp"

#include "passes/held_rows.hpp"
#include "plan/guards.hpp"
#include "plan/ladder.hpp"
#include "plan/routes.hpp"

namespace layersim {
namespace {

using Kind = RowPass::Kind;

// Rounding errors of repeated values add up along one sum. Parts of this many rows keep them below CCA's rank cut.
constexpr Index most_part_rows = Index{1} << 20;
constexpr double transformed_part_bytes = 64 * mebibyte;

// Norms only grow as rows are added, so rounding that is small enough now stays so.
Totals for_biased_cka(Layers layers, const Blocks& blocks, const Totals& earlier, Call call) {
  const Index seen = earlier.rows();
  const Index narrowest = std::ranges::min(widths_of(layers));
  return climb(linear_rung(needs_double(layers, call), seen + layers[0].rows, narrowest, 1), [&](Arithmetic rung) {
    BlockSums sums =
        sum_blocks(layers, blocks, recipe_for(rung, rung == Arithmetic::int16, seen), Wanted::blocks, call.team);
    const auto units =
        each(sums.layers, [](const LayerSums& layer) { return std::pair(layer.unit(), layer.source.frame->exponent); });
    Totals totals{Moments::of(std::move(sums), blocks)};
    totals.absorb(earlier, call.team);
    for (Index i = 0; i < std::ssize(layers) && rung == Arithmetic::int16; ++i) {
      const double unit = std::ldexp(units[i].first, units[i].second - totals.moments.layers[i].exponent);
      insist(rung, quiet({unit, totals.moments.squared_norm(i, i, call.team)}, 1));
    }
    return totals;
  });
}

// In a narrower arithmetic, if that keeps within the rounding that is allowed. It suits rows without far outliers.
Totals debiasable(Layers layers, const RowPass& pass, Index seen, Call call) {
  constexpr double unreflected_loss = 4;  // the roundings of a float32 run may then all go one way
  const Index n = layers[0].rows;
  const bool in_double = needs_double(layers, call) || pass.rounding < narrow_promise || n <= too_few_to_judge;
  const double sensitivity = unnormalised_sensitivity * narrow_promise / std::max(pass.rounding, narrow_promise);
  return climb(linear_rung(in_double, n, std::ranges::min(widths_of(layers)), sensitivity), [&](Arithmetic rung) {
    if (rung == Arithmetic::float64) return with_rows_held(layers, pass.blocks, call.team);
    Recipe recipe = recipe_for(rung, false, seen);
    recipe.reflected = false;
    const double allowed = pass.rounding / (rung == Arithmetic::float32 ? unreflected_loss : 1);
    BlockSums sums = sum_blocks(layers, pass.blocks, recipe, Wanted::cubics, call.team);
    for (Index i = 0; i < std::ssize(layers); ++i) {
      const Index own = pass.blocks.place(i, i);
      insist(rung, survives_debiasing(rung, {sums.layers[i].unit(), sums.norms[own]}, own_u_centred(sums, i, own),
                                      unnormalised_sensitivity, allowed));
    }
    return Totals{Moments::of(std::move(sums), pass.blocks)};
  });
}

// Layers of one width share a pass. They are read as they are, and again with a scale if that was out of range.
Totals inner_products_of(Layers layers, const Blocks& blocks, Call call) {
  Totals totals{.moments = {.blocks = blocks},
                .inner_products = Values(blocks.size()),
                .inner_exponents = std::vector<int>(layers.size())};
  const std::vector<Index> widths = widths_of(layers);
  for (auto first = widths.begin(); first != widths.end(); ++first) {
    if (std::ranges::find(widths, *first) != first) continue;
    std::vector<Index> members;
    for (Index i = 0; i < std::ssize(layers); ++i) {
      if (widths[i] == *first) members.push_back(i);
    }
    const auto member = [&](Index i) { return std::ranges::lower_bound(members, i) - members.begin(); };
    std::vector<Pair> pairs;
    for (const auto [i, j] : blocks.list()) {
      if (widths[i] != widths[j]) throw std::invalid_argument("the layers differ in width");
      if (widths[i] == *first) pairs.push_back({member(i), member(j)});
    }
    const auto sum_up = [&](const std::vector<Source>& sources) {
      const Values sums = inner_products(sources, pairs, float_rung(needs_double(layers, call)), call.team);
      bool in_range = true;
      for (std::size_t k = 0; k < pairs.size(); ++k) {
        totals.inner_products[blocks.place(members[pairs[k][0]], members[pairs[k][1]])] = sums[k];
        in_range = in_range && (pairs[k][0] != pairs[k][1] || well_within_range(sums[k]));
      }
      return in_range;
    };
    if (sum_up(each(members, [&](Index i) { return layers[i].source; }))) continue;
    sum_up(each(members, [&](Index i) {
      const Layer layer = layers[i].reframed(scaled, call.team);
      totals.inner_exponents[i] = layer.exponent();
      return layer.source;
    }));
  }
  return totals;
}

void absorb_inner_products(Totals& ours, const Totals& theirs) {
  const Blocks& blocks = ours.blocks();
  const std::vector<int> common = each_below(std::ssize(ours.inner_exponents), [&](Index i) {
    const Index own = blocks.place(i, i);
    if (ours.inner_products[own] == 0) return theirs.inner_exponents[i];
    return theirs.inner_products[own] == 0 ? ours.inner_exponents[i]
                                           : std::max(ours.inner_exponents[i], theirs.inner_exponents[i]);
  });
  for (Index b = 0; b < blocks.size(); ++b) {
    const auto in_common_units = [&, i = blocks[b][0], j = blocks[b][1]](const Totals& part) {
      const std::vector<int>& own = part.inner_exponents;
      return std::ldexp(part.inner_products[b], own[i] + own[j] - common[i] - common[j]);
    };
    ours.inner_products[b] = in_common_units(ours) + in_common_units(theirs);
  }
  ours.inner_exponents = common;
}

Moments of_difference_and_sum(Layers layers, const Blocks& blocks, Team team) {
  const auto combined = [&](double sign) {
    const auto entry = [&](Index i, Index j) {
      return row_of(layers[0].source.view, i)[j] + sign * row_of(layers[1].source.view, i)[j];
    };
    return Layer::owning(std::make_shared<Matrix>(Matrix::of(layers[0].rows, layers[0].columns, entry)), 0);
  };
  const Layer both[] = {combined(-1), combined(1)};
  return exact_moments(both, blocks, Wanted::blocks, team);
}

Totals of_part(const RowPass& pass, Layers layers, Index seen, Call call) {
  switch (pass.kind) {
    case Kind::debiasable:
      return debiasable(layers, pass, seen, call);
    case Kind::angles:
    case Kind::streamed: {
      Totals totals;
      totals.moments.blocks = pass.blocks;
      if (pass.kind == Kind::streamed) totals = with_rows_held(layers, pass.blocks, call.team);
      totals.angles = angles_of(layers, pass.blocks, call.team);
      return totals;
    }
    case Kind::differences:
      return {of_difference_and_sum(layers, pass.blocks, call.team)};
    case Kind::inner_products:
      return inner_products_of(layers, pass.blocks, call);
    case Kind::column_stats:
      return {{layers[0].rows, each(layers, [&](const Layer& layer) {
                 return column_stats(framed_here(layer, pass.geometry, call.team), call.team);
               })}};
    case Kind::sketched:
      return {sketched_moments(layers, pass.sketches, pass.blocks, call.team)};
    case Kind::noise:
      return {.noise = each(layers, [&](const Layer& layer) {
                return layer.rounded_as != nullptr ? rounding_noise(layer.source, *layer.rounded_as, call.team)
                                                   : Values(layer.columns);
              })};
    default:
      return {exact_moments(layers, pass.blocks, Wanted::blocks, call.team)};
  }
}

// How many rows to sum at a time, which is few if they must be copied first.
Index part_rows(const RowPass& pass, Layers layers, Budget& budget) {
  double row_bytes = 0;
  for (const Layer& layer : layers) row_bytes += layer.transform ? 2 * double_bytes * as_real(layer.columns) : 0;
  for (const Sketch& sketch : pass.sketches) row_bytes += double_bytes * as_real(sketch.width());
  if (pass.kind == Kind::differences) row_bytes *= 2;
  if (row_bytes == 0) return most_part_rows;
  const double bytes = std::max(transformed_part_bytes, pass.sketches.empty() ? 0 : sketched_part_rows * row_bytes);
  return std::clamp<Index>(std::lround(budget.buffer(bytes) / row_bytes), 1, most_part_rows);
}

}  // namespace

Totals Totals::copy() const {
  return {moments.copy(), each(held, [](const Matrix& rows) { return copy_of(view_of(rows)); }),
          inner_products, inner_exponents,
          noise,          angles};
}

void Totals::absorb(const Totals& earlier, Team team) {
  // Holding fewer rows makes the totals anew.
  AngleSums all_angles = std::move(angles);
  all_angles.absorb(earlier.angles);
  moments.absorb(earlier.moments, team);
  if (earlier.held_rows() > 0) absorb_held_rows(*this, earlier.held, team);
  angles = std::move(all_angles);
  if (!earlier.inner_products.empty()) absorb_inner_products(*this, earlier);
  for (std::size_t i = 0; i < earlier.noise.size(); ++i)
    std::ranges::transform(noise[i], earlier.noise[i], noise[i].begin(), std::plus());
}

Totals add_rows(const RowPass& pass, Layers layers, const Totals* earlier, Call call) {
  const Range all{0, layers[0].rows};
  const Index step = part_rows(pass, layers, call.budget);
  Totals totals;
  const auto add = [&](Layers part) {
    const Totals& before = earlier != nullptr ? *std::exchange(earlier, nullptr) : totals;
    Totals sum = pass.kind == Kind::biased_cka ? for_biased_cka(part, pass.blocks, before, call)
                                               : of_part(pass, part, before.rows(), call);
    if (pass.kind != Kind::biased_cka) sum.absorb(before, call.team);
    totals = std::move(sum);
  };
  if (all.size() <= step && std::ranges::none_of(layers, [](const Layer& x) { return x.transform != nullptr; })) {
    add(layers);
    return totals;
  }
  for_each_piece(all, step, [&](Range rows) {
    add(each(layers, [&](const Layer& layer) {
      const Layer part = layer.slice(rows);
      return layer.transform ? Layer::owning(std::make_shared<Matrix>(values_of(part, call.team)), layer.number) : part;
    }));
  });
  return totals;
}

AngleSums angles_of(Layers layers, const Blocks& blocks, Team team, double* each_cosine) {
  try {
    return sum_angles(each(layers, [](const Layer& layer) { return layer.source; }), blocks.list(), team, each_cosine);
  } catch (const BadValue&) {
    for (const Layer& layer : layers) layer.require_finite(team);
    throw;
  }
}

void reserve_moments(Layers layers, const Blocks& blocks, bool divisible, Call call) {
  const std::vector<Index> widths = widths_of(layers);
  const bool in_parts = layers[0].rows > most_part_rows || !all_in_memory(layers);
  const Index panel_rows = std::min(layers[0].rows, pass_depth(Arithmetic::int16));
  const double values =
      (in_parts ? 2 : 1) * blocks.entries(widths) + as_real(panel_rows, std::reduce(widths.begin(), widths.end()));
  call.budget.reserve(double_bytes * values, {"covariance", std::ranges::max(widths)}, divisible);
}

}  // namespace layersim
