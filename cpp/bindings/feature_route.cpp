#include "bindings/bindings.hpp"
#include "reductions/elementwise.hpp"
#include "reductions/moments.hpp"

namespace layersim {
namespace {

using BoundSources = std::vector<const BoundSource*>;

std::vector<Source> checked_sources(const BoundSources& bound, const std::vector<Pair>& pairs) {
  require(!bound.empty(), "expected some sources");
  std::vector<Source> sources;
  sources.reserve(bound.size());
  for (const BoundSource* each : bound) {
    require(each != nullptr && each->source.rows() == bound[0]->source.rows(), "the sources differ in rows");
    sources.push_back(each->source);
  }
  require(within(pairs, std::ssize(sources)), "a pair is out of range");
  return sources;
}

Moments find_moments(const BoundSources& bound, const std::vector<Pair>& pairs, std::string_view arithmetic,
                     std::uint64_t seed, Wanted wanted, int threads) {
  std::vector<Source> sources = checked_sources(bound, pairs);
  const Recipe recipe = recipe_for(arithmetic_named(arithmetic), arithmetic == "int16", seed);
  return run(threads, [&](Team team) { return moments(std::move(sources), pairs, recipe, wanted, team); });
}

// For each layer: its margin and its unit. For each pair: its block, the
// block's squared norm, its row-squares product and its two cubics, each of which is None unless asked for and
// distinct.
py::tuple moment_blocks(const BoundSources& bound, const std::vector<Pair>& pairs, std::string_view arithmetic,
                        std::uint64_t seed, bool with_cubics, int threads) {
  require(!with_cubics || arithmetic == "float64", "cubics need float64");
  Moments result = find_moments(bound, pairs, arithmetic, seed, with_cubics ? Wanted::cubics : Wanted::blocks, threads);
  py::list layers;
  for (const LayerMoments& layer : result.layers) layers.append(py::make_tuple(margin_of(layer), layer.unit));
  py::list blocks;
  for (std::size_t k = 0; k < pairs.size(); ++k) {
    Block& block = result.blocks[k];
    const auto cubics = [&](Index side) -> py::object {
      if (block.cubics[side].empty()) return py::none();
      return column_values(block.cubics[side], bound[block.operand(side)]->source.columns());
    };
    blocks.append(py::make_tuple(to_numpy(std::move(block.totals)), result.norms[k], block.row_squares_product,
                                 cubics(0), cubics(1)));
  }
  return py::make_tuple(layers, blocks);
}

// For each layer: its exponent, trace and unit, and the squared norm of its own block's diagonal. For each pair: its
// block's squared norm and row-squares product.
py::tuple moment_norms(const BoundSources& bound, const std::vector<Pair>& pairs, std::string_view arithmetic,
                       int threads) {
  const Moments result = find_moments(bound, pairs, arithmetic, 0, Wanted::norms, threads);
  py::list layers;
  for (const LayerMoments& layer : result.layers) {
    const double diagonal = dot(layer.squares.data(), layer.squares.data(), std::ssize(layer.squares));
    layers.append(py::make_tuple(layer.source.frame->exponent, layer.trace(), layer.unit, diagonal));
  }
  py::list blocks;
  for (std::size_t k = 0; k < pairs.size(); ++k)
    blocks.append(py::make_tuple(result.norms[k], result.blocks[k].row_squares_product));
  return py::make_tuple(layers, blocks);
}

}  // namespace

void bind_feature_route(py::module_& module) {
  module.def("moment_blocks", moment_blocks);
  module.def("moment_norms", moment_norms);

  module.def("route_cycles", [](Index n, const std::vector<Index>& widths, const std::vector<Pair>& blocks,
                                std::string_view arithmetic) {
    require(within(blocks, std::ssize(widths)), "a block is out of range");
    const auto [feature_route, sample_route] = route_cycles(n, widths, blocks, arithmetic_named(arithmetic));
    return std::pair(feature_route, sample_route);
  });
  module.def("u_centred", u_centred);
  module.attr("moment_rounding") = moment_rounding;

  module.def("join_block", [](py::array& block, const py::array& other, const Contiguous<double>& u,
                              const Contiguous<double>& v, int threads) {
    const Index stride = dense_view(block).rows.stride / Index{sizeof(double)};
    const View addend = dense_view(other);
    require(block.shape(0) == u.size() && other.shape(0) == u.size() && block.shape(1) == v.size() &&
                other.shape(1) == v.size(),
            "the shapes differ");
    auto* values = static_cast<double*>(block.mutable_data());
    run(threads, [&](Team team) { join_block(values, stride, addend, u.data(), v.data(), team); });
  });

  module.def("squared_norm", [](const py::array& block, int threads) {
    const View view = dense_view(block);
    return run(threads, [&](Team team) { return squared_norm(view, team); });
  });

  module.def("inner_products", [](const BoundSources& bound, const std::vector<Pair>& pairs,
                                  std::string_view arithmetic, int threads) {
    const std::vector<Source> sources = checked_sources(bound, pairs);
    for (const Source& source : sources)
      require(source.columns() == sources[0].columns(), "the sources differ in columns");
    return run(threads, [&](Team team) { return inner_products(sources, pairs, arithmetic_named(arithmetic), team); });
  });

  module.def("well_within_range", well_within_range);

  module.def("product", [](const py::array& a, const py::array& b, int threads) {
    const BoundSource left = bind_array(a, std::nullopt, false);
    const BoundSource right = bind_array(b, std::nullopt, false);
    require(left.source.rows() == right.source.rows(), "the factors differ in rows");
    const View& second = (a.is(b) ? left : right).source.view;
    return to_numpy(run(threads, [&](Team team) { return product(left.source.view, second, team); }));
  });
}

}  // namespace layersim
