#include <bit>

#include "bindings/bindings.hpp"

namespace layersim {
namespace {

// A package's type keeps its number for the life of the process, and the name is slow to look up.
bool is_bfloat16(const py::dtype& dtype) {
  static int number = -1;
  if (number < 0 &&
      std::string_view(reinterpret_cast<PyTypeObject*>(dtype.attr("type").ptr())->tp_name) == "ml_dtypes.bfloat16") {
    number = dtype.num();
  }
  return dtype.num() == number;
}

std::optional<DType> dtype_of(const py::dtype& dtype, bool bfloat16) {
  const Index size = dtype.itemsize();
  if (size != 1 && size != 2 && size != 4 && size != 8) return std::nullopt;
  // Types that other packages define have numbers from 256.
  const bool foreign = dtype.num() >= 256;
  if (size == 2 && (bfloat16 || (foreign && is_bfloat16(dtype)))) return DType::bfloat16;

  // The enumerators of each kind run from eight bytes down.
  const auto halvings = int{size < 8} + int{size < 4} + int{size < 2};
  const auto from = [&](DType widest) { return static_cast<DType>(static_cast<int>(widest) + halvings); };
  const char kind = foreign ? 'V' : dtype.kind();
  if (kind == 'f' && size >= 2) return from(DType::float64);
  if (kind == 'i') return from(DType::int64);
  if (kind == 'u') return from(DType::uint64);
  if (kind == 'b') return DType::boolean;
  return std::nullopt;
}

// The axes after the first as one. Where no single stride describes them, the position of each column is listed.
Axis flattened(const py::array& array, std::shared_ptr<const std::vector<Index>>& offsets) {
  const auto* shape = array.shape();
  const auto* strides = array.strides();
  Axis axis{1, array.itemsize()};
  bool regular = true;
  for (Index d = array.ndim() - 1; d > 0; --d) {
    if (shape[d] == 1) continue;
    if (axis.size == 1) axis.stride = strides[d];
    regular = regular && strides[d] == axis.stride * axis.size;
    axis.size *= shape[d];
  }
  if (regular) return axis;

  std::vector<Index> positions{0};
  positions.reserve(axis.size);
  for (Index d = array.ndim() - 1; d > 0; --d) {
    const Index inner = std::ssize(positions);
    for (Index i = 1; i < shape[d]; ++i) {
      for (Index j = 0; j < inner; ++j) positions.push_back(positions[j] + i * strides[d]);
    }
    if (shape[d] > 1) axis.stride = std::min(std::abs(axis.stride), std::abs(strides[d]));
  }
  offsets = std::make_shared<const std::vector<Index>>(std::move(positions));
  axis.offsets = offsets->data();
  return axis;
}

// `offsets` receives the list of the columns' positions, if they need one.
std::optional<View> view_of(const py::array& array, bool bfloat16, std::shared_ptr<const std::vector<Index>>& offsets) {
  const py::dtype dtype = array.dtype();
  const std::optional<DType> stored = dtype_of(dtype, bfloat16);
  const auto* shape = array.shape();
  const auto* strides = array.strides();
  if (!stored || array.ndim() == 0 || array.size() == 0) return std::nullopt;
  View view{.data = static_cast<const char*>(array.data()),
            .rows = {shape[0], strides[0]},
            .columns = flattened(array, offsets),
            .dtype = *stored,
            .item_size = dtype.itemsize(),
            .swapped = dtype.byteorder() == (std::endian::native == std::endian::little ? '>' : '<')};
  view.limit = view.data + view.item_size;
  for (Index d = 0; d < array.ndim(); ++d) view.limit += std::max<Index>(0, (shape[d] - 1) * strides[d]);
  return view;
}

std::optional<View> view_if_plain(py::handle object, std::shared_ptr<const std::vector<Index>>& offsets) {
  // Any other subclass may carry a mask or labels.
  const std::string_view name = Py_TYPE(object.ptr())->tp_name;
  if (name != "numpy.ndarray" && (name != "memmap" || !py::isinstance<py::array>(object))) return std::nullopt;
  return view_of(py::reinterpret_borrow<py::array>(object), false, offsets);
}

// Whatever thread lets go of it last takes the GIL to do so.
std::shared_ptr<const py::object> shared(py::handle object) {
  return {new py::object(py::reinterpret_borrow<py::object>(object)), [](const py::object* held) {
            const WithGil gil;
            delete held;
          }};
}

const CoarseFloat* coarse_float(std::string_view name) {
  const auto* found = std::ranges::find(coarse_floats, name, &CoarseFloat::name);
  return found == std::end(coarse_floats) ? nullptr : found;
}

template <class T>
py::capsule owner_of(std::unique_ptr<T> object) {
  py::capsule owner(object.get(), [](void* pointer) { std::default_delete<T>()(static_cast<T*>(pointer)); });
  std::ignore = object.release();
  return owner;
}

std::optional<Layer> plain_layer(py::handle object, Index number) {
  std::shared_ptr<const std::vector<Index>> offsets;
  const std::optional<View> view = view_if_plain(object, offsets);
  if (!view) return std::nullopt;
  Layer layer = Layer::reading(*view, number);
  layer.storage = std::move(offsets);
  layer.rounded_as = own_rounding(*view);
  return layer;
}

}  // namespace

const CoarseFloat* own_rounding(const View& view) {
  if (view.dtype != DType::float16 && view.dtype != DType::bfloat16) return nullptr;
  return coarse_float(view.dtype == DType::float16 ? "float16" : "bfloat16");
}

std::vector<Layer> plain_layers(const py::tuple& objects) {
  std::vector<Layer> layers;
  layers.reserve(objects.size());
  for (const py::handle object : objects) {
    std::optional<Layer> layer = plain_layer(object, std::ssize(layers));
    if (!layer || (!layers.empty() && layer->rows != layers[0].rows)) return {};
    layers.push_back(std::move(*layer));
  }
  return layers;
}

std::optional<View> plain_view(py::handle object) {
  std::shared_ptr<const std::vector<Index>> offsets;
  const std::optional<View> view = view_if_plain(object, offsets);
  return offsets ? std::nullopt : view;
}

Layer layer_from(py::handle object, Index number) {
  if (std::optional<Layer> plain = plain_layer(object, number)) {
    plain->handle = shared(object);
    return std::move(*plain);
  }
  const py::tuple fields = object.attr("for_core")();
  Layer layer{.rows = fields[0].cast<Index>(), .columns = fields[1].cast<Index>(), .narrow = fields[2].cast<bool>()};
  require(layer.rows > 0 && layer.columns > 0, "a layer needs at least one row and one column");
  if (const py::handle data = fields[4]; !data.is_none()) {
    std::shared_ptr<const std::vector<Index>> offsets;
    const std::optional<View> view = view_of(data.cast<py::array>(), fields[5].cast<bool>(), offsets);
    if (!view) throw py::type_error("the core cannot read this dtype");
    layer = Layer::reading(*view);
    layer.storage = std::move(offsets);
    if (!fields[6].is_none()) {
      std::vector<Index> rows = vector_of<Index>(fields[6]);
      require(within(rows, layer.rows), "a chosen row is out of range");
      layer = layer.take(std::move(rows));
      layer.chosen = nullptr;  // the caller counts among these rows too
    }
  }
  layer.number = number;
  layer.handle = shared(object);
  if (!fields[3].is_none()) layer.rounded_as = coarse_float(fields[3].cast<std::string_view>());
  return layer;
}

std::vector<Layer> layers_from(const py::sequence& objects, Index first_number) {
  return each_below(std::ssize(objects), [&](Index i) { return layer_from(objects[i], first_number + i); });
}

Matrix borrowed(py::handle object) {
  constexpr Index size = sizeof(double);
  require(py::isinstance<py::array_t<double>>(object), "expected an array of float64");
  const auto array = py::reinterpret_borrow<py::array>(object);
  require(array.ndim() == 2, "expected a matrix");
  const Index stride = array.shape(0) <= 1 ? array.shape(1) * size : array.strides(0);
  require(array.size() == 0 || ((array.strides(1) == size || array.shape(1) == 1) && stride > 0 && stride % size == 0),
          "expected contiguous rows");
  Matrix matrix;
  matrix.rows = array.shape(0);
  matrix.columns = array.shape(1);
  matrix.stride = stride / size;
  matrix.values = Buffer<double>::borrowing(const_cast<double*>(static_cast<const double*>(array.data())));
  return matrix;
}

py::array to_numpy(Matrix matrix) {
  constexpr Index size = sizeof(double);
  auto owned = std::make_unique<Matrix>(std::move(matrix));
  const Matrix& held = *owned;
  return py::array_t<double>({held.rows, held.columns}, {held.stride * size, size}, held.row(0),
                             owner_of(std::move(owned)));
}

}  // namespace layersim
