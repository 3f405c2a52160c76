#include "solve/orthonormal.hpp"

#include <Eigen/Cholesky>
#include <stdexcept>

#include "engine/accumulate.hpp"
#include "solve/eigen.hpp"

namespace layersim {

Matrix orthonormalised(const Matrix& columns, Team team) {
  const Index size = columns.columns;
  const Eigen::LLT<Eigen::MatrixXd> factor(as_eigen(product(columns, columns, team)));
  if (factor.info() != Eigen::Success) throw std::logic_error("the columns are not independent");
  const Eigen::MatrixXd inverse = factor.matrixU().solve(Eigen::MatrixXd::Identity(size, size));
  return times(columns, Matrix::of(size, size, std::cref(inverse)), team);
}

}  // namespace layersim
