// For each column of one layer, the column of another that correlates most with it, found a tile at a time.
#pragma once

#include <span>
#include <vector>

#include "engine/accumulate.hpp"

namespace layersim {

// Each column's inverse length, or 0 if it has none.
Values inverse_lengths(std::span<const double> squares);

// Turns centred products into correlations, given the columns' inverse lengths.
void to_correlations(const Matrix& products, const double* first, const double* second, Team team);

struct BestMatches {
  explicit BestMatches(Index units) : indices(units, -1), correlations(units, -HUGE_VAL) {}

  // Each unit's partners must come in increasing order, so that a tie goes to the first.
  void offer(Index unit, Index partner, double correlation);
  void offer(const Matrix& tile, Index first_unit, Index first_partner);

  std::vector<Index> indices;
  Values correlations;
};

// A centred layer, with its columns' inverse lengths.
struct Units {
  const Source& source;
  const Values& scales;
};

struct UnitTile {
  Range units, partners;
};

// Offers each unit the tile's partners that could be its best. The arithmetic only screens them, and they are
// recomputed in float64. It offers none, and returns false, if so many are left that a finer screen would be quicker.
bool offer_tile(Units first, Units second, UnitTile tile, Arithmetic screen, BestMatches& best, Team team);

}  // namespace layersim
