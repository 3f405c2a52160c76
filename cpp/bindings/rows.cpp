// Reading the rows of one layer in memory.
#include "bindings/bindings.hpp"
#include "reductions/outliers.hpp"

namespace layersim {
namespace {

Layer local_layer(py::handle object) {
  Layer layer = layer_from(object, 0);
  require(layer.in_memory(), "expected a layer in memory");
  return layer;
}

void copy_into(py::handle object, py::array& out, int threads) {
  const Layer layer = local_layer(object);
  require(out.size() == layer.rows * layer.columns, "the destination has the wrong size");
  const auto into = [&]<class T>(T* to) {
    require(py::isinstance<py::array_t<T, py::array::c_style>>(out), "the destination must be contiguous floats");
    run(threads, [&](Team team) { copy_rows(layer.source, {0, layer.rows}, {0, layer.columns}, to, team); });
  };
  out.itemsize() == sizeof(float) ? into(static_cast<float*>(out.mutable_data()))
                                  : into(static_cast<double*>(out.mutable_data()));
}

py::array transformed(py::handle object, py::handle transform, int threads) {
  Layer layer = local_layer(object);
  layer.transform = transform_from(transform);
  require(layer.transform && layer.transform->centre.width() == layer.columns, "the transform is of other features");
  return to_numpy(run(threads, [&](Team team) { return values_of(layer, team); }));
}

py::array row_lengths(py::handle object, int threads) {
  const Layer layer = local_layer(object);
  return to_numpy(run(threads, [&](Team team) {
    const Layer rows = framed_here(layer, Geometry::uncentred, team);
    Values lengths(layer.rows);
    row_squares(rows.source, lengths.data(), team);
    for (double& length : lengths) length = std::ldexp(std::sqrt(length), rows.exponent());
    return lengths;
  }));
}

}  // namespace

void bind_rows(py::module_& module) {
  module.attr("coarse_floats") = each(coarse_floats, [](const CoarseFloat& type) { return std::string(type.name); });
  module.attr("outlier_ratio") = outlier_ratio;
  module.def("copy_into", copy_into);
  module.def("transformed", transformed);
  module.def("row_lengths", row_lengths);
  module.def("require_finite", [](py::handle object, int threads) {
    const Layer layer = local_layer(object);
    run(threads, [&](Team team) { layer.require_finite(team); });
  });
  module.def("outlier_limit", [](const Contiguous<double>& lengths) {
    return outlier_limit({lengths.data(), static_cast<std::size_t>(lengths.size())});
  });
}

}  // namespace layersim
