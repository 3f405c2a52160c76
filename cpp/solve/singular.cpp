#include "solve/singular.hpp"

#include <limits>
#include <numeric>

#include "engine/accumulate.hpp"
#include "kernels/simd.hpp"
#include "solve/symmetric.hpp"
#include "solve/tolerances.hpp"

namespace layersim {
namespace {

// The eigenvectors of MᵀM are good singular vectors while their squared values are above this share of the largest.
constexpr double resolved_share = 1e-3;

// Twice, since the first round leaves errors as large as a short column.
void project_out(const View& basis, const Matrix& columns, Team team) {
  for (int round = 0; round < 2; ++round) {
    const Matrix along = product(transposed(basis), view_of(product(basis, view_of(columns), team)), team);
    for (Index i = 0; i < columns.rows; ++i) {
      for (Index j = 0; j < columns.columns; ++j) columns(i, j) -= along(i, j);
    }
  }
}

// The eigenvectors of MᵀM settle the large singular values. M times the other vectors holds only the small ones, which
// are then large in their turn. So nearly all the work is in the engine's products, and two or three rounds are usual.
Svd svd_of_tall(const View& matrix, Team team) {
  const Index size = matrix.columns.size;
  Svd result{Matrix(matrix.rows.size, size), {}, Matrix(size, size)};
  Matrix rest;        // the part of the matrix that is not settled
  Matrix directions;  // which that is the image of
  bool only_rounding = false;
  for (Index done = 0; done < size;) {
    const View part = done == 0 ? matrix : view_of(rest);
    const Spectrum spectrum(product(part, part, team), team);
    const std::vector<double>& squares = spectrum.values();
    const double largest = std::sqrt(std::max(squares[0], 0.));
    if (!only_rounding && largest <= (done == 0 ? 0 : double_rounding * result.values[0])) {
      // Any vectors that complete the left ones will do.
      only_rounding = true;
      rest = Matrix::of(matrix.rows.size, size - done, [&](Index i, Index j) { return uniform(1 + i * size + j); });
      if (done == 0)
        return {svd_of_tall(view_of(rest), team).left, std::vector<double>(size), spectrum.all_vectors(team)};
      project_out(columns_of(result.left, {0, done}), rest, team);
      continue;
    }
    const Index count = std::ranges::count_if(squares, [&](double x) { return x >= resolved_share * squares[0]; });
    Matrix vectors = spectrum.all_vectors(team);
    const Matrix images = product(transposed(part), view_of(vectors), team);
    if (done > 0) vectors = times(directions, vectors, team);

    std::vector<double> lengths(count);
    for (Index i = 0; i < images.rows; ++i) {
      for (Index k = 0; k < count; ++k) lengths[k] += images(i, k) * images(i, k);
    }
    for (double& length : lengths) {
      length = std::sqrt(length);
      // Rounding may not put values that tie out of order.
      result.values.push_back(only_rounding ? 0
                                            : std::min(length, result.values.empty() ? length : result.values.back()));
    }
    for (Index i = 0; i < images.rows; ++i) {
      for (Index k = 0; k < count; ++k) result.left(i, done + k) = images(i, k) / lengths[k];
    }
    for (Index i = 0; i < size; ++i) std::copy_n(vectors.row(i), count, result.right.row(i) + done);

    done += count;
    if (done == size) break;
    rest = copy_of(columns_of(images, {count, images.columns}));
    directions = copy_of(columns_of(vectors, {count, vectors.columns}));
    project_out(columns_of(result.left, {0, done}), rest, team);
  }
  return result;
}

}  // namespace

Svd svd(const View& matrix, Team team) {
  if (matrix.rows.size >= matrix.columns.size) return svd_of_tall(matrix, team);
  Svd result = svd_of_tall(transposed(matrix), team);
  std::swap(result.left, result.right);
  return result;
}

std::vector<double> singular_values(const View& matrix, Index count, double tolerance, Team team) {
  // The eigenvalues of MᵀM take a tenth of the time of an SVD, but their roots lose digits near zero.
  const View tall = matrix.rows.size >= matrix.columns.size ? matrix : transposed(matrix);
  const Spectrum spectrum(product(tall, tall, team), team);
  const std::vector<double>& squares = spectrum.values();
  const double noise = 8 * std::numeric_limits<double>::epsilon() * squares.front();
  std::vector<double> values(count);
  std::transform(squares.begin(), squares.begin() + count, values.begin(),
                 [](double x) { return std::sqrt(std::max(x, 0.)); });
  const auto error_of = [&](Index k, double in_square) {
    return std::sqrt(values[k] * values[k] + in_square) - values[k];
  };

  Range small{0, count};
  double error = 0;
  for (; small.begin < count && error + error_of(small.begin, noise) <= tolerance / 2; ++small.begin) {
    error += error_of(small.begin, noise);
  }
  double plain_error = error;
  for (Index k = small.begin; k < count; ++k) plain_error += error_of(k, noise);
  if (plain_error <= tolerance) return values;

  // ‖Mv‖ feels an error in the eigenvector v only to second order, which is enough unless the small values crowd.
  for (Index k = small.begin; k < count; ++k) {
    const double above = k > 0 ? squares[k - 1] - squares[k] : squares.front();
    const double below = k + 1 < std::ssize(squares) ? squares[k] - squares[k + 1] : squares.front();
    const double gap = std::min(above, below);
    error += gap > 100 * noise ? error_of(k, 8 * noise * noise / gap) : HUGE_VAL;
  }
  if (error <= tolerance) {
    const Matrix vectors = spectrum.separate_vectors(small, team);
    const Matrix images = product(view_of(vectors), transposed(tall), team);
    for (Index k = 0; k < small.size(); ++k) {
      values[small.begin + k] = std::sqrt(dot(images.row(k), images.row(k), padded(images.columns)));
    }
    return values;
  }

  values = svd(matrix, team).values;
  values.resize(count);
  return values;
}

}  // namespace layersim
