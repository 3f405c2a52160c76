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
    for (py::array& buffer : buffers_) {
      require(narrow_ ? py::isinstance<py::array_t<float, py::array::c_style>>(buffer)
                      : py::isinstance<py::array_t<double, py::array::c_style>>(buffer),
              "expected contiguous floats");
      require(buffer.ndim() == 2 && buffer.shape(0) == buffers_[0].shape(0), "the buffers differ in rows");
      starts_.push_back(buffer.mutable_data());
    }
  }

  [[nodiscard]] Index rows() const { return rows_; }
  [[nodiscard]] const std::vector<py::array>& buffers() const { return buffers_; }

  // Takes a source or plain array for each buffer. Declines, and changes nothing, unless they fit and are finite.
  bool append(const py::tuple& batch, int threads) {
    if (batch.size() != buffers_.size()) return false;
    std::vector<BoundSource> layers;
    layers.reserve(batch.size());
    Index entries = 0;
    for (std::size_t i = 0; i < buffers_.size(); ++i) {
      std::optional<BoundSource> layer = source_in(batch[i]);
      if (!layer) return false;
      const View& view = layers.emplace_back(std::move(*layer)).source.view;
      if (view.rows.size != layers[0].source.rows() || view.columns.size != buffers_[i].shape(1) ||
          rows_ + view.rows.size > buffers_[i].shape(0) || (narrow_ && !view.fits_float())) {
        return false;
      }
      entries += view.rows.size * view.columns.size;
    }

    // Letting go of the GIL would take longer than a small copy.
    Interruption never;
    const bool finite =
        entries < 50'000
            ? copy(layers, Team(1, never))
            : run(threads, [&](Team team) { return copy(layers, team.sized_for(static_cast<double>(entries))); });
    if (finite) rows_ += layers[0].source.rows();
    return finite;
  }

 private:
  [[nodiscard]] bool copy(const std::vector<BoundSource>& layers, Team team) const {
    const Range all{0, layers[0].source.rows()};
    const Index height = divide_up(all.size(), team.size());
    const Index pieces = all.pieces(height);
    std::atomic<bool> finite = true;
    team.for_each(std::ssize(layers) * pieces, [&](Index task) {
      const Source& source = layers[task / pieces].source;
      const Range rows = all.piece(task % pieces, height);
      const auto into = [&]<class T>(T* buffer) {
        return copy_rows(source, rows, {0, source.columns()}, buffer + (rows_ + rows.begin) * source.columns(),
                         team.alone());
      };
      void* const buffer = starts_[task / pieces];
      if (!(narrow_ ? into(static_cast<float*>(buffer)) : into(static_cast<double*>(buffer)))) finite = false;
    });
    return finite;
  }

  std::vector<py::array> buffers_;
  std::vector<void*> starts_;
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
