// The matrices and lists behind the summaries. Each call takes layers, its options, their passes and the settings.
#include "summaries/matrices.hpp"

#include "bindings/bindings.hpp"
#include "reductions/centring.hpp"
#include "solve/symmetric.hpp"
#include "summaries/neighbors.hpp"

namespace layersim {
namespace {

template <class Work>
auto with_layers(const py::sequence& objects, py::handle passes, const py::tuple& settings, Work work) {
  const std::vector<Layer> layers = layers_from(objects);
  require(!layers.empty(), "expected some layers");
  for (const Layer& layer : layers) require(layer.rows == layers[0].rows, "the layers differ in rows");
  return run(settings, passes, [&](Call call) { return work(layers, call); });
}

// For each symmetric matrix, its eigenvalues in decreasing order and its eigenvectors in columns.
py::list eigenpairs(const std::vector<Contiguous<double>>& arrays, int threads) {
  std::vector<Matrix> matrices = each(arrays, [](py::handle array) { return copy_of(view_of(borrowed(array))); });
  double cycles = 0;
  for (const Matrix& matrix : matrices) {
    require(matrix.rows == matrix.columns && !matrix.empty(), "expected square matrices");
    require(std::isfinite(total(each_below(matrix.rows, [&](Index i) { return total(matrix[i]); }))),
            "expected finite matrices");
    cycles = std::max(cycles, decomposition_cycles(matrix.rows, matrix.rows));
  }
  std::vector<Values> values(matrices.size());
  run(threads, [&](Team team) {
    team.side_by_side(std::ssize(matrices), cycles, [&](Index k, Team share) {
      const Spectrum spectrum(std::move(matrices[k]), share);
      values[k] = spectrum.values();
      matrices[k] = spectrum.all_vectors(share);
    });
  });
  py::list pairs;
  for (std::size_t k = 0; k < values.size(); ++k)
    pairs.append(py::make_tuple(to_numpy(values[k]), to_numpy(std::move(matrices[k]))));
  return pairs;
}

}  // namespace

void bind_matrices(py::module_& module) {
  module.def(
      "covariance", [](const py::sequence& objects, double divisor, py::handle passes, const py::tuple& settings) {
        return to_numpy(
            with_layers(objects, passes, settings, [&](Layers x, Call call) { return covariance(x, divisor, call); }));
      });
  module.def("joint_moments", [](const py::sequence& objects, py::handle passes, const py::tuple& settings) {
    JointMoments joint = with_layers(objects, passes, settings, joint_moments);
    return py::make_tuple(to_numpy(std::move(joint.products)), to_numpy(joint.exponents), to_numpy(joint.means));
  });
  module.def("gram", [](const py::sequence& objects, const Values& bandwidths, bool relative, bool centred,
                        py::handle passes, const py::tuple& settings) {
    return to_numpy(with_layers(objects, passes, settings, [&](Layers x, Call call) {
      return gram_matrix(x[0], {bandwidths, relative}, centred, call);
    }));
  });
  module.def("narrowed_rows", [](const py::sequence& objects, py::handle passes, const py::tuple& settings) {
    Matrix rows = with_layers(objects, passes, settings, [](Layers x, Call call) { return narrowed_rows(x[0], call); });
    return rows.empty() ? py::object(py::none()) : py::object(to_numpy(std::move(rows)));
  });
  module.def("neighbor_lists",
             [](const py::sequence& objects, const Query& query, py::handle passes, const py::tuple& settings) {
               const auto& asked = std::get<NeighborQuery>(query.summary);
               const NeighborLists lists = with_layers(objects, passes, settings, [&](Layers x, Call call) {
                 NeighborLists found = neighbors_of(x[0], asked.k, asked.geometry, call);
                 found.sort(call.team);
                 return found;
               });
               return to_numpy(lists.indices).reshape({lists.size(), lists.k});
             });
  module.def("deciding_outliers",
             [](const py::sequence& objects, double effective_share, py::handle passes, const py::tuple& settings) {
               return with_layers(objects, passes, settings, [&](Layers x, Call call) {
                 return call.passes.outliers(x[0], effective_share, call.team);
               });
             });
  module.def("eigenpairs", eigenpairs);
  module.def("centre_matrix", [](py::handle array, bool debiased, int threads) {
    const Matrix matrix = borrowed(array);
    require(matrix.rows == matrix.columns && matrix.stride == matrix.columns, "expected a contiguous square");
    run(threads, [&](Team team) { centre_matrix(matrix.row(0), matrix.rows, debiased, team); });
  });
  module.def("graph_spectrum",
             [](const py::sequence& objects, const Query& query, py::handle passes, const py::tuple& settings) {
               const auto& asked = std::get<NeighborQuery>(query.summary);
               return to_numpy(with_layers(objects, passes, settings,
                                           [&](Layers x, Call call) { return graph_spectrum(x[0], asked, call); }));
             });
}

}  // namespace layersim
