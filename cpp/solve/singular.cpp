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
  std::vector<double> values = Spectrum(product(tall, tall, team), team).values();
  const double noise = 8 * std::numeric_limits<double>::epsilon() * values.front();
  values.resize(count);
  double error = 0;
  for (double& value : values) {
    value = std::sqrt(std::max(value, 0.));
    error += std::sqrt(value * value + noise) - value;
  }
  if (error <= tolerance) return values;

  const Eigen::VectorXd stable = stable_singular_values(as_eigen(matrix));
  return {stable.begin(), stable.begin() + count};
}

}  // namespace layersim
