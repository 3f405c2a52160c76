#include "solve/singular.hpp"

#include <Eigen/SVD>
#include <limits>

#include "engine/accumulate.hpp"
#include "solve/eigen.hpp"
#include "solve/symmetric.hpp"

namespace layersim {
namespace {

Eigen::VectorXd stable_singular_values(const Eigen::MatrixXd& matrix) {
  Eigen::VectorXd values = Eigen::BDCSVD<Eigen::MatrixXd>(matrix).singularValues();
  // Divide and conquer deflates repeated values by thresholds. The norm is a cheap check that none was lost.
  if (std::abs(values.squaredNorm() - matrix.squaredNorm()) <= 1e-11 * matrix.squaredNorm()) return values;
  return Eigen::JacobiSVD<Eigen::MatrixXd>(matrix).singularValues();
}

}  // namespace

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
    const Matrix vectors = spectrum.vectors(small, team);
    const Matrix images =
        product(view_of(vectors.row(0), vectors.rows, small.size(), vectors.stride), transposed(tall), team);
    for (Index k = 0; k < small.size(); ++k) {
      values[small.begin + k] = std::sqrt(dot(images.row(k), images.row(k), padded(images.columns)));
    }
    return values;
  }

  const Eigen::VectorXd stable = stable_singular_values(as_eigen(matrix));
  return {stable.begin(), stable.begin() + count};
}

}  // namespace layersim
