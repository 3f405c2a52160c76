// What describes one layer's spectrum, and one pair's rows. Each call takes layers, their passes and the settings.
#include "bindings/bindings.hpp"
#include "summaries/spectra.hpp"

namespace layersim {
namespace {

template <class Work>
auto of_one_layer(const py::sequence& objects, py::handle passes, const py::tuple& settings, Work work) {
  const std::vector<Layer> layers = layers_from(objects);
  require(layers.size() == 1 && layers[0].rows > 1, "expected one layer, with several rows");
  return run(settings, passes, [&](Call call) { return work(layers[0], call); });
}

// The cosines, and how many rows of zeros each layer has.
py::tuple row_cosines(const py::sequence& objects, py::handle passes, const py::tuple& settings) {
  const std::vector<Layer> layers = layers_from(objects);
  require(layers.size() == 2 && all_in_memory(layers) && layers[0].rows == layers[1].rows &&
              layers[0].columns == layers[1].columns,
          "expected two layers of one shape in memory");
  Contiguous<double> cosines(layers[0].rows);
  double* out = cosines.mutable_data();
  const AngleSums sums =
      run(settings, passes, [&](Call call) { return angles_of(layers, Blocks({{0, 1}}), call.team, out); });
  return py::make_tuple(cosines, sums.zero_rows);
}

}  // namespace

void bind_geometry(py::module_& module) {
  module.def("row_cosines", row_cosines);
  module.def("linear_dimension", [](const py::sequence& objects, py::handle passes, const py::tuple& settings) {
    return of_one_layer(objects, passes, settings, linear_dimension);
  });
  module.def("singular_values", [](const py::sequence& objects, py::handle passes, const py::tuple& settings) {
    return to_numpy(of_one_layer(objects, passes, settings, centred_singular_values));
  });
}

}  // namespace layersim
