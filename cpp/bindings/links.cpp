// Queries of the links between neighbours, ordered lists, and what a cluster calls to find ranks.
#include "summaries/links.hpp"

#include "bindings/bindings.hpp"
#include "summaries/neighbors.hpp"

namespace layersim {
namespace {

using namespace py::literals;

using IndexRows = Contiguous<std::int32_t>;

template <class T>
std::span<const T> entries_of(const Contiguous<T>& array) {
  return {array.data(), static_cast<std::size_t>(array.size())};
}

// Of lists with a figure beside each index.
void require_lists(const IndexRows& indices, const Contiguous<double>& figures, Index n) {
  require(indices.ndim() == 2 && indices.shape(0) == n && indices.size() > 0 && figures.size() == indices.size(),
          "expected indices and as many figures for each sample");
}

Query ask_links(std::string_view figure, Index k, std::string_view metric) {
  using Figure = LinkQuery::Figure;
  const LinkQuery query{named<Figure>(figure, {"counts", "places", "cosines", "ranks"}), k,
                        named<Geometry>(metric, {"euclidean", "cosine"})};
  require(query.figure != Figure::cosines || query.geometry == Geometry::cosine, "cosines need their own metric");
  require(query.figure != Figure::ranks || query.geometry == Geometry::euclidean, "ranks are Euclidean");
  return {query};
}

py::tuple ordered_neighbors(const py::sequence& objects, Index k, std::string_view metric, py::handle passes,
                            const py::tuple& settings) {
  const Layer layer = layers_from(objects).at(0);
  const auto geometry = named<Geometry>(metric, {"euclidean", "cosine"});
  const NeighborLists lists =
      run(settings, passes, [&](Call call) { return ordered_neighbors_of(layer, k, geometry, call); });
  const std::vector shape{layer.rows, k};
  return py::make_tuple(to_numpy(lists.indices).reshape(shape), to_numpy(lists.squares).reshape(shape));
}

// Each side is its lists and their weights. It gives their product, and then each one's with itself.
std::array<double, 3> link_products(const std::array<std::pair<IndexRows, Contiguous<double>>, 2>& sides, bool debiased,
                                    int threads) {
  const Index n = sides[0].first.shape(0);
  for (const auto& [indices, weights] : sides) {
    require_lists(indices, weights, n);
    require(within(entries_of(indices), n), "an index is out of range");
  }
  return run(threads, [&](Team team) {
    const auto kernels = each(sides, [&](const auto& side) {
      return LinkKernel(side.first.shape(1), entries_of(side.first), entries_of(side.second), team);
    });
    const auto product = [&](Index i, Index j) { return shared_product(kernels[i], kernels[j], debiased); };
    return std::array{product(0, 1), product(0, 0), product(1, 1)};
  });
}

// Calls work(layer, call) with a part of a layer, in the units of the whole.
template <class Work>
py::array with_framed_part(const Layer& part, py::handle transform, const py::tuple& settings, Work work) {
  const auto units = transform_from(transform);
  require(units && part.in_memory(), "expected a layer in memory, and a transform");
  return to_numpy(run(settings, py::none(), [&](Call call) { return work(framed_by(part, *units, call.team), call); }));
}

py::array distances_in_part(py::handle object, py::handle transform, py::handle rows, py::handle others,
                            const py::tuple& settings) {
  const Layer part = layer_from(object, 0);
  const std::array ends{vector_of<Index>(rows), vector_of<Index>(others)};
  require(ends[0].size() == ends[1].size() && within(ends, part.rows), "expected pairs of the part's rows");
  return with_framed_part(part, transform, settings, [&](const Layer& points, Call call) {
    return tied_distances(points, ends[0], ends[1], call.team);
  });
}

py::array nearer_in_part(py::handle object, py::handle transform, const IndexRows& samples, Index split,
                         const IndexRows& targets, const Contiguous<double>& squares, const py::tuple& settings) {
  const Layer part = layer_from(object, 0);
  require_lists(targets, squares, part.rows);
  require(samples.size() == part.rows && split >= 0 && split % tile_side == 0,
          "expected whole bands, and their indices");
  const Targets listed{targets.shape(1), entries_of(targets), entries_of(squares)};
  py::array counts = with_framed_part(part, transform, settings, [&](const Layer& points, Call call) {
    return nearer_here(points, entries_of(samples), listed, split, call);
  });
  return counts.reshape({part.rows, listed.count});
}

}  // namespace

void bind_links(py::module_& module) {
  module.def("links", ask_links, "figure"_a, py::kw_only(), "k"_a, "metric"_a = "euclidean");
  module.def("ordered_neighbors", ordered_neighbors);
  module.def("link_products", link_products);
  module.def("distances_in_part", distances_in_part);
  module.def("nearer_in_part", nearer_in_part);
}

}  // namespace layersim
