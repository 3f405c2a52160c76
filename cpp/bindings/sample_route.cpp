#include "bindings/bindings.hpp"
#include "kernels/quantise.hpp"
#include "reductions/centring.hpp"
#include "reductions/elementwise.hpp"
#include "reductions/kernel_sums.hpp"
#include "reductions/neighbors.hpp"
#include "reductions/permuted.hpp"
#include "reductions/ranks.hpp"

namespace layersim {
namespace {

using namespace py::literals;

struct BoundGram {
  BoundSource owner;
  Gram gram;

  BoundGram(const BoundSource& source, std::string_view mode, std::string_view arithmetic, bool mixed,
            std::uint64_t seed, bool distances)
      : owner(source),
        gram(source.source, named<Gram::Mode>(mode, {"packed", "stored", "given"}),
             recipe_for(arithmetic_named(arithmetic), mixed, seed, distances)) {
    require(source.source.frame != nullptr, "the source needs a frame");
    require(mode != "given" || source.source.rows() == source.source.columns(), "a given matrix must be square");
    require(!mixed || (arithmetic == "int16" && mode != "given"), "only int16 products are mixed");
  }
};

Tour checked_tour(Index band, Index group, Index split) {
  require(
      band > 0 && group >= 0 && split >= 0 && band % tile_side == 0 && group % tile_side == 0 && split % tile_side == 0,
      "a tour is counted in whole tiles");
  return {band, group, split};
}

// Reads a `layersim._routes.grams.Kernel`.
Kernel kernel_from(py::handle spec, Index n) {
  Kernel kernel{.kind = named<Kernel::Kind>(spec.attr("kind").cast<std::string>(),
                                            {"linear", "product", "squared_distance", "distance", "gaussian"}),
                .layer = spec.attr("layer").cast<Index>(),
                .other = spec.attr("other").cast<Index>(),
                .rate = spec.attr("rate").cast<double>(),
                .floor = spec.attr("floor").cast<double>(),
                .offsets = spec.attr("offsets").cast<std::vector<double>>()};
  require(kernel.offsets.size() == 1 || (kernel.offsets.size() > 1 && kernel.kind == Kernel::Kind::gaussian),
          "wrong number of lines");
  if (const py::object given = spec.attr("effects"); !given.is_none()) {
    const auto effects = given.cast<Contiguous<double>>();
    require(effects.size() == n, "expected an effect for each sample");
    kernel.effects.assign(effects.data(), effects.data() + n);
    kernel.effects.resize(n + tile_side);
  }
  if (const py::object given = spec.attr("out"); !given.is_none()) {
    require(py::isinstance<py::array_t<double, py::array::c_style>>(given),
            "the destination must be contiguous float64");
    auto out = given.cast<py::array>();
    require(out.size() == (out.ndim() == 2 ? n * n : n * (n - 1) / 2), "the destination has the wrong size");
    kernel.out = static_cast<double*>(out.mutable_data());
    kernel.out_stride = out.ndim() == 2 ? n : 0;
  }
  return kernel;
}

py::object sum_kernels(const std::vector<BoundGram*>& grams,
                       const std::vector<std::tuple<double, double, double, Index, Index, double>>& watches,
                       const py::list& kernels, const std::vector<Pair>& pairs, bool with_row_sums, int threads,
                       Index band, Index group, Index split) {
  require(!grams.empty() && watches.size() == grams.size(), "expected a watch for each layer");
  KernelJob job{.pairs = pairs, .tour = checked_tour(band, group, split), .with_row_sums = with_row_sums};
  for (BoundGram* each : grams) {
    require(each != nullptr && each->gram.size() == grams[0]->gram.size(), "the layers differ in samples");
    job.layers.push_back(&each->gram);
  }
  for (const auto& [slack, low, high, thinning, capacity, reliable] : watches) {
    require(thinning > 0 && low <= high, "a watch is malformed");
    job.watches.push_back({slack, low, high, thinning, capacity, reliable});
  }
  Index lines = 0;
  for (const py::handle spec : kernels) {
    const Kernel& kernel = job.kernels.emplace_back(kernel_from(spec, grams[0]->gram.size()));
    require(within(Pair{kernel.layer, kernel.other}, std::ssize(grams)), "a layer is out of range");
    lines += std::ssize(kernel.offsets);
  }
  require(within(pairs, lines), "a line is out of range");

  auto sums = run(threads, [&](Team team) { return kernel_sums(job, team); });
  if (!sums) return py::none();
  py::list censuses;
  for (Census& c : sums->censuses) {
    censuses.append(py::make_tuple(c.below, c.at_low, c.between, c.at_high, c.least, to_numpy(std::move(c.values))));
  }
  return py::make_tuple(to_numpy(std::move(sums->products)), to_numpy(std::move(sums->row_sums)),
                        to_numpy(std::move(sums->diagonals)), censuses);
}

// From the first three results of `sum_kernels`.
Centred centre(const std::vector<double>& products, const py::array& row_sums, const py::array& diagonals,
               const py::list& specs, const std::vector<Pair>& pairs, bool debiased) {
  KernelSums sums{products, copy_of(dense_view(row_sums)), copy_of(dense_view(diagonals))};
  const Index n = sums.row_sums.columns;
  std::vector<Kernel> kernels;
  Index lines = 0;
  for (const py::handle spec : specs) lines += std::ssize(kernels.emplace_back(kernel_from(spec, n)).offsets);
  require(products.size() == pairs.size() && sums.row_sums.rows == lines && sums.diagonals.rows == lines &&
              sums.diagonals.columns == n && within(pairs, lines),
          "the sums are not those of these kernels");
  return {std::move(sums), kernels, pairs, debiased};
}

py::array count_shared(const Contiguous<std::int32_t>& first, const Contiguous<std::int32_t>& second) {
  require(first.ndim() == 2 && second.ndim() == 2 && first.shape(0) == second.shape(0),
          "expected a row for each sample");
  const Index n = first.shape(0);
  require(within(span_of(first), n) && within(span_of(second), n), "an index is out of range");
  Contiguous<Index> counts(n);
  shared_neighbors(first.data(), second.data(), n, first.shape(1), second.shape(1), counts.mutable_data());
  return counts;
}

template <void (*Change)(double*, Index, Team)>
void change_square(py::array& matrix, int threads) {
  require(py::isinstance<py::array_t<double, py::array::c_style>>(matrix) && matrix.ndim() == 2 &&
              matrix.shape(0) == matrix.shape(1),
          "expected a contiguous square of float64");
  auto* values = static_cast<double*>(matrix.mutable_data());
  run(threads, [&, side = matrix.shape(0)](Team team) { Change(values, side, team); });
}

py::object find_neighbors(BoundGram& bound, const Contiguous<std::int32_t>& order, Index k, Index band, int threads) {
  const Index n = bound.gram.size();
  require(order.size() == n && k > 0 && k < n && !bound.gram.recipe().mixed,
          "expected an index for each sample, and 0 < k < n");
  require(within(span_of(order), n), "an index is out of range");
  Contiguous<std::int32_t> found({n, k});
  std::int32_t* out = found.mutable_data();
  const Tour tour = checked_tour(band, 0, 0);
  const auto ties =
      run(threads, [&](Team team) { return nearest_neighbors(bound.gram, tour, order.data(), k, out, team); });
  if (!ties) return py::none();
  return py::make_tuple(found, *ties);
}

}  // namespace

void bind_sample_route(py::module_& module) {
  py::class_<BoundGram>(module, "Gram", py::module_local())
      .def(py::init<const BoundSource&, std::string_view, std::string_view, bool, std::uint64_t, bool>())
      .def_property_readonly("unit", [](const BoundGram& self) { return self.gram.unit(); })
      .def_property_readonly("squares", [](const BoundGram& self) {
        return column_values(self.gram.squares(), self.gram.source().rows());
      });

  module.def("kernel_sums", sum_kernels, "grams"_a, "watches"_a, "kernels"_a, "pairs"_a, "with_row_sums"_a, "threads"_a,
             "band"_a, "group"_a = 0, "split"_a = 0);
  module.def("nearest_neighbors", find_neighbors);
  // numpy.random takes longer to import than a search of a thousand samples.
  module.def("fixed_shuffle", [](Index n) {
    Contiguous<Index> order(n);
    Index* const places = order.mutable_data();
    for (Index i = 0; i < n; ++i) {
      places[i] = i;
      std::swap(places[i], places[scramble(i + 1) % (i + 1)]);
    }
    return order;
  });
  module.def("shared_neighbors", count_shared);
  module.def("overlap_by_chance", overlap_by_chance);
  module.def("reliable_share",
             [](std::string_view arithmetic) { return reliable_share(arithmetic_named(arithmetic)); });

  py::class_<Centred>(module, "Centred", py::module_local())
      .def(py::init(&centre))
      .def("uncentred", &Centred::uncentred)
      .def("product", &Centred::product)
      .def("trace", &Centred::trace)
      .def("rounding", &Centred::rounding)
      .def("cancels", &Centred::cancels)
      .def("effects", [](const Centred& self, Index line) { return to_numpy(self.effects(line)); });

  module.def("fill_lower_triangle", change_square<fill_lower_triangle>);
  module.def("double_centre", change_square<double_centre>);

  module.attr("reliable_for_ranks") = reliable_for_ranks;
  module.def("rank_dissimilarities", [](py::array& values, bool unit_rows, int exponent, int threads) {
    require(py::isinstance<py::array_t<double, py::array::c_style>>(values) && values.size() > 0,
            "expected contiguous float64");
    const std::span<double> span(static_cast<double*>(values.mutable_data()), values.size());
    run(threads, [&](Team team) { rank_dissimilarities(span, unit_rows, exponent, team); });
  });

  module.def("permuted_products", [](const Contiguous<double>& k, const Contiguous<double>& l,
                                     const Contiguous<std::int32_t>& orders, int threads) {
    require(orders.ndim() == 2, "expected one order in each row");
    const Index count = orders.shape(0);
    const Index n = orders.shape(1);
    require(k.size() == n * n && l.size() == n * n, "expected two n × n matrices");
    return to_numpy(
        run(threads, [&](Team team) { return permuted_products(k.data(), l.data(), orders.data(), count, n, team); }));
  });
}

}  // namespace layersim
