#include "summaries/subspaces.hpp"

#include "solve/singular.hpp"
#include "solve/symmetric.hpp"
#include "summaries/alignments.hpp"

namespace layersim {
namespace {

using Figure = SubspaceQuery::Figure;

// The left singular vectors and the values: from MMᵀ, in a fraction of the time, unless some are too small or no
// error is allowed. If the last value is zero, any vector of the null space could be its own, so all of those are
// given.
std::pair<Matrix, Values> left_singular(const View& matrix, double accuracy, Team team) {
  const Index count = std::min(matrix.rows.size, matrix.columns.size);
  const View rows = transposed(matrix);
  if (accuracy > 0) {
    const Spectrum spectrum(product(rows, rows, team), team);
    if (spectrum.values()[count - 1] > least_squared_correlation) {
      return {spectrum.leading_vectors(count, accuracy, team),
              each(std::span(spectrum.values()).first(count), [](double value) { return std::sqrt(value); })};
    }
  }
  // Columns of zeros make it square, so that it has all its left vectors.
  const Matrix filled =
      Matrix::of(matrix.rows.size, std::max(matrix.rows.size, matrix.columns.size),
                 [&](Index i, Index j) { return j < matrix.columns.size ? row_of(matrix, i)[j] : 0; });
  Svd parts = svd(view_of(filled), team);
  parts.values.resize(count);
  if (parts.values.back() > tied_correlations) parts.left = copy_of(columns_of(parts.left, {0, count}));
  return {std::move(parts.left), std::move(parts.values)};
}

bool is_distance(Figure figure) { return figure == Figure::rotated_distance || figure == Figure::kernel_distance; }

// `mean` is the layer's, unless it is wide.
double constant_share(const Basis& basis, const Values& mean, Team team) {
  const Index n = basis.layer.rows;
  Matrix row = Matrix::zeros(1, basis.coordinates());
  std::ranges::copy(mean, row.row(0));
  for (Index i = 0; i < n && basis.scores; ++i) {
    for (Index k = 0; k < row.columns; ++k) row(0, k) += (*basis.scores)(i, k) / as_real(n);
  }
  if (basis.stand_in && !basis.scores) row = times(row, basis.stand_in->transform->projection, team);
  row = times(row, basis.weights, team);
  return as_real(n) * inner(row[0], row[0]);
}

double chance_of(Figure figure, const Basis& first, const Basis& second, Index n) {
  // A shuffle leaves the vector of ones where it is.
  if (!first.reduction.centred) {
    const double rest = (as_real(first.rank) - first.constant_share) * (as_real(second.rank) - second.constant_share);
    return (first.constant_share * second.constant_share + rest / as_real(n - 1)) /
           as_real(std::max(first.layer.columns, second.layer.columns));
  }
  const bool both = first.reduction.orthonormal() && second.reduction.orthonormal();
  if (figure == Figure::singular_values && both) return mean_correlation_by_chance(first.rank, second.rank, n);
  if (figure != Figure::squared_norm || !second.reduction.orthonormal()) return std::nan("");
  return as_real(both ? std::max(first.rank, second.rank) : second.rank) / as_real(n - 1);
}

// Whether bases as exact as these layers' conditions allow are enough for every pair's projection weights. That is
// known only once the gaps between the correlations are.
bool weights_settled(const Summary& summary, const Comparison& comparison) {
  const Values& conditions = summary.notes.conditions;
  for (std::size_t k = 0; k < summary.cells.size(); ++k) {
    const auto* cell = std::get_if<BasisProduct>(&summary.cells[k]);
    if (cell == nullptr) continue;
    const auto [i, j] = comparison.pairs[k];
    const double basis_error = double_rounding * square(std::max(conditions[i], conditions[j]));
    if (weighted_mean_error(cell->values, cell->weights, basis_error) > tolerances(comparison.in_double).correlations)
      return false;
  }
  return true;
}

}  // namespace

void reserve_decompositions(Index size, Index bases, Index pairs, bool rereadable, Call call) {
  constexpr Index matrices_a_thread = 5;
  const Index matrices =
      bases + matrices_a_thread * std::min<Index>(call.team.size(), bases) + (rereadable ? pairs + bases : 0);
  call.budget.reserve(double_bytes * as_real(size, size, matrices), {"decomposition", size}, pairs > 1 && rereadable);
}

std::shared_ptr<const Subspaces> Subspaces::of(const SubspaceQuery& query, Comparison& comparison, Call call) {
  // Projection weights magnify the bases' errors by the inverse of the gaps between correlations.
  const Tolerances limits =
      tolerances(comparison.in_double || (query.figure == Figure::projection_weights && comparison.rereadable()));
  for (const auto& kept : comparison.kept_subspaces) {
    if (kept->reductions_ == query.reductions && kept->limits_ == limits) return kept;
  }
  return comparison.kept_subspaces.emplace_back(std::make_shared<Subspaces>(query, limits, comparison, call));
}

Subspaces::Subspaces(const SubspaceQuery& query, Tolerances limits, Comparison& comparison, Call call, bool crossed)
    : reductions_(query.reductions), limits_(limits), n_(comparison.n) {
  const bool rereadable = comparison.rereadable();
  std::vector<Layer> narrow;
  Index size = 0;
  narrow_places_ = each(comparison.layers, [&](const Layer& layer) -> Index {
    size = std::max(size, rereadable ? decomposed_size(n_, layer.columns) : layer.columns);
    if (rereadable && is_wide(n_, layer.columns)) return -1;
    narrow.push_back(layer);
    return std::ssize(narrow) - 1;
  });
  cycles_ = decomposition_cycles(size, size);

  std::vector<std::pair<Index, Reduction>> wanted;
  std::vector<Pair> blocks;
  places_.fill(std::vector<Index>(comparison.layers.size(), -1));
  for (const Pair pair : comparison.pairs) {
    const Pair ends{narrow_places_[pair[0]], narrow_places_[pair[1]]};
    if (crossed && ends[0] >= 0 && ends[1] >= 0) blocks.push_back(ends);
    for (const Index side : {0, 1}) {
      const std::pair key(pair[side], reductions_[side]);
      places_[side][pair[side]] = std::ranges::find(wanted, key) - wanted.begin();
      if (places_[side][pair[side]] == std::ssize(wanted)) wanted.push_back(key);
      // A layer that is left as it is needs no product with itself.
      if (ends[side] >= 0 && key.second.whitens()) blocks.push_back({ends[side], ends[side]});
    }
  }
  reserve_decompositions(size, std::ssize(wanted), std::ssize(comparison.pairs), rereadable, call);
  if (blocks.empty() && !crossed) {
    moments_ = std::make_shared<Moments>(call.passes.totals({RowPass::Kind::column_stats}, narrow, call).moments);
  } else if (narrow.size() == comparison.layers.size()) {
    moments_ = comparison.moments(Blocks(blocks), call);
  } else if (!narrow.empty()) {
    if (blocks.empty()) blocks.push_back({0, 0});  // a pass needs one
    moments_ =
        std::make_shared<Moments>(totals_of({RowPass::Kind::exact, Blocks(blocks)}, narrow, false, call).moments);
  }
  std::vector<Values> means;
  if (moments_ && !reductions_[0].centred) {
    Moments moved = moments_->copy();
    means = move_to_origin(moved);
    moments_ = std::make_shared<Moments>(std::move(moved));
  }

  find_bases(each(wanted,
                  [&](const auto& key) {
                    const Index place = narrow_places_[key.first];
                    return BasisFinder(comparison.layers[key.first], key.second, place < 0 ? nullptr : moments_.get(),
                                       place, rereadable, limits);
                  }),
             comparison, call);
  for (Basis& basis : bases_) {
    if (basis.dimension > 0) comparison.note_dimension(basis.layer.number, basis.dimension);
    if (basis.reduction.centred || basis.undefined) continue;
    basis.constant_share =
        constant_share(basis, basis.scores ? Values() : means[narrow_places_[basis.layer.number]], call.team);
  }
  if (!crossed) return;
  std::vector<Pair> stood_in = comparison.pairs;
  std::erase_if(stood_in,
                [&](Pair pair) { return !defines(pair) || !(basis(pair, 0).stand_in || basis(pair, 1).stand_in); });
  cross_exactly(stood_in, call);
  // These may outlive the comparison, for the weights, and only a wide layer's weights read its rows.
  for (Basis& basis : bases_) {
    if (basis.scores) continue;
    basis.layer.handle = nullptr;
    if (basis.stand_in) basis.stand_in->handle = nullptr;
  }
}

void Subspaces::find_bases(std::vector<BasisFinder> finders, const Comparison& comparison, Call call) {
  std::vector<Values> noise = comparison.noise;
  noise.resize(comparison.layers.size());
  for (const Layer& layer : comparison.layers) {
    const auto whitened = [&](Index side) { return places_[side][layer.number] >= 0 && reductions_[side].has_rank(); };
    // With no more samples than features, noise is as strong in some directions as anything else.
    if (n_ <= layer.columns) {
      noise[layer.number].clear();
    } else if (layer.rounded_as != nullptr && (whitened(0) || whitened(1))) {
      noise[layer.number] = std::move(call.passes.totals({RowPass::Kind::noise}, {&layer, 1}, call).noise[0]);
    }
  }

  const Index count = std::ssize(finders);
  const bool decomposes = reductions_[1].whitens() || std::ranges::count(narrow_places_, -1) > 0;
  for (BasisFinder& finder : finders) finder.read(call);
  call.team.side_by_side(count, decomposes ? cycles_ : 0, [&](Index b, Team team) { finders[b].decompose(team); });
  bool more_to_do = std::ranges::count(narrow_places_, -1) > 0 || reductions_[1].ridge > 0;
  for (BasisFinder& finder : finders)
    more_to_do = finder.read_again(call) || !noise[finder.number()].empty() || more_to_do;
  bases_.resize(count);
  call.team.side_by_side(count, more_to_do ? cycles_ : 0,
                         [&](Index b, Team team) { bases_[b] = finders[b].finish(noise[finders[b].number()], team); });
}

Subspaces::Crossing Subspaces::crossing_of(std::span<const Pair> pairs) const {
  Crossing crossing{{pairs.begin(), pairs.end()}};
  const auto member = [&](const Basis& basis) {
    const Index place = std::ranges::find(crossing.bases, &basis) - crossing.bases.begin();
    if (place < std::ssize(crossing.bases)) return place;
    crossing.bases.push_back(&basis);
    crossing.layers.push_back(basis.stand_in.value_or(basis.layer));
    crossing.units.push_back(basis.stand_in ? ColumnStats{0, std::vector<int>(basis.coordinates())} : basis.columns);
    return place;
  };
  for (const Pair pair : pairs) crossing.links.push_back({member(basis(pair, 0)), member(basis(pair, 1))});
  return crossing;
}

void Subspaces::keep(const Crossing& crossing, Moments moments) {
  Moments& kept = later_moments_.emplace_back(std::move(moments));
  kept.rescale(crossing.units);
  for (std::size_t k = 0; k < crossing.pairs.size(); ++k)
    crossed_[crossing.pairs[k]] = kept.block(crossing.links[k][0], crossing.links[k][1]);
}

void Subspaces::cross_exactly(std::span<const Pair> pairs, Call call) {
  if (pairs.empty()) return;
  const Crossing crossing = crossing_of(pairs);
  Moments moments = totals_of({RowPass::Kind::exact, Blocks(crossing.links)}, crossing.layers, false, call).moments;
  if (!reductions_[0].centred) move_to_origin(moments);
  keep(crossing, std::move(moments));
}

Notes Subspaces::notes() const {
  Notes notes;
  for (const Basis& basis : bases_) {
    if (!basis.undefined || !notes.defines(basis.layer.number)) continue;
    Undefined& failure = notes.undefined.emplace_back(*basis.undefined);
    if (failure.first > 0 && !reductions_[0].whitens()) failure.cause = "saturated_predictors";
  }
  for (const Index side : {0, 1}) {
    if (!reductions_[side].whitens()) continue;
    notes.conditions.resize(places_[side].size(), 1);
    if (!reductions_[side].has_rank()) continue;
    notes.ranks[side] = each(places_[side], [&](Index place) { return place < 0 ? 0 : bases_[place].rank; });
  }
  for (const Basis& basis : bases_) {
    if (basis.reduction.whitens()) notes.conditions[basis.layer.number] = basis.condition;
  }
  return notes;
}

View Subspaces::cross(Pair pair) const {
  if (const auto place = crossed_.find(pair); place != crossed_.end()) return place->second;
  return moments_->block(narrow_places_[pair[0]], narrow_places_[pair[1]]);
}

Matrix Subspaces::cosines(Pair pair, Team team) const {
  const Matrix& first = basis(pair, 0).weights;
  const Matrix& second = basis(pair, 1).weights;
  if (first.empty()) return product(transposed(cross(pair)), view_of(second), team);
  return product(product(cross(pair), view_of(first), team), second, team);
}

Matrix Subspaces::loadings(Index layer, Call call) const {
  const Index place = narrow_places_[layer];
  return bases_[places_[0][layer]].loadings(place < 0 ? std::nullopt : std::optional(moments_->block(place, place)),
                                            call);
}

BasisProduct Subspaces::cell(Pair pair, Figure figure, const Matrix& first_loadings, Team team) const {
  if (reductions_[1].whitens()) return cell(pair, view_of(cosines(pair, team)), figure, first_loadings, team);
  const View plain = cross(pair);
  return cell(pair, plain.columns.contiguous(plain.item_size) ? plain : transposed(plain), figure, first_loadings,
              team);
}

BasisProduct Subspaces::cell(Pair pair, const View& between, Figure figure, const Matrix& first_loadings,
                             Team team) const {
  const Basis& first = basis(pair, 0);
  const Basis& second = basis(pair, 1);
  const Index side = std::min(between.rows.size, between.columns.size);
  BasisProduct found{n_, std::min(first.rank, second.rank), first.columns.trace(), second.columns.trace()};
  found.chance = chance_of(figure, first, second, n_);
  found.widest = std::max(first.layer.columns, second.layer.columns);
  if (is_distance(figure)) {
    found.squared_distance = squared_distance(pair, between, figure, team);
    return found;
  }

  // With a ridge, the directions beyond the rank are still there, and only the leading correlations count.
  if (figure == Figure::squared_norm && side <= found.count) {
    found.squared_norm = squared_norm(between, team);
    found.nuclear_norm = std::nan("");
    return found;
  }
  if (figure == Figure::projection_weights) {
    auto [vectors, values] = left_singular(between, limits_.variables, team);
    // Ranks that sum to more than n − 1 force ties at 1, which a stream's rounding could part.
    std::fill_n(values.begin(), std::clamp<Index>(first.rank + second.rank - (n_ - 1), 0, side), 1.);
    found.weights = projection_weights(view_of(times(first_loadings, vectors, team)), values);
    found.values = std::move(values);
  } else {
    const double norms = std::sqrt(first.reduction.whitens() ? 1 : found.first_trace) *
                         std::sqrt(second.reduction.whitens() ? 1 : found.second_trace);
    const double tolerance = first.reduction.whitens() ? limits_.correlations : limits_.nuclear_norm * norms;
    found.values = singular_values(between, std::min(found.count, side), tolerance, team);
    found.values.resize(found.count);
  }
  for (double& value : found.values) value = first.reduction.whitens() ? std::min(value, 1.) : value;
  found.squared_norm = inner(found.values, found.values);
  found.nuclear_norm = total(found.values);
  return found;
}

std::array<Matrix, 2> Subspaces::canonical_weights(Pair pair, Call call) const {
  const Svd parts = svd(view_of(cosines(pair, call.team)), call.team);
  const Index count = std::min({basis(pair, 0).rank, basis(pair, 1).rank, std::ssize(parts.values)});
  std::array weights{basis(pair, 0).in_features(columns_of(parts.left, {0, count}), call),
                     basis(pair, 1).in_features(columns_of(parts.right, {0, count}), call)};
  Values largest(count);
  for (Index j = 0; j < weights[0].rows; ++j) {
    for (Index k = 0; k < count; ++k)
      largest[k] = std::abs(weights[0](j, k)) > std::abs(largest[k]) ? weights[0](j, k) : largest[k];
  }
  // A ridge is added to the covariance, and not to the sum of squares.
  const double scale = reductions_[0].kind == Reduction::Kind::ridge ? std::sqrt(as_real(n_ - 1)) : 1;
  for (const Matrix& each : weights) {
    for (Index j = 0; j < each.rows; ++j) {
      for (Index k = 0; k < count; ++k) each(j, k) *= std::copysign(scale, largest[k]);
    }
  }
  return weights;
}

Summary Subspaces::summary(Figure figure, const Comparison& comparison, Call call) const {
  const std::vector<Pair>& pairs = comparison.pairs;
  std::vector<Matrix> all_loadings(comparison.layers.size());
  for (const Pair pair : pairs) {
    if (figure == Figure::projection_weights && defines(pair) && all_loadings[pair[0]].empty())
      all_loadings[pair[0]] = loadings(pair[0], call);
  }
  Summary found{std::vector<Cell>(pairs.size()), notes()};
  call.team.side_by_side(std::ssize(pairs), cycles_, [&](Index k, Team team) {
    const auto [i, j] = pairs[k];
    if (!defines(pairs[k])) return;
    found.cells[k] = is_distance(figure) && i == j ? BasisProduct{.n = n_, .chance = std::nan("")}
                                                   : cell(pairs[k], figure, all_loadings[i], team);
  });
  for (Undefined& failure : found.notes.undefined) {
    const bool by_ranks = figure == Figure::kernel_distance || !reductions_[0].centred;
    if (by_ranks && failure.first > 0) failure.cause = "saturated_span";
  }
  for (std::size_t k = 0; k < pairs.size() && is_distance(figure); ++k) {
    const auto dimension = [&](Index side) {
      return effective_dimension(basis(pairs[k], side).kernel_trace, basis(pairs[k], side).kernel_norm);
    };
    if (figure == Figure::kernel_distance)
      found.kernel_chance.push_back(cosine_by_chance(dimension(0), dimension(1), n_));
    auto* product = std::get_if<BasisProduct>(&found.cells[k]);
    if (product != nullptr && pairs[k][0] != pairs[k][1] && cancels(pairs[k], figure, product->squared_distance))
      product->squared_distance = squared_distance_of_rows(pairs[k], figure, comparison, call);
  }
  return found;
}

std::vector<Summary> summarise(const SubspaceQuery& query, Comparison& comparison, Call call) {
  if (auto rough = Subspaces::rough_summary(query, comparison, call)) return only(std::move(*rough));
  auto subspaces = Subspaces::of(query, comparison, call);
  Summary summary = subspaces->summary(query.figure, comparison, call);
  if (query.figure != Figure::projection_weights || !comparison.rereadable() || weights_settled(summary, comparison))
    return only(std::move(summary));

  // The memory was granted for one set of bases.
  std::erase(comparison.kept_subspaces, subspaces);
  subspaces.reset();
  return only(Subspaces(query, finest_tolerances(), comparison, call).summary(query.figure, comparison, call));
}

}  // namespace layersim
