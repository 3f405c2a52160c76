// Sketches as plain values, and choosing those of a stream.
#include "bindings/bindings.hpp"
#include "summaries/estimates.hpp"

namespace layersim {
namespace {

// It shares the directions' memory.
py::object directions_of(const Sketch& sketch) {
  if (sketch.random == 0) return py::none();
  using Storage = std::shared_ptr<const void>;
  const py::capsule owner(new Storage(sketch.directions.storage),
                          [](void* held) { delete static_cast<Storage*>(held); });
  return py::array_t<float>({sketch.features(), sketch.coordinates()},
                            reinterpret_cast<const float*>(sketch.directions.source.view.data), owner);
}

Sketch sketch_from(py::handle object) {
  const auto fields = object.cast<py::tuple>();
  Sketch sketch{fields[0].cast<Index>(), 0, fields[1].cast<int>(), vector_of<double>(fields[2])};
  if (fields[3].is_none()) {
    require(sketch.leading == sketch.features(), "a sketch without directions keeps every feature");
    return sketch;
  }
  sketch.directions = layer_from(fields[3], 0);
  sketch.random = sketch.directions.columns - sketch.leading;
  require(sketch.directions.in_memory() && sketch.directions.rows == sketch.features() && sketch.leading > 0 &&
              sketch.random > 2 && sketch.random < sketch.rest(),
          "a sketch's directions have the wrong shape");
  return sketch;
}

}  // namespace

py::list to_python(std::span<const Sketch> sketches) {
  py::list list;
  for (const Sketch& sketch : sketches)
    list.append(py::make_tuple(sketch.leading, sketch.exponent, to_numpy(sketch.centre), directions_of(sketch)));
  return list;
}

std::vector<Sketch> sketches_from(const py::sequence& objects) {
  return each(objects, [](py::handle object) { return sketch_from(object); });
}

void bind_sketches(py::module_& module) {
  module.attr("pilot_rows") = pilot_rows;
  module.attr("sketch_length_columns") = Sketch::length_columns;
  module.def("usual_sketch_widths",
             [](const std::vector<Index>& features, double allowed) { return usual_sketch_widths(features, allowed); });
  module.def("stream_sketches", [](const py::sequence& objects, const std::vector<Pair>& blocks, double allowed,
                                   std::uint64_t seed, py::handle passes, const py::tuple& settings) {
    const std::vector<Layer> layers = layers_from(objects);
    require(!layers.empty() && allowed > 0 && within(blocks, std::ssize(layers)), "expected layers and their blocks");
    const std::vector<Sketch> sketches = run(settings, passes, [&](Call call) {
      call.tolerance = {allowed, seed};
      return stream_sketches(layers, Blocks(blocks), call);
    });
    return to_python(sketches);
  });
}

}  // namespace layersim
