// Squared distances from one sample, by differences in float64.
#pragma once

#include "engine/gram.hpp"

namespace layersim {

// The most that rounding moves the difference of two rows that are scaled to unit length.
inline constexpr double unit_row_slip = 0x1p-52;

class Ruler {
 public:
  static constexpr Index piece_length = 1024;

  Ruler(const Gram& gram, Index origin) : source_(gram.ruled()), scale_(gram.ruler_scale()), origin_(origin) {}
  // It fetches the row of the `next` sample meanwhile, if one is given.
  [[nodiscard]] double to(Index sample, Index next = -1);
  // The squares are summed exactly, so that their order cannot part a tie. Nor can the rounding of rows to unit length,
  // if it is `mended`, which is slow.
  [[nodiscard]] double exactly_to(Index sample, bool mended);

 private:
  // Calls visit(difference, columns) for each piece of the sample's row, where difference(k) is its k-th vector.
  template <class Visit>
  void walk(Index sample, Index next, Visit visit);
  // What rounding takes from some values of a row as it is scaled to unit length.
  void read_lost(Index row, Range columns, double* out) const;

  const Source& source_;
  double scale_;
  Index origin_;
  Buffer<double> values_;  // the origin's, once they are needed
};

}  // namespace layersim
