// Passes over layers that are not in memory. The core hands them to Python, which cuts them into parts, wherever those
// are, and calls the core for each part. Both directions are here, so that they agree on what crosses.
#include "bindings/bindings.hpp"
#include "plan/ladder.hpp"

namespace layersim {
namespace {

constexpr std::string_view pass_names[] = {"exact", "biased_cka", "debiasable", "column_stats", "inner_products",
                                           "noise", "sketched",   "angles",     "streamed",     "differences"};

template <class Enum, std::size_t N>
std::string_view name_of(Enum value, const std::string_view (&names)[N]) {
  return names[static_cast<int>(value)];
}

const py::object& handle_of(const Layer& layer) { return *static_cast<const py::object*>(layer.handle.get()); }

// The caller's own layer, or else a copy of the rows that the core made or framed.
py::object to_python(const Layer& layer, Team team) {
  if (!layer.in_memory() || (layer.handle && layer.source.plain() && layer.chosen == nullptr)) return handle_of(layer);
  Layer rows = layer;
  rows.transform.reset();
  return to_numpy(values_of(rows, team.alone()));
}

// The fields of a `layersim._passes.cluster.tiles.TileJob`. The kernels' effects and destinations go apart from it,
// since each task gets its own share of those.
py::tuple to_python(const KernelJob& job) {
  const auto kernels = each(job.kernels, [](const Kernel& k) {
    return std::tuple(static_cast<int>(k.kind), k.layer, k.other, k.rate, k.floor, k.offsets);
  });
  const auto filters = each(job.filters, [](const DistanceFilter& f) {
    return std::tuple(f.slack, f.low, f.high, f.thinning, f.capacity, f.reliable);
  });
  return py::make_tuple(kernels, job.pairs, filters, job.with_row_sums, job.tiling.group);
}

KernelJob job_from(const py::tuple& fields) {
  KernelJob job{.pairs = fields[1].cast<std::vector<Pair>>(),
                .tiling = {.group = fields[4].cast<Index>()},
                .with_row_sums = fields[3].cast<bool>()};
  for (const py::handle each : fields[0]) {
    auto [kind, layer, other, rate, floor, offsets] =
        each.cast<std::tuple<int, Index, Index, double, double, Values>>();
    job.kernels.push_back({static_cast<Kernel::Kind>(kind), layer, other, rate, floor, std::move(offsets)});
  }
  for (const py::handle each : fields[2]) {
    const auto [slack, low, high, thinning, capacity, reliable] =
        each.cast<std::tuple<double, double, double, Index, Index, double>>();
    job.filters.push_back({slack, low, high, thinning, capacity, reliable});
  }
  return job;
}

py::tuple to_python(const DistanceCounts& c) {
  return py::make_tuple(c.below, c.at_low, c.between, c.at_high, c.least, to_numpy(c.values));
}

DistanceCounts counts_from(py::handle fields) {
  const auto [below, at_low, between, at_high, least, values] =
      fields.cast<std::tuple<Index, Index, Index, Index, double, py::object>>();
  return {below, at_low, between, at_high, least, vector_of<double>(values)};
}

class ForeignGrams final : public Grams {
 public:
  // Each task would round to a different int16 unit, so none takes that rung.
  ForeignGrams(py::handle passes, Layers layers, Arithmetic rung, Team team)
      : Grams(layers, std::max(rung, Arithmetic::float32)) {
    const WithGil gil;
    py::list described;
    for (const Layer& layer : layers) {
      const bool reordered = !layer.in_memory() && layer.chosen != nullptr;
      described.append(py::make_tuple(
          to_python(layer, team), layersim::to_python(layer.transform),
          reordered ? py::object(to_numpy(std::vector<Index>(layer.chosen, layer.chosen + n))) : py::none(),
          layer.geometry == Geometry::precomputed));
      cycles_a_pass += as_real(layer.columns) * cycles_per_term(arithmetic);
    }
    grams_ = passes.attr("grams")(described, name_of(arithmetic, arithmetic_names));
  }
  ForeignGrams(const ForeignGrams&) = delete;
  ForeignGrams& operator=(const ForeignGrams&) = delete;
  ~ForeignGrams() override {
    const WithGil gil;
    Py_XDECREF(grams_.release().ptr());
  }

