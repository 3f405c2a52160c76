#include "bindings/bindings.hpp"
#include "solve/canonical.hpp"
#include "solve/graph_spectrum.hpp"
#include "solve/singular.hpp"
#include "solve/symmetric.hpp"
#include "solve/tolerances.hpp"
#include "solve/whiten.hpp"

namespace layersim {

void bind_solvers(py::module_& module) {
  module.def("whiten", [](const py::array& moments, double rtol) -> py::object {
    const View view = dense_view(moments);
    require(view.rows.size == view.columns.size, "expected a square matrix");
    auto whitener = run(1, [&](Team /*team*/) { return whiten(view, rtol); });
    if (!whitener) return py::none();
    return py::make_tuple(to_numpy(std::move(whitener->weights)), whitener->condition);
  });

  py::class_<Spectrum>(module, "Spectrum", py::module_local())
      .def(py::init([](const py::array& symmetric, int threads) {
        const View view = dense_view(symmetric);
        require(view.rows.size == view.columns.size, "expected a square matrix");
        return run(threads, [&](Team team) { return Spectrum(copy_of(view), team); });
      }))
      .def_property_readonly("values", [](const Spectrum& self) { return to_numpy(self.values()); })
      .def("separates", &Spectrum::separates)
      .def("vectors", [](const Spectrum& self, Index count, int threads) {
        require(count > 0 && count <= std::ssize(self.values()), "the count is out of range");
        return to_numpy(run(threads, [&](Team team) { return self.vectors({0, count}, team); }));
      });

  module.def("singular_values", [](const py::array& matrix, Index count, double tolerance, int threads) {
    const View view = dense_view(matrix);
    require(count > 0 && count <= std::min(view.rows.size, view.columns.size), "the count is out of range");
    return to_numpy(run(threads, [&](Team team) { return singular_values(view, count, tolerance, team); }));
  });

  py::class_<Tolerances>(module, "Tolerances", py::module_local())
      .def(py::init(&tolerances))
      .def_readonly("score", &Tolerances::score)
      .def_readonly("basis", &Tolerances::basis)
      .def_readonly("variables", &Tolerances::variables)
      .def_readonly("correlations", &Tolerances::correlations)
      .def_readonly("nuclear_norm", &Tolerances::nuclear_norm)
      .def_property_readonly("most_condition", &Tolerances::most_condition);

  module.def("kept", [](const Contiguous<double>& squares, double rtol, double variance, Index components, Index n) {
    require(squares.size() > 0, "expected some values");
    return kept(span_of(squares), {rtol, variance, components}, n);
  });

  module.attr("tied_correlations") = tied_correlations;
  module.attr("least_squared_correlation") = least_squared_correlation;
  module.def("mean_correlation_by_chance", mean_correlation_by_chance);
  module.def("projection_weighted", [](const py::array& loadings, const Contiguous<double>& correlations) {
    const View view = dense_view(loadings);
    require(correlations.size() > 0 && correlations.size() <= view.columns.size,
            "expected a column for each correlation");
    return projection_weighted(view, span_of(correlations));
  });

  module.def(
      "chebyshev_traces", [](const Contiguous<std::int32_t>& neighbors, Index degree, std::uint64_t seed, int threads) {
        require(neighbors.ndim() == 2 && neighbors.size() > 0, "expected each sample's neighbours in a row");
        const Index n = neighbors.shape(0);
        const Index k = neighbors.shape(1);
        return to_numpy(
            run(threads, [&](Team team) { return chebyshev_traces(neighbors.data(), n, k, degree, seed, team); }));
      });
}

}  // namespace layersim
