// How long a query will take, before any of it is done: for choosing a shortcut, and for telling the user.
#pragma once

#include "summaries/queries.hpp"

namespace layersim {

struct Shape {
  Index n;
  std::span<const Index> widths;  // of the layers, and then of any gradients
  const Blocks& blocks;
  bool in_double;
};

struct Work {
  double terms;   // of the products, which is what a progress bar counts
  double cycles;  // on one thread
};

Work exact_work(const AlignmentQuery& query, const Shape& shape);
// Of one round of blocks with so many rows each.
Work round_work(const AlignmentQuery& query, const Shape& shape, Index side);
// Of finding the neighbours of so many of the rows.
Work search_work(const Shape& shape, Index queries);

// Lets the host show one bar for all of a query's passes, and warn of a long wait.
Forecast forecast(const Query& query, const Shape& shape, Team team);

}  // namespace layersim
