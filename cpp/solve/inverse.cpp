#include "solve/inverse.hpp"

#include <Eigen/Cholesky>

#include "solve/eigen.hpp"

namespace layersim {
namespace {

constexpr Index side = 144;

auto part(const Matrix& matrix, Range rows, Range columns) {
  return Eigen::Map<RowMajor, 0, Eigen::OuterStride<>>(matrix.row(rows.begin) + columns.begin, rows.size(),
                                                       columns.size(), Eigen::OuterStride<>(matrix.stride));
}

template <class Visit>
void for_each_tile(Range range, Team team, Visit visit) {
  team.for_each(range.pieces(side), [&](Index k) { visit(range.piece(k, side)); });
}

}  // namespace

bool factor(const Matrix& matrix, Team team) {
  const Range all{0, matrix.rows};
  for (Index step = 0; step < all.pieces(side); ++step) {
    const Range panel = all.piece(step, side);
    const Range done{0, panel.begin};
    for_each_tile({panel.begin, all.end}, team, [&](Range rows) {
      if (step > 0)
        part(matrix, rows, panel).noalias() -= part(matrix, rows, done) * part(matrix, panel, done).transpose();
    });
    const Eigen::LLT<RowMajor> pivot(part(matrix, panel, panel));
    if (pivot.info() != Eigen::Success) return false;
    part(matrix, panel, panel) = pivot.matrixL();
    for_each_tile({panel.end, all.end}, team,
                  [&](Range rows) { pivot.matrixU().solveInPlace<Eigen::OnTheRight>(part(matrix, rows, panel)); });
  }
  return true;
}

void invert_lower(const Matrix& matrix, Team team) {
  const Index n = matrix.rows;
  const Matrix band(std::min(side, n), n);
  for_each_piece({0, n}, side, [&](Range rows) {
    const Range held{0, rows.size()};
    for_each_tile({0, rows.end}, team, [&](Range columns) {
      const Range between{columns.begin, rows.begin};
      auto tile = part(band, held, columns);
      if (columns == rows) {
        tile.setIdentity();
      } else {
        tile.noalias() = -part(matrix, rows, between) * part(matrix, between, columns);
      }
      part(matrix, rows, rows).triangularView<Eigen::Lower>().solveInPlace(tile);
    });
    part(matrix, rows, {0, rows.end}) = part(band, held, {0, rows.end});
    part(matrix, rows, {rows.end, n}).setZero();
  });
}

bool invert_factor(const Matrix& matrix, Team team) {
  if (!factor(matrix, team)) return false;
  invert_lower(matrix, team);
  return true;
}

void square_factor(const Matrix& matrix, Team team) {
  const Index n = matrix.rows;
  const Matrix band(std::min(side, n), n);
  for_each_piece({0, n}, side, [&](Range rows) {
    const Range held{0, rows.size()};
    const Range rest{rows.begin, n};
    for_each_tile({0, rows.end}, team, [&](Range columns) {
      part(band, held, columns).noalias() = part(matrix, rest, rows).transpose() * part(matrix, rest, columns);
    });
    part(matrix, {0, rows.end}, rows) = part(band, held, {0, rows.end}).transpose();
    part(matrix, rows, {0, rows.end}) = part(band, held, {0, rows.end});
  });
}

}  // namespace layersim
