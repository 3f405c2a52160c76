#include "summaries/alignments.hpp"

#include "summaries/estimates.hpp"

namespace layersim {
namespace {

using Kind = AlignmentQuery::Kind;

// The kernels that a comparison needs. A layer has two if its geometry differs between the sides of a pair.
struct Sides {
  std::vector<Index> layers;
  std::vector<Geometry> geometries;
  std::vector<Pair> pairs;

  Sides(const Comparison& comparison, std::array<Geometry, 2> geometry) {
    std::array<std::vector<Index>, 2> places;
    places.fill(std::vector<Index>(comparison.layers.size(), -1));
    const auto place = [&](Index layer, Index side) {
      Index& known = places[geometry[0] == geometry[1] ? 0 : side][layer];
      if (known >= 0) return known;
      layers.push_back(layer);
      geometries.push_back(geometry[side]);
      return known = std::ssize(layers) - 1;
    };
    pairs = each(comparison.pairs, [&](Pair pair) { return Pair{place(pair[0], 0), place(pair[1], 1)}; });
  }
};

Alignments of_one_kernel(const AlignmentQuery& query, Comparison& comparison, Call call) {
  switch (query.kind) {
    case Kind::precomputed:
      return precomputed_alignments(comparison, query.debiased, call);
    case Kind::distance:
      return distance_alignments(comparison, query, call);
    case Kind::gradient:
      return gradient_alignments(comparison, query.debiased, call);
    case Kind::features:
      return feature_alignments(comparison, call);
    default:
      return linear_alignments(comparison, query.debiased, query.normalised, call);
  }
}

// To within the call's tolerance, if there is one and it saves time. A stream that sketched its rows has no other way.
std::optional<std::vector<Alignments>> estimated(const AlignmentQuery& query, Comparison& comparison, Call call) {
  if (!comparison.sketches.empty())
    return std::vector{from_sketches(comparison.totals->moments, comparison.sketches, query, call.team)};
  if (!call.tolerance || !comparison.rereadable() || query.kind == Kind::features || query.kind == Kind::precomputed)
    return {};
  if (query.kind == Kind::linear) {
    // Another measure may need the whole moments anyway.
    auto found = comparison.shared == Needs::blocks ? std::nullopt : sketched_alignments(comparison, query, call);
    return found ? std::optional(std::vector{std::move(*found)}) : std::nullopt;
  }
  std::vector<Layer> layers = comparison.layers;
  if (query.kind == Kind::gradient) {
    if (widths_of(comparison.gradients) != widths_of(layers)) return {};
    layers.insert(layers.end(), comparison.gradients.begin(), comparison.gradients.end());
  }
  const std::vector geometries(layers.size(), query.kind == Kind::gradient ? Geometry::uncentred : Geometry::euclidean);
  return sampled_alignments(layers, geometries, comparison.pairs, query, call);
}

// The name of the message for a kernel of zeros.
const char* cause_of_zero(const AlignmentQuery& query) {
  if (query.debiased) return "vanishing";
  if (query.kind == Kind::gradient) return "constant_with_gradients";
  if (query.kind == Kind::dissimilarity) return "uniform";
  return query.kind == Kind::features ? "zeros" : "constant";
}

// `pairs` are of the kernels, and layer_of(kernel) gives each one's layer.
template <class LayerOf>
Summary cells_of(const AlignmentQuery& query, const Alignments& found, std::span<const Pair> pairs, LayerOf layer_of,
                 Index n) {
  const bool has_norms =
      std::ranges::all_of(pairs, [&](Pair p) { return found.blocks.has(p[0], p[0]) && found.blocks.has(p[1], p[1]); });
  const bool has_traces = query.kind < Kind::dissimilarity && query.kind != Kind::distance;
  // Such kernels are positive semidefinite, or both negative, so a product below zero is rounding.
  const bool nonnegative = !query.debiased && query.kind != Kind::precomputed && query.kind < Kind::dissimilarity;

  Summary summary;
  summary.notes.undefined = found.unsettled;
  for (Index i = 0; i < std::ssize(found.kernels) && query.normalised; ++i) {
    const Alignments::OfKernel& kernel = found.kernels[i];
    if (found.product(i, i) <= 0 && summary.notes.defines(layer_of(i)))
      summary.notes.undefined.emplace_back(layer_of(i), cause_of_zero(query));
    if (query.kind == Kind::linear)
      summary.effective_rows.push_back(kernel.quartic > 0 ? square(kernel.trace) / kernel.quartic : std::nan(""));
  }
  summary.cells = each(pairs, [&](Pair pair) -> Cell {
    const auto [i, j] = pair;
    Alignment cell{n,
                   found.product(i, j),
                   std::nan(""),
                   std::nan(""),
                   found.kernels[i].log_scale + found.kernels[j].log_scale,
                   query.debiased,
                   query.debiased ? 0 : std::nan("")};
    if (!found.errors.empty()) summary.notes.errors.push_back(found.errors[found.blocks.place(i, j)]);
    if (nonnegative) cell.cross = std::max(cell.cross, 0.);
    if (has_norms) {
      cell.first = found.product(i, i);
      cell.second = found.product(j, j);
    }
    if (has_norms && has_traces && !query.debiased) {
      const double sign = found.kernels[i].trace * found.kernels[j].trace < 0 ? -1 : 1;
      cell.chance = sign * cosine_by_chance(effective_dimension(found.kernels[i].trace, cell.first),
                                            effective_dimension(found.kernels[j].trace, cell.second), n);
      if (!query.normalised) summary.kernel_chance.push_back(cell.first > 0 && cell.second > 0 ? cell.chance : 0);
    }
    if (!summary.notes.defines(layer_of(i)) || !summary.notes.defines(layer_of(j))) return {};
    return cell;
  });
  return summary;
}

}  // namespace

std::vector<Summary> summarise(const AlignmentQuery& query, Comparison& comparison, Call call) {
  if (query.kind == Kind::dissimilarity) {
    const Sides sides(comparison, query.geometry);
    const std::vector<Layer> layers = each(sides.layers, [&](Index i) { return comparison.layers[i]; });
    const Blocks blocks = Blocks::with_own(sides.pairs);
    const auto estimates =
        call.tolerance ? sampled_alignments(layers, sides.geometries, sides.pairs, query, call) : std::nullopt;
    const Alignments found =
        estimates ? estimates->front() : dissimilarity_alignments(layers, sides.geometries, blocks, query.ranked, call);
    return only(cells_of(query, found, sides.pairs, [&](Index side) { return sides.layers[side]; }, comparison.n));
  }

  const auto cells = [&](const Alignments& found) {
    return cells_of(query, found, comparison.pairs, std::identity(), comparison.n);
  };
  // Products that are exact enough without normalising are so with it.
  AlignmentQuery stricter = query;
  stricter.normalised = false;
  for (const auto& [asked, found] : comparison.kept_alignments) {
    if (asked == query || asked == stricter) return each(*found, cells);
  }
  if (const auto estimates = estimated(query, comparison, call)) return each(*estimates, cells);
  std::vector<Alignments> found;
  if (query.kind == Kind::rbf) {
    found = gaussian_alignments(comparison, query, call);
  } else {
    found.push_back(of_one_kernel(query, comparison, call));
  }
  if (comparison.shared)
    comparison.kept_alignments.emplace_back(query, std::make_shared<std::vector<Alignments>>(found));
  return each(found, cells);
}

}  // namespace layersim
