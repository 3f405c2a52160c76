// Whitening by Cholesky factors, which is ten times quicker than by eigenvectors.
#pragma once

#include <optional>

#include "engine/team.hpp"
#include "engine/view.hpp"

namespace layersim {

struct Whitener {
  Matrix weights;        // p × rank, with weightsᵀ · C · weights = I
  double condition = 1;  // the largest singular value kept over the least, to within a factor of two
};

// Whitens the columns whose centred products are `moments`. It drops constant columns, scales the rest to unit length,
// and drops the directions whose singular value is at most `rtol` times the largest.
//
// Gives nothing unless those directions are few and lie well apart from the rest: that case needs eigenvectors.
std::optional<Whitener> whiten(const View& moments, double rtol, Team team);

}  // namespace layersim
