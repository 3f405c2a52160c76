#include "solve/whiten.hpp"

#include <Eigen/Cholesky>
#include <Eigen/Eigenvalues>
#include <Eigen/Householder>
#include <vector>

#include "kernels/quantise.hpp"
#include "solve/eigen.hpp"

namespace layersim {
namespace {

using Eigen::MatrixXd;
using Eigen::VectorXd;

MatrixXd arbitrary(Index rows, Index columns) {
  return MatrixXd::NullaryExpr(rows, columns, [&](Index i, Index j) {
    return static_cast<double>(scramble(1 + i * columns + j) >> 11U) * 0x1p-52 - 1;
  });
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

// Replaces the lower triangle by its inverse, by halves so that the work is in matrix products.
void invert_lower(Eigen::Ref<MatrixXd> l) {
  const Index n = l.rows();
  if (n <= 32) {
    l.triangularView<Eigen::Lower>() = MatrixXd(l.triangularView<Eigen::Lower>().solve(MatrixXd::Identity(n, n)));
    return;
  }
  const Index half = n / 2;
  auto first = l.topLeftCorner(half, half);
  auto second = l.bottomRightCorner(n - half, n - half);
  auto corner = l.bottomLeftCorner(n - half, half);
  invert_lower(first);
  invert_lower(second);
  const MatrixXd partial = -corner * first.triangularView<Eigen::Lower>();
  corner.noalias() = second.triangularView<Eigen::Lower>() * partial;
}

// Overwrites the lower triangle with its Cholesky factor.
bool factor(Eigen::Ref<MatrixXd> matrix) { return Eigen::LLT<Eigen::Ref<MatrixXd>>(matrix).info() == Eigen::Success; }

}  // namespace

std::optional<Whitener> whiten(const View& moments, double rtol) {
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
  MatrixXd l = correlation;
  const bool shifted = !factor(l) || l.diagonal().cwiseAbs2().minCoeff() < shift;
  if (shifted) {
    l = correlation;
    l.diagonal().array() += shift;
    if (!factor(l)) return std::nullopt;
  }
  MatrixXd weakest = arbitrary(p, std::min<Index>(p, 8));
  for (int step = 0; step < 3; ++step) {
    l.triangularView<Eigen::Lower>().solveInPlace(weakest);
    l.transpose().triangularView<Eigen::Upper>().solveInPlace(weakest);
    orthonormalise(weakest);
  }
  if (!(weakest.transpose() * weakest).isIdentity(1e-12)) return std::nullopt;
  const Eigen::SelfAdjointEigenSolver<MatrixXd> ritz(weakest.transpose() * (correlation * weakest));
  const Index dropped = (ritz.eigenvalues().array() <= cut).count();
  if (dropped == weakest.cols() || !(ritz.eigenvalues()[dropped] > std::max(1e3 * cut, 1e-10 * largest)))
    return std::nullopt;

  // Raising the dropped eigenvalues to 1 leaves the others, and their vectors, as they are.
  MatrixXd null = weakest * ritz.eigenvectors().leftCols(dropped);
  if (dropped > 0 || shifted) {
    l = std::move(correlation);
    l.noalias() += null * null.transpose();
    if (!factor(l)) return std::nullopt;
  }
  invert_lower(l);
  l.triangularView<Eigen::StrictlyUpper>().setZero();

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

  Whitener result{Matrix(c.rows(), p - dropped), std::sqrt(largest / ritz.eigenvalues()[dropped])};
  auto weights = as_eigen(result.weights);
  if (p < c.rows()) weights.setZero();
  for (Index j = 0; j < p; ++j) weights.row(live[j]) = scale[j] * l.col(j).tail(p - dropped).transpose();
  return result;
}

}  // namespace layersim
