#include <bit>

#include "bindings/bindings.hpp"

namespace layersim {
namespace {

DType dtype_of(const py::dtype& dtype, bool bfloat16) {
  const Index size = dtype.itemsize();
  const char kind = dtype.kind();
  if (size > 0 && size <= 8 && std::has_single_bit(static_cast<unsigned>(size))) {
    // The enumerators of each kind run from eight bytes down.
    const auto halvings = 3 - std::countr_zero(static_cast<unsigned>(size));
    const auto from = [&](DType widest) { return static_cast<DType>(static_cast<int>(widest) + halvings); };
    if (bfloat16 && size == 2) return DType::bfloat16;
    if (kind == 'f' && size >= 2) return from(DType::float64);
    if (kind == 'i') return from(DType::int64);
    if (kind == 'u') return from(DType::uint64);
    if (kind == 'b') return DType::boolean;
  }
  throw py::type_error("the core cannot read this dtype");
}

// The axes after the first as one. Where no single stride describes them, the position of each column is listed.
Axis flattened(const py::array& array, std::shared_ptr<const std::vector<Index>>& offsets) {
  Axis axis{1, array.itemsize()};
  bool regular = true;
  for (Index d = array.ndim() - 1; d > 0; --d) {
    if (array.shape(d) == 1) continue;
    if (axis.size == 1) axis.stride = array.strides(d);
    regular = regular && array.strides(d) == axis.stride * axis.size;
    axis.size *= array.shape(d);
  }
  if (regular) return axis;

  std::vector<Index> positions{0};
  positions.reserve(axis.size);
  for (Index d = array.ndim() - 1; d > 0; --d) {
    const Index inner = std::ssize(positions);
    for (Index i = 1; i < array.shape(d); ++i) {
      for (Index j = 0; j < inner; ++j) positions.push_back(positions[j] + i * array.strides(d));
    }
    if (array.shape(d) > 1) axis.stride = std::min(std::abs(axis.stride), std::abs(array.strides(d)));
  }
  offsets = std::make_shared<const std::vector<Index>>(std::move(positions));
  axis.offsets = offsets->data();
  return axis;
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
  View& view = bound.source.view;
  const py::dtype dtype = array.dtype();
  view.dtype = dtype_of(dtype, bfloat16);
  view.item_size = dtype.itemsize();
  view.swapped = dtype.byteorder() == (std::endian::native == std::endian::little ? '>' : '<');
  view.data = static_cast<const char*>(array.data());
  view.limit = view.data + view.item_size;
  for (Index d = 0; d < array.ndim(); ++d) view.limit += std::max<Index>(0, (array.shape(d) - 1) * array.strides(d));
  view.rows = {array.shape(0), array.strides(0)};
  view.columns = flattened(array, bound.column_offsets);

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

std::optional<BoundSource> source_in(py::handle object) {
  // Any other subclass may carry a mask or labels.
  const PyTypeObject* type = Py_TYPE(object.ptr());
  const std::string_view name = type->tp_name;
  if (name != "numpy.ndarray" && (name != "memmap" || !py::isinstance<py::array>(object))) {
    return py::isinstance<BoundSource>(object) ? std::optional(object.cast<BoundSource>()) : std::nullopt;
  }
  const auto array = py::reinterpret_borrow<py::array>(object);
  const py::dtype dtype = array.dtype();
  // Types that other packages define have numbers from 256.
  const bool foreign = dtype.num() >= 256;
  const bool bfloat16 =
      foreign &&
      std::string_view(reinterpret_cast<PyTypeObject*>(dtype.attr("type").ptr())->tp_name) == "ml_dtypes.bfloat16";
  const bool plain = !foreign && std::string_view("fiub").find(dtype.kind()) != std::string_view::npos;
  if (!(plain || bfloat16) || dtype.itemsize() > 8 || array.ndim() == 0 || array.size() == 0) return std::nullopt;
  return bind_array(array, std::nullopt, bfloat16);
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

py::array column_values(const std::vector<double>& values, Index count) {
  return values.empty() ? to_numpy(std::vector<double>(count)) : py::array_t<double>(count, values.data());
}

py::array column_exponents(const Frame& frame, Index count) {
  Contiguous<int> out(count);
  std::fill_n(out.mutable_data(), count, frame.exponent);
  std::ranges::copy(frame.exponents, out.mutable_data());
  return out;
}

}  // namespace layersim
