#include "solve/whiten.hpp"

#include <Eigen/Householder>
#include <vector>

#include "solve/eigen.hpp"
#include "solve/inverse.hpp"
#include "solve/symmetric.hpp"

namespace layersim {
namespace {

using Eigen::MatrixXd;
using Eigen::VectorXd;

MatrixXd arbitrary(Index rows, Index columns) {
  return MatrixXd::NullaryExpr(rows, columns, [&](Index i, Index j) { return uniform(1 + i * columns + j); });
}

void orthonormalise(MatrixXd& basis) {
  for (Index j = 0; j < basis.cols(); ++j) {
    for (int pass = 0; pass < 2; ++pass) {
      for (Index i = 0; i < j; ++i) basis.col(j) -= basis.col(i).dot(basis.col(j)) * basis.col(i);
      basis.col(j).normalize();
    }
  }
}

// From below, and within a factor of two: the rank's definition allows nine.
double largest_eigenvalue(const MatrixXd& matrix) {
  VectorXd v = arbitrary(matrix.rows(), 1);
  for (int step = 0; step < 6; ++step) v = matrix * v.normalized();
  return std::max(1., v.norm());
}

}  // namespace

std::optional<Whitener> whiten(const View& moments, double rtol, Team team) {
  const auto c = as_eigen(moments);
  std::vector<Index> live;
  for (Index j = 0; j < c.rows(); ++j) {
    if (c(j, j) > 0) live.push_back(j);
  }
  const Index p = std::ssize(live);
  if (p == 0) return std::nullopt;
  const VectorXd scale = c.diagonal()(live).cwiseSqrt().cwiseInverse();
  MatrixXd correlation(p, p);
  for (Index j = 0; j < p; ++j) {
    for (Index i = 0; i < p; ++i) correlation(i, j) = c(live[j], live[i]) * scale[i] * scale[j];
  }
  const double largest = largest_eigenvalue(correlation);
  const double cut = rtol * rtol * largest;

  // Pivots are not singular values, so find the weakest directions by inverse iteration. A shift of about the rounding
  // error lets a singular matrix be factored, and keeps its null direction from drowning all the others.
  const double shift = 1e-13 * largest;
  const Matrix triangle(p, p);
  auto l = as_eigen(triangle);
  l = correlation.transpose();  // which is the same, and lies in the same order
  const bool shifted = !factor(triangle, team) || l.diagonal().cwiseAbs2().minCoeff() < shift;
  if (shifted) {
    l = correlation.transpose();
    l.diagonal().array() += shift;
    if (!factor(triangle, team)) return std::nullopt;
  }
  MatrixXd weakest = arbitrary(p, std::min<Index>(p, 8));
  for (int step = 0; step < 3; ++step) {
    l.triangularView<Eigen::Lower>().solveInPlace(weakest);
    l.transpose().triangularView<Eigen::Upper>().solveInPlace(weakest);
    orthonormalise(weakest);
  }
  if (!(weakest.transpose() * weakest).isIdentity(1e-12)) return std::nullopt;
  const MatrixXd projected = weakest.transpose() * (correlation * weakest);
  const Spectrum ritz(Matrix::of(projected.rows(), projected.cols(), std::cref(projected)), team);
  const Index dropped = std::ranges::count_if(ritz.values(), [&](double value) { return value <= cut; });
  if (dropped == weakest.cols()) return std::nullopt;
  const double least_kept = ritz.values()[weakest.cols() - 1 - dropped];
  if (!(least_kept > std::max(1e3 * cut, 1e-10 * largest))) return std::nullopt;

  // Raising the dropped eigenvalues to 1 leaves the others, and their vectors, as they are.
  MatrixXd null(p, 0);
  if (dropped > 0) null = weakest * MatrixXd(as_eigen(ritz.all_vectors(team)).rightCols(dropped));
  if (dropped > 0 || shifted) {
    l = correlation.transpose();
    l.noalias() += null * null.transpose();
    if (!factor(triangle, team)) return std::nullopt;
  }
  correlation.resize(0, 0);
  invert_lower(triangle, team);

  // Reflect the whitened null directions onto the first axes, and leave those out.
  null = l * null;
  VectorXd workspace(p);
  for (Index j = 0; j < dropped; ++j) {
    VectorXd reflector(p - j - 1);
    double tau = 0;
    double beta = 0;
    null.col(j).tail(p - j).makeHouseholder(reflector, tau, beta);
    null.bottomRows(p - j).applyHouseholderOnTheLeft(reflector, tau, workspace.data());
    l.bottomRows(p - j).applyHouseholderOnTheLeft(reflector, tau, workspace.data());
  }

  Whitener result{Matrix(c.rows(), p - dropped), std::sqrt(largest / least_kept)};
  auto weights = as_eigen(result.weights);
  if (p < c.rows()) weights.setZero();
  for (Index j = 0; j < p; ++j) weights.row(live[j]) = scale[j] * l.col(j).tail(p - dropped).transpose();
  return result;
}

}  // namespace layersim
