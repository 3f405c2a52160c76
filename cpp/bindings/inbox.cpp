#include "reductions/inbox.hpp"

#include "bindings/bindings.hpp"

namespace layersim {
namespace {

struct BoundInbox : Inbox {
  // The coarse float that each layer's rows must all have been rounded as, unless it is empty.
  std::vector<const CoarseFloat*> roundings;
  bool open = false;  // to batches that come without the stream's lock

  [[nodiscard]] bool suits(std::span<const CoarseFloat* const> batch) const {
    return roundings.empty() || std::ranges::equal(roundings, batch);
  }
};

// Letting go of the GIL would take longer than copying this many values.
constexpr Index few_values = 50'000;

// Declines, and changes nothing, unless the layers fit and are finite.
bool append(BoundInbox& inbox, std::span<const Source> batch, std::optional<int> threads) {
  if (!inbox.fits(batch)) return false;
  Index values = 0;
  for (const Source& layer : batch) values += layer.rows() * layer.columns();
  if (values < few_values) {
    static Interruption never;
    if (!inbox.stage(batch, Team(1, never))) return false;
  } else {
    const auto stage = [&](Team team) { return inbox.stage(batch, team.sized_for(static_cast<double>(values))); };
    if (!threads || !run(*threads, stage)) return false;
  }
  inbox.commit(batch[0].rows());
  return true;
}

// This never lets go of the GIL, and so needs no lock.
bool offer(BoundInbox& inbox, py::handle a, py::handle b, bool in_double) {
  if (!inbox.open || (in_double && inbox.narrow())) return false;
  const std::optional<View> first = plain_view(a);
  const std::optional<View> second = plain_view(b);
  if (!first || !second || !inbox.suits(std::array{own_rounding(*first), own_rounding(*second)})) return false;
  const Source batch[] = {{*first}, {*second}};
  return append(inbox, batch, std::nullopt);
}

std::vector<Source> sources_of(Layers layers) {
  return each(layers, [](const Layer& layer) { return layer.source; });
}

std::vector<const CoarseFloat*> roundings_of(Layers layers) {
  return each(layers, [](const Layer& layer) { return layer.rounded_as; });
}

py::list waiting_rows(const py::object& self) {
  const auto& inbox = self.cast<const BoundInbox&>();
  py::list layers;
  for (Index i = 0; i < inbox.layers(); ++i) {
    const View view = inbox.waiting(i);
    const py::dtype dtype = inbox.narrow() ? py::dtype::of<float>() : py::dtype::of<double>();
    layers.append(py::array(dtype, {view.rows.size, view.columns.size}, {view.rows.stride, view.columns.stride},
                            view.data, self));
  }
  return layers;
}

}  // namespace

void bind_inbox(py::module_& module) {
  py::class_<BoundInbox>(module, "Inbox", py::module_local())
      .def(py::init([](const py::sequence& batch, Index capacity, bool narrow, bool rounded_alike) {
        require(!batch.empty() && capacity > 0, "expected a batch and some room");
        const std::vector<Layer> layers = layers_from(batch);
        return BoundInbox{Inbox(sources_of(layers), capacity, narrow), roundings_of(rounded_alike ? layers : Layers())};
      }))
      .def_readwrite("open", &BoundInbox::open)
      .def_property_readonly("rows", &BoundInbox::rows)
      .def_property_readonly("capacity", &BoundInbox::capacity)
      .def("layers", waiting_rows)
      .def("emptied", [](const BoundInbox& self) { return BoundInbox{self.emptied(), self.roundings}; })
      .def("offer", offer)
      .def("append",
           [](BoundInbox& self, const py::sequence& batch, int threads) {
             const std::vector<Layer> layers = layers_from(batch);
             return append(self, sources_of(layers), threads);
           })
      .def("append_plain", [](BoundInbox& self, const py::tuple& batch, int threads) {
        const std::vector<Layer> layers = plain_layers(batch);
        return self.suits(roundings_of(layers)) && append(self, sources_of(layers), threads);
      });
}

}  // namespace layersim
