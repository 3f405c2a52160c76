// Totals and transforms as tuples, whose fields are those of `layersim._passes.totals`.
#include "bindings/bindings.hpp"

namespace layersim {
namespace {

template <class Items, class Convert>
py::list listed(Items&& items, Convert convert) {
  py::list list;
  for (auto& item : items) list.append(convert(item));
  return list;
}

template <class Convert>
auto read_list(py::handle list, Convert convert) {
  return each(list.cast<py::sequence>(), [&](py::handle item) { return convert(item); });
}

ColumnStats stats_from(py::handle object) {
  const auto fields = object.cast<py::tuple>();
  ColumnStats stats{fields[0].cast<int>(), vector_of<int>(fields[1]), vector_of<double>(fields[2]),
                    vector_of<double>(fields[3]), vector_of<double>(fields[4])};
  const std::size_t width = stats.squares.size();
  require(stats.exponents.size() == width && stats.shift.size() == width && stats.offset.size() == width,
          "the statistics differ in length");
  return stats;
}

AngleSums angles_from(py::handle object) {
  auto [n, cosines, angles, zero_rows] = object.cast<std::tuple<Index, Values, Values, std::vector<Index>>>();
  return {n, std::move(cosines), std::move(angles), std::move(zero_rows)};
}

void check_shapes(const Totals& totals) {
  const Moments& moments = totals.moments;
  const Index count = moments.n == 0 ? 0 : moments.blocks.size();
  require(std::ssize(moments.products) == count && std::ssize(moments.quartics) == count &&
              (moments.cubics.empty() || std::ssize(moments.cubics) == count),
          "expected sums for each block");
  for (Index b = 0; b < count; ++b) {
    require(within(moments.blocks[b], std::ssize(moments.layers)), "a block is out of range");
    const Pair shape{moments.products[b].rows, moments.products[b].columns};
    for (const Index side : {0, 1}) {
      const Index width = moments.layers[moments.blocks[b][side]].width();
      require(shape[side] == width && (moments.cubics.empty() || std::ssize(moments.cubics[b][side]) == width),
              "a block has the wrong shape");
    }
  }
  for (const Matrix& rows : totals.held) require(rows.rows == totals.held_rows(), "the layers hold different rows");
  const AngleSums& sums = totals.angles;
  require(sums.n == 0 ||
              (moments.blocks.size() > 0 && std::ssize(sums.cosines) == moments.blocks.size() &&
               sums.angles.size() == sums.cosines.size() && within(moments.blocks.list(), std::ssize(sums.zero_rows))),
          "expected angles for each block");
}

}  // namespace

py::tuple to_python(const ColumnStats& stats) {
  return py::make_tuple(stats.exponent, to_numpy(stats.exponents), to_numpy(stats.shift), to_numpy(stats.offset),
                        to_numpy(stats.squares));
}

py::object to_python(const std::shared_ptr<const Transform>& transform) {
  if (!transform) return py::none();
  const Matrix& projection = transform->projection;
  return py::make_tuple(geometry_names[static_cast<int>(transform->geometry)], to_python(transform->centre),
                        transform->gain.empty() ? py::none() : py::object(to_numpy(transform->gain)),
                        projection.empty() ? py::none() : py::object(to_numpy(copy_of(view_of(projection)))));
}

std::shared_ptr<const Transform> transform_from(py::handle object) {
  if (object.is_none()) return nullptr;
  const auto fields = object.cast<py::tuple>();
  Transform transform{named<Geometry>(fields[0].cast<std::string_view>(), geometry_names), stats_from(fields[1])};
  if (!fields[2].is_none()) transform.gain = vector_of<double>(fields[2]);
  if (!fields[3].is_none()) transform.projection = copy_of(view_of(borrowed(fields[3].cast<Contiguous<double>>())));
  const Index width = transform.centre.width();
  require((transform.gain.empty() || std::ssize(transform.gain) == width) &&
              (transform.projection.empty() || transform.projection.rows == width),
          "the transform's parts differ in width");
  return std::make_shared<const Transform>(std::move(transform));
}

py::tuple to_python(Totals totals) {
  Moments& moments = totals.moments;
  const auto matrix = [](Matrix& values) { return to_numpy(std::move(values)); };
  return py::make_tuple(
      moments.n, listed(moments.layers, [](const ColumnStats& stats) { return to_python(stats); }),
      listed(moments.blocks.list(), [](Pair pair) { return py::make_tuple(pair[0], pair[1]); }),
      listed(moments.products, matrix), moments.quartics,
      listed(moments.cubics, [](const auto& both) { return py::make_tuple(to_numpy(both[0]), to_numpy(both[1])); }),
      listed(totals.held, matrix), totals.inner_products, totals.inner_exponents,
      listed(totals.noise, [](const Values& squares) { return to_numpy(squares); }),
      py::make_tuple(totals.angles.n, totals.angles.cosines, totals.angles.angles, totals.angles.zero_rows));
}

Totals totals_from(py::handle object) {
  const auto fields = object.cast<py::tuple>();
  const auto both_cubics = [](py::handle both) {
    return std::array{vector_of<double>(both[py::int_(0)]), vector_of<double>(both[py::int_(1)])};
  };
  Totals totals{{fields[0].cast<Index>(), read_list(fields[1], stats_from), Blocks(fields[2].cast<std::vector<Pair>>()),
                 read_list(fields[3], borrowed), fields[4].cast<Values>(), read_list(fields[5], both_cubics)},
                read_list(fields[6], borrowed),
                fields[7].cast<Values>(),
                fields[8].cast<std::vector<int>>(),
                read_list(fields[9], vector_of<double>),
                angles_from(fields[10])};
  check_shapes(totals);
  return totals;
}

}  // namespace layersim
