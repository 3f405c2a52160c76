// The CCA family, regression and Procrustes: singular values of the product of two layers' bases.
#pragma once

#include "direct/alignment.hpp"

namespace layersim::direct {

// Centred moments, from a pass or from a stream.
struct Totals {
  Alignment linear;
  std::vector<View> blocks;  // in the order of linear.blocks
  double most_condition;     // beyond which they cannot settle a basis
};

// About how long the decompositions of layers of these widths take, or infinity if they need another way.
double decompositions_cycles(const Question& question, const Study& study, std::span<const Index> widths);

Answer canonical_scores(const Question& question, const Study& study, Team team);
Answer canonical_scores(const Question& question, const Study& study, const Totals& totals, Team team);

// The CCA or SVCCA of two layers, with what their weights can later be found from.
struct Analysis {
  Answer answer;  // without a value
  std::vector<double> correlations;
  Matrix cosines;               // between the bases
  std::vector<Matrix> weights;  // a basis is the centred layer times these
  std::vector<LayerMoments> layers;
};
Analysis analyse(const Question& question, const Study& study, Team team);

}  // namespace layersim::direct
