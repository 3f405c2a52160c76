// The implicit QL algorithm, with its rotations recorded so that eigenvectors can be made a few at a time, in cache.
#pragma once

#include "solve/symmetric.hpp"

namespace layersim {

class Rotations {
 public:
  // How many vectors' worth of lanes are turned at once, which hides the latency of each rotation.
  static constexpr int together = 4;

  Rotations(const Tridiagonal& form, Team team);

  // The eigenvectors at these places in decreasing order of value, one in each lane of `together` runs of n vectors.
  void eigenvectors(Range wanted, double* out) const;

 private:
  struct Rotation {
    double cosine, sine;
  };

  // Shifts by about the eigenvalue nearest the block's first entry, and chases the bulge from its last entry up.
  void sweep(Range block, std::vector<double>& diagonal, std::vector<double>& right);

  std::vector<Rotation> rotations_;
  std::vector<Range> sweeps_;  // each turns entries i and i + 1, for every i in it from the last down
  std::vector<Index> order_;
};

}  // namespace layersim
