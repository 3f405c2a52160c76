// One function for each summary makes a query of it. An option that it does not know is an error.
#include "summaries/queries.hpp"

#include "bindings/bindings.hpp"
#include "summaries/comparison.hpp"

namespace layersim {
namespace {

using namespace py::literals;

Query ask_predictions(const Values& alphas, Index folds, const std::vector<Index>& fold_of_row) {
  require(folds > 1 && within(fold_of_row, folds), "expected at least 2 folds, and one of them for each row");
  require(std::ranges::is_sorted(alphas), "expected the alphas in increasing order");
  return {PredictionQuery{alphas, folds, fold_of_row}};
}

Query ask_alignments(std::string_view kernel, bool debiased, const Values& bandwidths, bool relative,
                     const std::array<std::string, 2>& metrics, bool ranked, bool normalised, bool rooted) {
  using Kind = AlignmentQuery::Kind;
  const auto kind =
      named<Kind>(kernel, {"linear", "rbf", "precomputed", "distance", "gradient", "dissimilarity", "features"});
  const std::array geometry{named<Geometry>(metrics[0], geometry_names), named<Geometry>(metrics[1], geometry_names)};
  require((kind == Kind::rbf) != bandwidths.empty(), "the RBF kernel, and no other, takes bandwidths");
  require(kind == Kind::dissimilarity || (!ranked && geometry == std::array<Geometry, 2>{}),
          "only dissimilarities take ranks or metrics");
  require(!debiased || (kind != Kind::distance && kind < Kind::dissimilarity), "this kernel cannot be debiased");
  return {AlignmentQuery{kind, debiased, {bandwidths, relative}, geometry, ranked, normalised, rooted}};
}

Query ask_concordances(const std::array<std::string, 2>& metrics) {
  return {ConcordanceQuery{{named<Geometry>(metrics[0], geometry_names), named<Geometry>(metrics[1], geometry_names)}}};
}

Query ask_subspaces(std::string_view figure, std::string_view whitened, double rtol, double ridge,
                    std::optional<double> variance, std::optional<Index> components, bool centred) {
  using Kind = Reduction::Kind;
  const bool truncated = variance || components;
  const auto count = named<int>(whitened, {"neither", "second", "both"});
  const auto wanted = named<SubspaceQuery::Figure>(
      figure, {"squared_norm", "singular_values", "projection_weights", "rotated_distance", "kernel_distance"});
  const bool of_kernels = wanted == SubspaceQuery::Figure::kernel_distance;
  require(!truncated || ridge == 0, "components take no ridge");
  require(count > 0 || (!truncated && ridge == 0), "layers that are not whitened take no options");
  require(wanted != SubspaceQuery::Figure::projection_weights || (count == 2 && ridge == 0),
          "projection weights need orthonormal bases");
  require(wanted < SubspaceQuery::Figure::rotated_distance || count == (of_kernels ? 2 : 0),
          "whitened layers have a distance of kernels, and the others one after a rotation");
  require(centred || (wanted == SubspaceQuery::Figure::squared_norm && count == 2 && !truncated && ridge == 0),
          "layers that are not centred have only the overlap of their spans");
  const Reduction reduction{truncated   ? Kind::components
                            : ridge > 0 ? (of_kernels ? Kind::shrinkage : Kind::ridge)
                                        : Kind::span,
                            {rtol, variance.value_or(1), components.value_or(0)},
                            ridge,
                            centred};
  return {SubspaceQuery{{count == 2 ? reduction : Reduction(), count > 0 ? reduction : Reduction()}, wanted}};
}

Query ask_neighbors(Index k, std::string_view metric, bool per_sample, Index degree, std::uint64_t seed) {
  return {NeighborQuery{k, named<Geometry>(metric, {"euclidean", "cosine"}), per_sample, degree, seed}};
}

}  // namespace

void bind_queries(py::module_& module) {
  py::class_<Query>(module, "Query", py::module_local())
      .def(
          "with_caveats",
          [](const Query& self, bool own_chance, bool inflates, bool weighs_by_length) {
            return Query{self.summary, own_chance, inflates, weighs_by_length, self.tolerance};
          },
          "own_chance"_a, "inflates"_a, "weighs_by_length"_a)
      .def("within",
           [](Query self, double allowed, std::uint64_t seed) {
             self.tolerance = {allowed, seed};
             return self;
           })
      .def_property_readonly("serves_sketches", serves_sketches)
      .def_property_readonly("needs", [](const Query& self) {
        return std::array{"angles", "norms", "blocks", "samples"}[static_cast<int>(needs_of(self))];
      });

  module.def("moments", [] { return Query{MomentQuery{}}; });
  module.def("unit_correlations", [](bool whole) { return Query{MatchQuery{whole}}; }, py::kw_only(), "whole"_a);
  module.def("predictions", ask_predictions, "alphas"_a, "folds"_a, "fold_of_row"_a);
  module.def("alignments", ask_alignments, "kernel"_a, py::kw_only(), "debiased"_a = false, "bandwidths"_a = Values(),
             "relative"_a = true, "metrics"_a = std::array<std::string, 2>{"euclidean", "euclidean"},
             "ranked"_a = false, "normalised"_a = true, "rooted"_a = false);
  module.def("subspaces", ask_subspaces, "figure"_a, py::kw_only(), "whitened"_a = "both", "rtol"_a = Cut().rtol,
             "ridge"_a = 0., "variance"_a = py::none(), "components"_a = py::none(), "centred"_a = true);
  module.def("concordances", ask_concordances);
  module.def("row_angles", [] { return Query{AngleQuery{}}; });
  module.def("neighbors", ask_neighbors, py::kw_only(), "k"_a, "metric"_a = "euclidean", "per_sample"_a = false,
             "degree"_a = 0, "seed"_a = 0);
}

}  // namespace layersim
