// Sketches as plain values, and what a stream does with them.
#include "bindings/bindings.hpp"
#include "summaries/estimates.hpp"

namespace layersim {
namespace {

// Of floats that the core made, whose memory it shares.
py::object shared_array(const Layer& layer) {
  using Storage = std::shared_ptr<const void>;
  const View& view = layer.source.view;
  const py::capsule owner(new Storage(layer.storage), [](void* held) { delete static_cast<Storage*>(held); });
  return py::array(layer.narrow ? py::dtype::of<float>() : py::dtype::of<double>(), {layer.rows, layer.columns},
                   {view.rows.stride, view.columns.stride}, view.data, owner);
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
    list.append(py::make_tuple(sketch.leading, sketch.exponent, to_numpy(sketch.centre),
                               sketch.random > 0 ? shared_array(sketch.directions) : py::none()));
  return list;
}

std::vector<Sketch> sketches_from(const py::sequence& objects) {
  return each(objects, [](py::handle object) { return sketch_from(object); });
}

void bind_sketches(py::module_& module) {
  module.attr("usual_tolerance") = usual_tolerance;
  module.attr("most_stream_rounding") = most_stream_rounding;
  module.attr("sketched_part_rows") = sketched_part_rows;
  module.attr("sketch_length_columns") = Sketch::length_columns;
  module.def("stream_plan", [](const std::vector<Index>& features, const std::vector<Pair>& blocks, double allowed,
                               double most_exact_bytes) {
    require(allowed > 0 && within(blocks, std::ssize(features)), "expected layers and their blocks");
    const auto plan = stream_plan(features, Blocks(blocks), allowed, most_exact_bytes);
    return plan ? std::optional(std::pair(plan->widths, plan->first_rows)) : std::nullopt;
  });
  module.def("stream_sketches",
             [](const py::function& first_rows, const std::vector<Index>& features, const std::vector<Pair>& blocks,
                double allowed, std::uint64_t seed, double most_exact_bytes, const py::tuple& settings) {
               require(!features.empty() && allowed > 0 && within(blocks, std::ssize(features)),
                       "expected layers and their blocks");
               const auto rows_of = [&](Index i) {
                 const WithGil gil;
                 Layer rows = layer_from(first_rows(i), i);
                 require(rows.in_memory() && rows.columns == features[i], "expected the layer's rows in memory");
                 return rows;
               };
               const std::vector<Sketch> sketches = run(settings, py::none(), [&](Call call) {
                 call.tolerance = {allowed, seed};
                 return stream_sketches(rows_of, features, Blocks(blocks), most_exact_bytes, call);
               });
               return to_python(sketches);
             });
  module.def("projected", [](py::handle object, py::handle fields, int threads) {
    const Layer layer = layer_from(object, 0);
    const Sketch sketch = sketch_from(fields);
    require(layer.in_memory() && sketch.random > 0 && layer.columns == sketch.features(),
            "the sketch is of another layer");
    return shared_array(run(threads, [&](Team team) { return projected(layer, sketch, team); }));
  });
}

}  // namespace layersim
