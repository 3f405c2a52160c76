#include "summaries/bases.hpp"

#include "plan/routes.hpp"
#include "solve/singular.hpp"
#include "solve/symmetric.hpp"
#include "solve/whiten.hpp"
#include "summaries/alignments.hpp"

namespace layersim {
namespace {

using Kind = Reduction::Kind;

// Without a cut of its own, a reduction of a wide layer keeps all that is above the rounding of the data.
constexpr double data_resolution = 1e-14;

Values unit_scales(const Values& squares) {
  return each(squares, [](double each) { return each > 0 ? 1 / std::sqrt(each) : 0; });
}

// Of a positive semidefinite matrix.
Values eigenvalues(const Spectrum& spectrum) {
  return each(spectrum.values(), [](double value) { return std::max(value, 0.); });
}

// Rounding turns the leading eigenvectors towards the others in proportion to the square of this. It is the condition
// number of those that are kept, unless the next value is close to the last of them.
double condition_of(const Values& squares, Index kept) {
  const double gap = squares[kept - 1] - (kept < std::ssize(squares) ? squares[kept] : 0);
  return std::sqrt(squares[0] / std::max(gap, square(double_rounding) * squares[0]));
}

double shrunk_condition(double most, double least, double ridge) { return std::sqrt((most + ridge) / (least + ridge)); }

Index resolved(const Values& squares) {
  return std::ranges::count_if(squares, [&](double each) { return each > square(moment_resolution) * squares[0]; });
}

// The first `count` columns, each divided by the root of its square plus `ridge`, with the rows scaled if asked.
Matrix whitening(const Matrix& vectors, const Values& squares, Index count, double ridge, const Values& scales = {}) {
  const Values factors = each_below(count, [&](Index k) { return 1 / std::sqrt(squares[k] + ridge); });
  return Matrix::of(vectors.rows, count,
                    [&](Index j, Index k) { return vectors(j, k) * factors[k] * (scales.empty() ? 1 : scales[j]); });
}

// The same statistics about the origin, and the mean. A column that its mean would take out of range gets new units.
std::pair<ColumnStats, Values> about_origin(ColumnStats stats, Index n) {
  constexpr int most_drift = 200;
  Values mean(stats.width());
  for (Index j = 0; j < stats.width(); ++j) {
    mean[j] = std::exchange(stats.shift[j], 0) + std::exchange(stats.offset[j], 0);
    const double size = std::max(std::abs(mean[j]), std::sqrt(stats.squares[j]));
    if (size > 0 && std::abs(std::ilogb(size)) > most_drift) {
      const int before = stats.exponents[j];
      stats.exponents[j] = std::clamp(before + std::ilogb(size), -most_scale_exponent, most_scale_exponent);
      mean[j] = std::ldexp(mean[j], before - stats.exponents[j]);
      stats.squares[j] = std::ldexp(stats.squares[j], 2 * (before - stats.exponents[j]));
    }
    stats.squares[j] += as_real(n) * square(mean[j]);
  }
  return {std::move(stats), std::move(mean)};
}

// X̄ᵀ variables, in the units of the layer's statistics.
Matrix with_features(const Basis& basis, Matrix variables, Call call) {
  call.budget.reserve(2 * double_bytes * as_real(basis.layer.columns, variables.columns),
                      {"weights", basis.layer.columns});
  const Layer both[] = {basis.layer, Layer::owning(std::make_shared<Matrix>(std::move(variables)), basis.layer.number)};
  constexpr const char* modified = "a layer was modified after the call, and its weights are computed on first use";
  Moments moments;
  try {
    moments = call.passes.totals({RowPass::Kind::exact, Blocks({{0, 1}})}, both, call).moments;
  } catch (const Undefined&) {
    throw std::runtime_error(modified);
  }
  const std::vector<int> steps = steps_between(moments.layers[0], basis.columns);
  const double rounding = tolerances(true).score * basis.columns.trace();
  for (Index j = 0; j < basis.layer.columns; ++j) {
    if (!(std::abs(std::ldexp(moments.layers[0].squares[j], 2 * steps[j]) - basis.columns.squares[j]) <= rounding))
      throw std::runtime_error(modified);
  }
  return shifted_block(moments.block(0, 1), steps, moments.layers[1].exponents);
}

}  // namespace

std::vector<Values> move_to_origin(Moments& moments) {
  const auto moved = each(moments.layers, [&](const ColumnStats& layer) { return about_origin(layer, moments.n); });
  std::vector<ColumnStats> units = each(moved, [](const auto& both) { return both.first; });
  std::vector<Values> means = each(moved, [](const auto& both) { return both.second; });
  moments.rescale(units);
  moments.layers = std::move(units);
  for (Index b = 0; b < moments.blocks.size(); ++b) {
    const Matrix& block = moments.products[b];
    const Values& down = means[moments.blocks[b][0]];
    const Values& across = means[moments.blocks[b][1]];
    for (Index i = 0; i < block.rows; ++i) {
      for (Index j = 0; j < block.columns; ++j) block(i, j) += as_real(moments.n) * (down[i] * across[j]);
    }
  }
  return means;
}

Layer Basis::mixed(const Layer& rows, Matrix mixture, Team team) const {
  if (!weights.empty()) mixture = times(weights, mixture, team);
  if (stand_in && !scores) mixture = times(stand_in->transform->projection, mixture, team);
  const Values zeros(mixture.rows);
  const ColumnStats unchanged{0, std::vector<int>(mixture.rows), zeros, zeros, zeros};
  Layer result = scores ? Layer::owning(scores, layer.number) : rows;
  result.transform = std::make_shared<const Transform>(
      Transform{.centre = scores ? unchanged : columns, .projection = std::move(mixture)});
  return result;
}

Matrix Basis::in_features(const View& mixture, Call call) const {
  Matrix result = weights.empty() ? copy_of(mixture) : product(transposed(view_of(weights)), mixture, call.team);
  if (!stand_in) return result;
  if (!scores) return times(stand_in->transform->projection, result, call.team);
  const Matrix inverse =
      Matrix::of(result.rows, result.columns, [&](Index k, Index c) { return result(k, c) / squares[k]; });
  result = with_features(*this, times(*scores, inverse, call.team), call);
  for (Index j = 0; j < result.rows; ++j) {
    for (double& value : result[j]) value *= square(gain[j]);
  }
  return result;
}

Matrix Basis::spelt_out(Team team) const {
  Matrix coordinates = values_of(stand_in ? *stand_in : framed_by(layer, {.centre = columns}, team), team);
  return weights.empty() ? std::move(coordinates) : times(coordinates, weights, team);
}

Matrix Basis::loadings(const std::optional<View>& own, Call call) const {
  if (!own) return with_features(*this, spelt_out(call.team), call);
  if (!stand_in) return product(*own, view_of(weights), call.team);
  return product(*own, view_of(times(stand_in->transform->projection, weights, call.team)), call.team);
}

BasisFinder::BasisFinder(const Layer& layer, Reduction reduction, const Moments* moments, Index place, bool rereadable,
                         Tolerances tolerances)
    : basis_{layer, reduction}, moments_(moments), place_(place), rereadable_(rereadable), tolerances_(tolerances) {}

void BasisFinder::read(Call call) {
  const Kind kind = basis_.reduction.kind;
  const bool centred = basis_.reduction.centred;
  if (moments_ != nullptr) {
    basis_.columns = moments_->layers[place_];
  } else {
    basis_.layer = call.passes.resident(basis_.layer);
    framed_ = framed(basis_.layer, Geometry::euclidean, call);
    basis_.columns = framed_.transform ? framed_.transform->centre : column_stats(framed_, call.team);
    if (!centred) {
      const Transform moved{.centre = basis_.columns = about_origin(basis_.columns, n()).first};
      if (framed_.in_memory()) {
        framed_ = framed_by(basis_.layer, moved, call.team);
      } else {
        framed_.transform = std::make_shared<const Transform>(Transform{.centre = moved.centre});
      }
    }
  }
  if (basis_.columns.trace() == 0) basis_.undefined.emplace(basis_.layer.number, centred ? "constant" : "zeros");
  if (basis_.undefined || (moments_ != nullptr && kind == Kind::none)) return;
  ridge_ = basis_.reduction.ridge * basis_.columns.trace() / as_real(kind == Kind::ridge ? basis_.layer.columns : 1);
  const bool unit_columns = kind == Kind::span || (kind == Kind::ridge && moments_ != nullptr);
  scales_ = unit_columns ? unit_scales(basis_.columns.squares) : Values(basis_.layer.columns, 1);
  if (moments_ != nullptr) return;

  const auto gram_of = [&](const Layer& layer) {
    return copy_of(view_of(call.passes.grams({&layer, 1}, Arithmetic::float64, {}, call)->matrix({}, 0, call)));
  };
  if (kind == Kind::ridge) rank_gram_ = gram_of(with_gain(framed_, unit_scales(basis_.columns.squares)));
  if (unit_columns) framed_ = with_gain(framed_, scales_);
  gram_ = gram_of(framed_);
}

Values BasisFinder::rough_squares(Team team) const {
  if (basis_.undefined) throw Undefined(*basis_.undefined);
  Values squares = eigenvalues(Spectrum(moments_ != nullptr ? scaled_block() : copy_of(view_of(gram_)), team));
  const Index varying = std::ranges::count_if(basis_.columns.squares, [](double each) { return each > 0; });
  squares.resize(std::min({std::ssize(squares), varying, n() - 1}));
  return squares;
}

void BasisFinder::decompose(Team team) {
  if (basis_.undefined) return;
  if (moments_ == nullptr) {
    decompose_gram(team);
  } else if (!basis_.reduction.whitens()) {
    basis_.rank = basis_.layer.columns;
  } else if (basis_.reduction.kind == Kind::shrinkage) {
    regularise(team);
    if (basis_.condition > tolerances_.most_condition() && rereadable_) plan_refinement(team);
  } else {
    whiten_moments(team);
    const bool inexact =
        basis_.condition > tolerances_.most_condition() || basis_.reduction.cut.rtol < moment_resolution;
    if (inexact && rereadable_ && basis_.reduction.orthonormal()) plan_refinement(team);
  }
}

bool BasisFinder::read_again(Call call) {
  if (!reads_again_) return false;
  if (basis_.stand_in) {
    Moments moments = totals_of({RowPass::Kind::exact, Blocks({{0, 0}})}, {&*basis_.stand_in, 1}, false, call).moments;
    if (!basis_.reduction.centred) move_to_origin(moments);
    second_ = shifted_block(moments.block(0, 0), moments.layers[0].exponents, moments.layers[0].exponents);
    return true;
  }
  // Turned by the rough eigenvectors, the samples are nearly orthogonal, so their Gram matrix is accurate relative to
  // its own diagonal.
  constexpr Index values_at_once = Index{1} << 21;
  second_ = Matrix::zeros(n(), n());
  for_each_piece({0, basis_.layer.columns}, std::max(n(), values_at_once / n()), [&](Range columns) {
    const Matrix some = Matrix::contiguous(n(), columns.size());
    copy_rows(framed_.source, {0, n()}, columns, some.row(0), call.team);
    const Matrix turned = product(some, vectors_, call.team);
    const Matrix part = product(turned, turned, call.team);
    for (Index i = 0; i < n(); ++i) std::ranges::transform(second_[i], part[i], second_.row(i), std::plus());
  });
  return true;
}

Basis BasisFinder::finish(const Values& noise, Team team) {
  if (basis_.undefined) return std::move(basis_);
  const bool shrinks = basis_.reduction.kind == Kind::shrinkage;
  if (reads_again_) moments_ == nullptr ? refine_components(team) : shrinks ? refine_shrinkage(team) : refine(team);
  if (moments_ == nullptr) take_components(team);
  if (moments_ != nullptr && shrinks) note_kernel(reads_again_ ? view_of(second_) : own_block(), team);
  if (!noise.empty() && basis_.reduction.has_rank()) drop_noise(noise, team);
  if (basis_.reduction.orthonormal()) basis_.kernel_trace = basis_.kernel_norm = as_real(basis_.rank);
  // A ridge needs no cut, but its rank says how many correlations there are.
  if (moments_ != nullptr && basis_.reduction.kind == Kind::ridge) regularise(team);

  const Index number = basis_.layer.number;
  if (basis_.rank == 0) basis_.undefined.emplace(number, "only_noise");
  // Such a basis spans all the vectors that the layer could hold.
  if (basis_.reduction.orthonormal() && basis_.rank >= centred_n() - 1)
    basis_.undefined.emplace(number, basis_.reduction.kind == Kind::span ? "saturated" : "saturated_components",
                             basis_.rank, n());
  vectors_ = {};
  second_ = {};
  return std::move(basis_);
}

// From a layer's own moments.

Matrix BasisFinder::scaled_block() const {
  const View block = own_block();
  const Index p = block.rows.size;
  return Matrix::of(p, p, [&](Index i, Index j) { return row_of(block, i)[j] * scales_[i] * scales_[j]; });
}

void BasisFinder::whiten_moments(Team team) {
  const Reduction& reduction = basis_.reduction;
  auto quick = reduction.kind == Kind::components ? std::nullopt : whiten(own_block(), reduction.cut.rtol, team);
  if (!quick || quick->weights.columns >= centred_n()) {
    const Spectrum spectrum(scaled_block(), team);
    const Values squares = eigenvalues(spectrum);
    const Index rank = kept(squares, reduction.cut, centred_n());
    quick = {whitening(spectrum.leading_vectors(rank, tolerances_.basis, team), squares, rank, 0, scales_),
             condition_of(squares, rank)};
  }
  basis_.weights = std::move(quick->weights);
  basis_.condition = quick->condition;
  basis_.rank = basis_.weights.columns;
}

// A second pass, over a roughly whitened copy, gives the accuracy of a QR factorisation of the data.
void BasisFinder::plan_refinement(Team team) {
  const Spectrum spectrum(scaled_block(), team);
  const double least = square(moment_resolution) * spectrum.values()[0];
  values_ = each(spectrum.values(), [&](double value) { return std::max(value, least) + ridge_; });
  basis_.stand_in = basis_.layer;
  basis_.stand_in->transform = std::make_shared<const Transform>(
      Transform{.centre = basis_.columns,
                .projection = whitening(spectrum.all_vectors(team), values_, std::ssize(values_), 0, scales_)});
  basis_.weights = {};
  reads_again_ = true;
}

void BasisFinder::refine(Team team) {
  const Spectrum spectrum(std::move(second_), team);
  const Values squares = eigenvalues(spectrum);
  const Index live = resolved(squares);
  const Matrix vectors = spectrum.all_vectors(team);
  // The scaled layer is an orthonormal basis times the transpose of this, up to a rotation.
  const Matrix factor = Matrix::of(
      vectors.rows, live, [&](Index j, Index k) { return vectors(j, k) * std::sqrt(values_[j] * squares[k]); });
  const Svd parts = svd(view_of(factor), team);
  basis_.squares = each(parts.values, square);
  basis_.rank = kept(basis_.squares, basis_.reduction.cut, centred_n());
  basis_.weights = product(transposed(view_of(whitening(vectors, squares, live, 0))),
                           columns_of(parts.right, {0, basis_.rank}), team);
  basis_.condition = 1;
}

// The stand-in's projection turns the ridge into a diagonal too.
void BasisFinder::refine_shrinkage(Team team) {
  Matrix regularised = copy_of(view_of(second_));
  for (Index k = 0; k < regularised.rows; ++k) regularised(k, k) += ridge_ / values_[k];
  const Spectrum spectrum(std::move(regularised), team);
  const Values squares = eigenvalues(spectrum);
  basis_.weights = whitening(spectrum.all_vectors(team), squares, resolved(squares), 0);
  basis_.condition = 1;
}

void BasisFinder::note_kernel(const View& moments, Team team) {
  const Matrix kernel = product(product(moments, view_of(basis_.weights), team), basis_.weights, team);
  basis_.rank = kernel.rows;
  basis_.kernel_trace = total(each_below(kernel.rows, [&](Index k) { return kernel(k, k); }));
  basis_.kernel_norm = squared_norm(view_of(kernel), team);
}

void BasisFinder::regularise(Team team) {
  const Matrix regularised = copy_of(own_block());
  for (Index j = 0; j < regularised.rows; ++j) regularised(j, j) += ridge_;
  if (auto quick = whiten(view_of(regularised), 0, team)) {
    basis_.weights = std::move(quick->weights);
    basis_.condition = quick->condition;
  } else {
    const Spectrum spectrum(copy_of(own_block()), team);
    const Values squares = eigenvalues(spectrum);
    basis_.weights = whitening(spectrum.all_vectors(team), squares, resolved(squares), ridge_);
    basis_.condition = shrunk_condition(squares.front(), squares.back(), ridge_);
  }
  // Correlations feel the errors of the weak directions far less than a distance does.
  if (basis_.reduction.kind == Kind::ridge) basis_.condition = 1;
}

// Keeps the part of an orthonormal basis in which the layer varies by more than its rounding.
void BasisFinder::drop_noise(const Values& noise, Team team) {
  // In units of the rounding's variance. Pure noise reads up to (1 + √(p/n))², and in BERT, GPT-2 and SmolLM2 the
  // weakest real direction reads 7.
  constexpr double least_variance = 4;
  const Matrix errors = basis_.stand_in ? times(basis_.stand_in->transform->projection, basis_.weights, team)
                                        : copy_of(view_of(basis_.weights));
  for (Index j = 0; j < errors.rows; ++j) {
    const double deviation = std::ldexp(std::sqrt(noise[j]), -basis_.columns.exponents[j]);
    for (double& error : errors[j]) error *= deviation;
  }
  if (squared_norm(view_of(errors), team) * least_variance < 1) return;
  const Spectrum shares(product(errors, errors, team), team);
  const Index noisy = std::ranges::count_if(shares.values(), [](double share) { return share * least_variance > 1; });
  if (noisy > 0 && noisy < basis_.rank)
    basis_.weights =
        product(transposed(view_of(basis_.weights)), columns_of(shares.all_vectors(team), {noisy, basis_.rank}), team);
  basis_.rank -= noisy;
}

// From a wide layer's Gram matrix, with no p × p array.

void BasisFinder::decompose_gram(Team team) {
  constexpr double sum_margin = 1e-13;
  const Reduction& reduction = basis_.reduction;
  const double accuracy = tolerances_.basis;
  const Spectrum spectrum(std::move(gram_), team);
  values_ = eigenvalues(spectrum);
  if (reduction.kind != Kind::span) basis_.dimension = effective_dimension(total(values_), inner(values_, values_));

  // A correlation feels the squared condition number, and a sum of singular values only the condition number.
  cut_ = reduction.orthonormal() ? reduction.cut : Cut{data_resolution};
  if (reduction.orthonormal()) basis_.condition = condition_of(values_, kept(values_, cut_, centred_n()));
  if (reduction.kind == Kind::shrinkage) basis_.condition = shrunk_condition(values_[0], values_[n() - 2], ridge_);
  const bool inexact =
      reduction.orthonormal() ? basis_.condition > tolerances_.most_condition() || cut_.rtol < moment_resolution
      : reduction.kind == Kind::shrinkage
          ? basis_.condition > tolerances_.most_condition()
          : std::sqrt(values_[n() - 2] / values_[0]) * accuracy < sum_margin && accuracy < moment_resolution;
  reads_again_ = inexact && framed_.in_memory();
  if (!reads_again_ && !reduction.orthonormal()) cut_ = {std::sqrt(as_real(n()) * double_rounding)};
  vectors_ = reads_again_ ? spectrum.all_vectors(team)
                          : spectrum.leading_vectors(kept(values_, cut_, centred_n()), accuracy, team);
}

void BasisFinder::refine_components(Team team) {
  const Values diagonal = each_below(n(), [&](Index i) { return second_(i, i); });
  const double least = square(double_rounding / 2) * total(diagonal);
  const Values lengths = each(diagonal, [least](double each) { return std::sqrt(std::max(each, least)); });
  const Spectrum spectrum(
      Matrix::of(n(), n(), [&](Index i, Index j) { return second_(i, j) / lengths[i] / lengths[j]; }), team);
  const Values roots = each(eigenvalues(spectrum), [](double value) { return std::sqrt(value); });
  const Matrix mixture = spectrum.all_vectors(team);
  const Matrix factor = Matrix::of(n(), n(), [&](Index k, Index i) { return lengths[i] * mixture(i, k) * roots[k]; });
  const Svd parts = svd(view_of(factor), team);
  values_ = each(parts.values, square);
  vectors_ = times(vectors_, parts.right, team);
  basis_.condition = 1;
}

void BasisFinder::take_components(Team team) {
  const Reduction& reduction = basis_.reduction;
  const Index count = kept(values_, cut_, centred_n());
  basis_.rank =
      rank_gram_.empty() ? count : kept(eigenvalues(Spectrum(std::move(rank_gram_), team)), reduction.cut, n());
  basis_.squares.assign(values_.begin(), values_.begin() + count);
  basis_.gain = std::move(scales_);
  const Values roots = each(basis_.squares, [](double each) { return std::sqrt(each); });
  basis_.scores =
      std::make_shared<Matrix>(Matrix::of(n(), count, [&](Index i, Index k) { return vectors_(i, k) * roots[k]; }));
  basis_.stand_in = Layer::owning(basis_.scores, basis_.layer.number);
  if (!reduction.whitens()) return;
  basis_.weights = Matrix::zeros(count, count);
  for (Index k = 0; k < count; ++k) {
    basis_.weights(k, k) = 1 / std::sqrt(values_[k] + ridge_);
    basis_.kernel_trace += values_[k] / (values_[k] + ridge_);
    basis_.kernel_norm += square(values_[k] / (values_[k] + ridge_));
  }
}

}  // namespace layersim
