// A basis of one layer's column space.
//
// A layer is described by second moments in some coordinates. These are its own features, unless
// - it is wide: its principal components, found from its Gram matrix, then stand in for it;
// - it is ill-conditioned: moments square the condition number, so a roughly whitened copy stands in.
#pragma once

#include "summaries/comparison.hpp"

namespace layersim {

// The basis is the layer's coordinates times `weights`.
struct Basis {
  Layer layer;
  Reduction reduction;
  std::optional<Undefined> undefined;  // in which case nothing below is set but the rank
  Index rank = 0;
  ColumnStats columns;
  Matrix weights;  // empty for the identity
  std::optional<Layer> stand_in;
  double condition = 1;
  double dimension = 0;  // the layer's effective one, if that was found on the way
  // Of the basis times its transpose, if it whitens: the trace and the squared norm.
  double kernel_trace = 0, kernel_norm = 0;
  double constant_share = 0;  // of the vector of ones that lies in the span of a layer that is not centred

  // Of a wide layer: the factor on each column, and its components' values and sums of squares. A layer that got a
  // second pass has the last too.
  Values gain, squares;
  std::shared_ptr<const Matrix> scores;

  [[nodiscard]] Index coordinates() const { return scores ? scores->columns : layer.columns; }
  [[nodiscard]] Index size() const { return weights.empty() ? coordinates() : weights.columns; }
  // These combinations of the basis, as a layer that passes can read. `rows` is the layer itself.
  [[nodiscard]] Layer mixed(const Layer& rows, Matrix mixture, Team team) const;
  // Weights on the layer's features, in its units, for these combinations of the basis.
  [[nodiscard]] Matrix in_features(const View& mixture, Call call) const;
  // The basis itself, in memory.
  [[nodiscard]] Matrix spelt_out(Team team) const;
  // X̄ᵀ times it. `own` is the layer's own block, unless it is wide.
  [[nodiscard]] Matrix loadings(const std::optional<View>& own, Call call) const;
};

// Turns centred moments into those about the origin, and gives each layer's mean in its new units.
std::vector<Values> move_to_origin(Moments& moments);

// Finds a basis in steps. Those that read rows take a call, and are for its own thread. Those that only decompose
// matrices take a team, and run side by side with other layers'.
class BasisFinder {
 public:
  // A layer that is not wide has `moments`, in which it is layer `place`.
  BasisFinder(const Layer& layer, Reduction reduction, const Moments* moments, Index place, bool rereadable,
              Tolerances tolerances);

  [[nodiscard]] Index number() const { return basis_.layer.number; }

  void read(Call call);
  // The squared singular values of the scaled layer, to the rounding of the largest. It changes nothing.
  [[nodiscard]] Values rough_squares(Team team) const;
  void decompose(Team team);
  // Tells whether there was any need.
  bool read_again(Call call);
  // `noise` is each column's sum of squared rounding errors, if the layer was rounded coarsely.
  [[nodiscard]] Basis finish(const Values& noise, Team team);

 private:
  [[nodiscard]] View own_block() const { return moments_->block(place_, place_); }
  [[nodiscard]] Matrix scaled_block() const;
  [[nodiscard]] Index n() const { return basis_.layer.rows; }
  // The number of samples that would have as many dimensions once they were centred.
  [[nodiscard]] Index centred_n() const { return basis_.reduction.centred ? n() : n() + 1; }

  void whiten_moments(Team team);
  void plan_refinement(Team team);
  void refine(Team team);
  void refine_shrinkage(Team team);
  void note_kernel(const View& moments, Team team);
  void regularise(Team team);
  void drop_noise(const Values& noise, Team team);

  void decompose_gram(Team team);
  void refine_components(Team team);
  void take_components(Team team);

  Basis basis_;
  const Moments* moments_;
  Index place_;
  bool rereadable_;
  Tolerances tolerances_;

  double ridge_ = 0;         // in the layer's units
  Values scales_;            // of the features, before they are decomposed
  Layer framed_;             // a wide layer, with them
  Matrix gram_, rank_gram_;  // the second is with unit columns, if the first is not
  Values values_;            // the squared singular values so far,
  Matrix vectors_;           // and their vectors
  Cut cut_;                  // that is applied to those of a wide layer
  bool reads_again_ = false;
  Matrix second_;  // what the second pass found
};

}  // namespace layersim