  [[nodiscard]] std::span<const double> squares(Index layer) const override { return squares_[layer]; }
  [[nodiscard]] double buffer(double wanted, Call /*call*/) const override {
    const WithGil gil;
    return grams_.attr("buffer")(wanted).cast<double>();
  }

 private:
  KernelSums run(KernelJob& job, Call /*call*/) override {
    const WithGil gil;
    py::list effects;
    py::list outs;
    for (const Kernel& kernel : job.kernels) {
      effects.append(kernel.effects.empty() ? py::none() : py::object(to_numpy(kernel.effects)));
      const auto shape = kernel.out_stride > 0 ? std::vector{n, n} : std::vector{n * (n - 1) / 2};
      outs.append(kernel.out == nullptr ? py::none() : py::object(py::array_t<double>(shape, kernel.out, grams_)));
    }
    const py::tuple fields = grams_.attr("sums")(to_python(job), effects, outs);
    const auto matrix = [&](Index i) { return copy_of(view_of(borrowed(fields[i]))); };
    KernelSums sums{vector_of<double>(fields[0]), matrix(1), matrix(2)};
    squares_ = matrix(3);
    for (const py::handle each : fields[4]) sums.counts.push_back(counts_from(each));
    return sums;
  }

  py::object grams_;
  Matrix squares_;
};

class ForeignPasses final : public Passes {
 public:
  explicit ForeignPasses(py::handle passes) : passes_(passes) {}

  Totals totals(const RowPass& pass, Layers layers, Call call) override {
    if (all_in_memory(layers)) return Passes::totals(pass, layers, call);
    const WithGil gil;
    py::list objects;
    py::list transforms;
    for (const Layer& layer : layers) {
      objects.append(to_python(layer, call.team));
      transforms.append(layersim::to_python(layer.transform));
    }
    const py::tuple job =
        py::make_tuple(name_of(pass.kind, pass_names), pass.blocks.list(), name_of(pass.geometry, geometry_names),
                       transforms, layersim::to_python(pass.sketches), pass.rounding);
    const std::vector<Index> widths = pass.sketches.empty() ? widths_of(layers) : widths_of(pass.sketches);
    const bool has_moments = pass.kind != RowPass::Kind::inner_products && pass.kind != RowPass::Kind::angles;
    const double entries = has_moments ? pass.blocks.entries(widths) : 0;
    const py::object totals = passes_.attr("totals")(job, objects, sizeof(double) * entries);
    return totals_from(totals).copy();
  }

  std::unique_ptr<Grams> grams(Layers layers, Arithmetic arithmetic, GramOptions options, Call call) override {
    if (all_in_memory(layers)) return Passes::grams(layers, arithmetic, options, call);
    return std::make_unique<ForeignGrams>(passes_, layers, arithmetic, call.team);
  }

  NeighborLists neighbors(const Layer& layer, Index k, Geometry geometry, Call call) override {
    if (layer.in_memory()) return Passes::neighbors(layer, k, geometry, call);
    NeighborLists lists = ordered_neighbors(layer, k, geometry, call);
    lists.squares = Values();
    return lists;
  }

  NeighborLists ordered_neighbors(const Layer& layer, Index k, Geometry geometry, Call call) override {
    if (layer.in_memory()) return Passes::ordered_neighbors(layer, k, geometry, call);
    const WithGil gil;
    const py::tuple lists = passes_.attr("neighbors")(handle_of(layer), k, name_of(geometry, geometry_names));
    return {k, vector_of<std::int32_t>(lists[0]), lists[1].cast<Index>(), 0, vector_of<double>(lists[2])};
  }

  std::vector<std::int32_t> ranks(const Layer& layer, const NeighborLists& targets, Call call) override {
    if (layer.in_memory()) return Passes::ranks(layer, targets, call);
    const WithGil gil;
    const py::array indices = to_numpy(targets.indices).reshape({layer.rows, targets.k});
    return vector_of<std::int32_t>(passes_.attr("ranks")(handle_of(layer), indices));
  }

