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

template <class T>
py::capsule owner_of(std::unique_ptr<T> object) {
  py::capsule owner(object.get(), [](void* pointer) { std::default_delete<T>()(static_cast<T*>(pointer)); });
  std::ignore = object.release();
  return owner;
}

}  // namespace

BoundSource bind_array(const py::array& array, const std::optional<Contiguous<Index>>& rows, bool bfloat16) {
  require(array.ndim() > 0 && array.size() > 0, "a source needs at least one row and one column");
  BoundSource bound{.array = array};
  const std::optional<View> whole = view_of(array, bfloat16, bound.column_offsets);
  if (!whole) throw py::type_error("the core cannot read this dtype");
  View& view = bound.source.view = *whole;

  if (rows) {
    require(rows->size() > 0, "a source needs at least one row");
    std::vector<Index> offsets(rows->data(), rows->data() + rows->size());
    for (Index& row : offsets) {
      require(row >= 0 && row < array.shape(0), "a chosen row is out of range");
      row *= array.strides(0);
    }
    bound.row_offsets = std::make_shared<const std::vector<Index>>(std::move(offsets));
    view.rows = {rows->size(), array.strides(0), bound.row_offsets->data()};
  }
  return bound;
}

std::optional<View> plain_view(py::handle object) {
  std::shared_ptr<const std::vector<Index>> offsets;
  const std::optional<View> view = view_if_plain(object, offsets);
  return offsets ? std::nullopt : view;
}

Layers::Layers(const py::tuple& objects) {
  sources_.reserve(objects.size());
  for (const py::handle object : objects) {
    std::shared_ptr<const std::vector<Index>> offsets;
    if (const std::optional<View> view = view_if_plain(object, offsets)) {
      sources_.push_back({*view});
      if (offsets) column_offsets_.push_back(std::move(offsets));
    } else if (py::isinstance<BoundSource>(object)) {
      sources_.push_back(object.cast<const BoundSource&>().source);
    }
  }
  const auto differs = [&](const Source& source) { return source.rows() != sources_[0].rows(); };
  if (sources_.size() < objects.size() || std::ranges::any_of(sources_, differs)) sources_.clear();
}

View dense_view(const py::array& array) {
  constexpr Index size = sizeof(double);
  require(py::isinstance<py::array_t<double>>(array) && array.ndim() == 2 && array.size() > 0,
          "expected a matrix of float64");
  const Index stride = array.shape(0) == 1 ? array.shape(1) * size : array.strides(0);
  require((array.strides(1) == size || array.shape(1) == 1) && stride > 0 && stride % size == 0,
          "expected contiguous rows");
  return view_of(static_cast<const double*>(array.data()), array.shape(0), array.shape(1), stride / size);
}

py::array to_numpy(Matrix matrix) {
  constexpr Index size = sizeof(double);
  auto owned = std::make_unique<Matrix>(std::move(matrix));
  const Matrix& held = *owned;
  return py::array_t<double>({held.rows, held.columns}, {held.stride * size, size}, held.row(0),
                             owner_of(std::move(owned)));
}

py::array to_numpy(std::vector<double> values) {
  auto owned = std::make_unique<std::vector<double>>(std::move(values));
  const std::vector<double>& held = *owned;
  return py::array_t<double>(std::ssize(held), held.data(), owner_of(std::move(owned)));
}

py::array copied(const Matrix& matrix) {
  Contiguous<double> out({matrix.rows, matrix.columns});
  for (Index i = 0; i < matrix.rows; ++i) std::copy_n(matrix.row(i), matrix.columns, out.mutable_data(i));
  return out;
}

py::array column_values(const std::vector<double>& values, Index count) {
  Contiguous<double> out(count);
  std::fill_n(out.mutable_data(), count, 0.);
  std::copy_n(values.begin(), std::min(count, std::ssize(values)), out.mutable_data());
  return out;
}

py::array column_exponents(const Frame& frame, Index count) {
  Contiguous<int> out(count);
  std::fill_n(out.mutable_data(), count, frame.exponent);
  std::ranges::copy(frame.exponents, out.mutable_data());
  return out;
}

py::tuple margin_of(const LayerMoments& layer) {
  const Index p = layer.source.columns();
  const Frame& frame = *layer.source.frame;
  Contiguous<double> offset = column_values(layer.offset, p);
  double* const values = offset.mutable_data();
  for (Index j = 0; j < p && !frame.wide.residual.empty(); ++j) values[j] += frame.wide.residual[j];
  return py::make_tuple(frame.exponent, column_exponents(frame, p), column_values(frame.wide.shift, p), offset,
                        column_values(layer.squares, p));
}

}  // namespace layersim
