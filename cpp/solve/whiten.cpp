#include "solve/whiten.hpp"

#include <Eigen/Cholesky>
#include <Eigen/Householder>
#include <vector>

#include "solve/eigen.hpp"
#include "solve/symmetric.hpp"

namespace layersim {
namespace {

using Eigen::MatrixXd;
using Eigen::VectorXd;

// Eigen cannot be interrupted, so large products are made in panels of this many rows or columns.
constexpr Index panel = 256;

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

// Replaces the lower triangle by its inverse, by halves so that the work is in matrix products.
void invert_lower(Eigen::Ref<MatrixXd> l, Team team) {
  const Index n = l.rows();
  if (n <= 32) {
    l.triangularView<Eigen::Lower>() = MatrixXd(l.triangularView<Eigen::Lower>().solve(MatrixXd::Identity(n, n)));
    return;
  }
  const Index half = n / 2;
  auto first = l.topLeftCorner(half, half);
  auto second = l.bottomRightCorner(n - half, n - half);
  auto corner = l.bottomLeftCorner(n - half, half);
  invert_lower(first, team);
  invert_lower(second, team);
  MatrixXd partial(corner.rows(), half);
  for_each_piece({0, corner.rows()}, panel, [&](Range rows) {
    team.check();
    partial.middleRows(rows.begin, rows.size()).noalias() =
        -corner.middleRows(rows.begin, rows.size()) * first.triangularView<Eigen::Lower>();
  });
  for_each_piece({0, half}, panel, [&](Range columns) {
    team.check();
    corner.middleCols(columns.begin, columns.size()).noalias() =
        second.triangularView<Eigen::Lower>() * partial.middleCols(columns.begin, columns.size());
  });
}

// Overwrites the lower triangle with its Cholesky factor.
bool factor(MatrixXd& matrix, Team team) {
  const Range all{0, matrix.rows()};
  for (Index step = 0; step < all.pieces(panel); ++step) {
    team.check();
    const Range part = all.piece(step, panel);
    const Index rest = all.end - part.end;
    Eigen::Ref<MatrixXd> pivot = matrix.block(part.begin, part.begin, part.size(), part.size());
    if (Eigen::LLT<Eigen::Ref<MatrixXd>>(pivot).info() != Eigen::Success) return false;
    if (rest == 0) break;
    auto below = matrix.block(part.end, part.begin, rest, part.size());
    pivot.transpose().triangularView<Eigen::Upper>().solveInPlace<Eigen::OnTheRight>(below);
    matrix.bottomRightCorner(rest, rest).selfadjointView<Eigen::Lower>().rankUpdate(below, -1);
  }
  return true;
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
  MatrixXd l = correlation;
  const bool shifted = !factor(l, team) || l.diagonal().cwiseAbs2().minCoeff() < shift;
  if (shifted) {
    l = correlation;
    l.diagonal().array() += shift;
    if (!factor(l, team)) return std::nullopt;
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
    l = std::move(correlation);
    l.noalias() += null * null.transpose();
    if (!factor(l, team)) return std::nullopt;
  }
  invert_lower(l, team);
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

  Whitener result{Matrix(c.rows(), p - dropped), std::sqrt(largest / least_kept)};
  auto weights = as_eigen(result.weights);
  if (p < c.rows()) weights.setZero();
  for (Index j = 0; j < p; ++j) weights.row(live[j]) = scale[j] * l.col(j).tail(p - dropped).transpose();
  return result;
}

}  // namespace layersim