  Layer resident(const Layer& layer) override { return layer.in_memory() ? layer : fetched("resident", layer); }
  Layer gathered(const Layer& layer) override { return layer.in_memory() ? layer : fetched("gathered", layer); }
  Layer sample(const Layer& layer, Index count) override {
    return layer.in_memory() ? layer : fetched("sample", layer, count);
  }

  std::vector<Index> outliers(const Layer& layer, double effective_share, Team team) override {
    if (layer.in_memory()) return Passes::outliers(layer, effective_share, team);
    const WithGil gil;
    return passes_.attr("outliers")(handle_of(layer), effective_share).cast<std::vector<Index>>();
  }

  bool can_merge(double bytes) override {
    const WithGil gil;
    return passes_.attr("can_merge")(bytes).cast<bool>();
  }

 private:
  template <class... Arguments>
  Layer fetched(const char* method, const Layer& layer, Arguments... arguments) {
    const WithGil gil;
    const py::object result = passes_.attr(method)(handle_of(layer), arguments...);
    return result.is(handle_of(layer)) ? layer : layer_from(result, layer.number);
  }

  py::handle passes_;
};

// What Python calls for each part.

std::vector<Layer> part_from(const py::sequence& objects) {
  std::vector<Layer> layers = layers_from(objects);
  require(!layers.empty() && all_in_memory(layers), "expected layers in memory");
  for (const Layer& layer : layers) require(layer.rows == layers[0].rows, "the layers differ in rows");
  return layers;
}

py::tuple totals_of_part(const py::tuple& job, const py::sequence& objects, py::handle earlier,
                         const py::tuple& settings) {
  const RowPass pass{
      named<RowPass::Kind>(job[0].cast<std::string_view>(), pass_names), Blocks(job[1].cast<std::vector<Pair>>()),
      named<Geometry>(job[2].cast<std::string_view>(), geometry_names), sketches_from(job[4]), job[5].cast<double>()};
  std::vector<Layer> layers = part_from(objects);
  const auto fits = [](const Layer& x, const Sketch& s) {
    return x.columns == s.features() || x.columns == s.coordinates();
  };
  require(pass.kind != RowPass::Kind::sketched || std::ranges::equal(layers, pass.sketches, fits),
          "the sketches are of other layers");
  require(within(pass.blocks.list(), std::ssize(layers)), "a block is out of range");
  const auto transforms = job[3].cast<py::sequence>();
  for (std::size_t i = 0; i < transforms.size(); ++i) layers.at(i).transform = transform_from(transforms[i]);
  const Totals before = earlier.is_none() ? Totals() : totals_from(earlier);
  return layersim::to_python(
      run(settings, py::none(), [&](Call call) { return add_rows(pass, layers, &before, call); }));
}

py::tuple merged_totals(py::handle later, py::handle earlier, int threads) {
  const Totals ours = totals_from(later);
  const Totals theirs = totals_from(earlier);
  return layersim::to_python(run(threads, [&](Team team) {
    Totals sum = ours.copy();
    sum.absorb(theirs, team);
    return sum;
  }));
}

// The rows have been transformed already. With a `split`, only pairs with one sample on each side of it count.
py::tuple sums_of_part(const py::tuple& fields, const py::sequence& arrays, const std::vector<bool>& precomputed,
                       std::string_view arithmetic, const py::sequence& effects, const py::sequence& outs, Index split,
                       const py::tuple& settings) {
  std::vector<Layer> layers = part_from(arrays);
  const Index n = layers[0].rows;
  KernelJob job = job_from(fields);
  job.tiling.split = split;
  for (std::size_t i = 0; i < layers.size(); ++i) {
    layers[i].source.frame = std::make_shared<const Frame>(Frame{.has_narrow = false});
    if (precomputed.at(i)) layers[i].geometry = Geometry::precomputed;
  }
  for (std::size_t k = 0; k < job.kernels.size(); ++k) {
    Kernel& kernel = job.kernels[k];
    if (!effects[k].is_none()) (kernel.effects = vector_of<double>(effects[k])).resize(n + tile_side);
    if (outs[k].is_none()) continue;
    const Matrix out = borrowed(outs[k]);
    require(out.rows == n && out.columns == n, "a destination has the wrong shape");
    kernel.out = out.row(0);
    kernel.out_stride = out.stride;
  }

  Matrix squares = Matrix::zeros(std::ssize(layers), n);
  KernelSums sums = run(settings, py::none(), [&](Call call) {
    return climb(named<Arithmetic>(arithmetic, arithmetic_names), [&](Arithmetic rung) {
      LocalGrams grams(layers, rung, {}, call);
      KernelSums result = grams.sums(job, call);
      for (Index i = 0; i < grams.size(); ++i) std::ranges::copy(grams.squares(i), squares.row(i));
      return result;
    });
  });
  py::list counts;
  for (const DistanceCounts& c : sums.counts) counts.append(to_python(c));
  return py::make_tuple(to_numpy(sums.products), to_numpy(std::move(sums.row_sums)),
                        to_numpy(std::move(sums.diagonals)), to_numpy(std::move(squares)), counts);
}

py::tuple joined_counts(const py::sequence& parts, Index capacity) {
  DistanceCounts counts;
  for (const py::handle part : parts) counts.join(counts_from(part), capacity);
  return to_python(counts);
}

// Each sample's k nearest, and their squared distances in the transform's units. With a `split`, a neighbour on the
// sample's own side of it is given as infinitely far.
py::tuple neighbors_of_part(py::handle object, Index k, py::handle transform, Index split, const py::tuple& settings) {
  const Layer layer = part_from(py::make_tuple(object))[0];
  const auto units = transform_from(transform);
  require(units && k >= 0 && k < layer.rows, "expected a transform, and k < n");
  NeighborLists lists{k};
  Values distances(layer.rows * k, HUGE_VAL);
  run(settings, py::none(), [&](Call call) {
    if (k == 0) return;
    const bool across = split % tile_side == 0 && std::min(split, layer.rows - split) >= k;
    lists = across ? search_across(layer, k, units->geometry, split, call)
                   : search_here(layer, k, units->geometry, call, Constant::tied);
    std::vector<Index> rows;
    std::vector<Index> others;
    std::vector<Index> places;
    for (Index place = 0; place < layer.rows * k; ++place) {
      if (split > 0 && (place / k < split) == (lists.indices[place] < split)) continue;
      rows.push_back(place / k);
      others.push_back(lists.indices[place]);
      places.push_back(place);
    }
    const Values wanted = tied_distances(framed_by(layer, *units, call.team), rows, others, call.team);
    for (std::size_t i = 0; i < places.size(); ++i) distances[places[i]] = wanted[i];
  });
  const std::vector shape{layer.rows, k};
  return py::make_tuple(to_numpy(lists.indices).reshape(shape), to_numpy(distances).reshape(shape));
}

// The k nearest of such candidates, their distances, and how many samples have a tie at the k-th place.
py::tuple joined_neighbors(const Contiguous<std::int32_t>& indices, py::handle squares, Index k) {
  const Matrix distances = borrowed(squares);
  require(indices.size() == distances.rows * distances.columns && k >= 0 && k <= distances.columns,
          "expected an index for each distance, and at least k of them");
  const std::span all(indices.data(), indices.size());
  const NeighborLists lists = run(1, [&](Team team) { return nearest_candidates(all, distances, k, team); });
  const std::vector shape{distances.rows, k};
  return py::make_tuple(to_numpy(lists.indices).reshape(shape), to_numpy(lists.squares).reshape(shape), lists.ties);
}

}  // namespace

std::unique_ptr<Passes> foreign_passes(py::handle passes) { return std::make_unique<ForeignPasses>(passes); }

void bind_parts(py::module_& module) {
  module.def("blocks_of", [](const std::vector<Pair>& pairs) {
    return each(Blocks::with_own(pairs).list(), [](Pair block) { return std::pair(block[0], block[1]); });
  });
  module.def("totals_of_part", totals_of_part);
  module.def("merged_totals", merged_totals);
  module.def("sums_of_part", sums_of_part);
  module.def("joined_counts", joined_counts);
  module.def("neighbors_of_part", neighbors_of_part);
  module.def("joined_neighbors", joined_neighbors);
}

}  // namespace layersim
