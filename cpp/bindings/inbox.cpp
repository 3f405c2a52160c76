// Where a stream's small batches wait. It is here so that a batch of a few rows costs about a microsecond.
#include "bindings/bindings.hpp"
#include "reductions/elementwise.hpp"

namespace layersim {
namespace {

class Inbox {
 public:
  // The buffers are contiguous matrices with equally many rows, all of float32 or all of float64.
  explicit Inbox(std::vector<py::array> buffers) : buffers_(std::move(buffers)) {
    require(!buffers_.empty(), "expected some buffers");
    narrow_ = buffers_[0].itemsize() == sizeof(float);
    for (const py::array& buffer : buffers_) {
      require(narrow_ ? py::isinstance<py::array_t<float, py::array::c_style>>(buffer)
                      : py::isinstance<py::array_t<double, py::array::c_style>>(buffer),
              "expected contiguous floats");
      require(buffer.ndim() == 2 && buffer.shape(0) == buffers_[0].shape(0), "the buffers differ in rows");
    }
  }

  [[nodiscard]] Index rows() const { return rows_; }
  [[nodiscard]] const std::vector<py::array>& buffers() const { return buffers_; }

  // Takes a source or plain array for each buffer. Declines, and changes nothing, unless they fit and are finite.
  bool append(const py::list& batch, int threads) {
    if (batch.size() != buffers_.size()) return false;
    std::vector<BoundSource> layers;
    std::vector<void*> destinations;
    layers.reserve(batch.size());
    destinations.reserve(batch.size());
    Index entries = 0;
    for (std::size_t i = 0; i < buffers_.size(); ++i) {
      std::optional<BoundSource> layer = source_in(batch[i]);
      if (!layer) return false;
      const View& view = layers.emplace_back(std::move(*layer)).source.view;
      if (view.rows.size != layers[0].source.rows() || view.columns.size != buffers_[i].shape(1) ||
          rows_ + view.rows.size > buffers_[i].shape(0) || (narrow_ && !view.fits_float())) {
        return false;
      }
      destinations.push_back(buffers_[i].mutable_data(rows_));
      entries += view.rows.size * view.columns.size;
    }

    std::atomic<bool> finite = true;
    const auto copy = [&](Team team) {
      team = team.sized_for(static_cast<double>(entries));
      const Range all{0, layers[0].source.rows()};
      const Index height = divide_up(all.size(), team.size());
      team.for_each(std::ssize(layers) * all.pieces(height), [&](Index task) {
        const Source& source = layers[task / all.pieces(height)].source;
        const Range rows = all.piece(task % all.pieces(height), height);
        const auto into = [&]<class T>(T* out) {
          return copy_rows(source, rows, {0, source.columns()}, out + rows.begin * source.columns(), team.alone());
        };
        void* const out = destinations[task / all.pieces(height)];
        if (!(narrow_ ? into(static_cast<float*>(out)) : into(static_cast<double*>(out)))) finite = false;
      });
    };
    run(entries < 100'000 ? 1 : threads, copy);
    if (finite) rows_ += layers[0].source.rows();
    return finite;
  }

 private:
  std::vector<py::array> buffers_;
  Index rows_ = 0;
  bool narrow_;
};

}  // namespace

void bind_inbox(py::module_& module) {
  py::class_<Inbox>(module, "Inbox", py::module_local())
      .def(py::init<std::vector<py::array>>())
      .def_property_readonly("rows", &Inbox::rows)
      .def_property_readonly("buffers", &Inbox::buffers)
      .def("append", &Inbox::append);
}

}  // namespace layersim
