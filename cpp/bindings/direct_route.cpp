// Every call here gives None for work that the direct route does not take.
#include "bindings/bindings.hpp"
#include "direct/canonical.hpp"
#include "direct/chance.hpp"
#include "direct/matrices.hpp"
#include "direct/scores.hpp"
#include "direct/stream.hpp"
#include "engine/framing.hpp"

namespace layersim {
namespace {

using namespace direct;
using namespace py::literals;

constexpr Pair one_pair[] = {{0, 1}};

// In the order of `Measure`.
constexpr std::string_view measure_names[] = {
    "cka",      "hsic",  "gradient_cka",  "distance_correlation", "cca",    "cca_r2", "svcca",
    "svcca_r2", "pwcca", "regression_r2", "procrustes",           "cosine", "rsa",    "neighborhood_overlap"};

Question question_of(std::string_view measure, bool debiased, double bandwidth, double rtol, double variance,
                     Index components, Index k, std::string_view metric, std::string_view method,
                     bool weighs_by_length) {
  return {named<Measure>(measure, measure_names),
          debiased,
          bandwidth,
          {rtol, variance, components},
          k,
          named<Metric>(metric, {"euclidean", "cosine", "correlation"}),
          method == "spearman",
          weighs_by_length};
}

// Whether the pairs are of these layers, and leave none out.
bool cover(std::span<const Pair> pairs, Index layers) {
  if (layers == 0 || !within(pairs, layers)) return false;
  std::vector<char> used(layers);
  for (const auto [i, j] : pairs) used[i] = used[j] = 1;
  return std::ranges::count(used, 0) == 0;
}

// For gradient CKA, the layers are followed by their gradients.
std::optional<Study> small_study(const Question& question, std::span<const Source> sources, std::span<const Pair> pairs,
                                 bool in_double) {
  const std::size_t count = sources.size() / (question.measure == Measure::gradient_cka ? 2 : 1);
  if (!cover(pairs, static_cast<Index>(count))) return std::nullopt;
  const auto narrow = [](const Source& source) { return source.view.fits_float(); };
  // PWCCA magnifies its bases' errors, so it always takes the finer tolerances.
  const Study study{sources.first(count), sources.subspan(count), pairs, sources[0].rows(),
                    in_double || question.measure == Measure::pwcca || !std::ranges::all_of(sources, narrow)};
  const bool alike = study.gradients.empty() ||
                     std::ranges::equal(study.layers, study.gradients, {}, &Source::columns, &Source::columns);
  return alike && is_small(question, study) ? std::optional(study) : std::nullopt;
}

// Runs the work, and gives what `convert` makes of its result.
template <class Work, class Convert>
py::object attempt(int threads, Work work, Convert convert) {
  try {
    return convert(run(threads, work));
  } catch (const Declined&) {
    return py::none();
  } catch (const BadValue&) {
    return py::none();
  }
}

// The fields of a `layersim._measures.direct.Answer`.
py::tuple to_python(const Answer& answer, Index n) {
  return py::make_tuple(answer.values, answer.chance, answer.linear_chance, answer.effective_rows, answer.ranks,
                        answer.outliers, n, misleads(answer, n));
}

// Without pairs, it takes two layers, and gives a bare float if there is nothing more to say.
py::object direct_scores(const Question& question, const py::tuple& objects,
                         const std::optional<std::vector<Pair>>& pairs, bool in_double, int threads) {
  const Layers layers(objects);
  const auto study = small_study(question, layers.all(), pairs ? std::span<const Pair>(*pairs) : one_pair, in_double);
  if (!study) return py::none();
  const auto work = [&](Team team) { return scores(question, *study, team); };
  return attempt(threads, work, [&](const Answer& answer) -> py::object {
    if (!pairs && !misleads(answer, study->n)) return py::float_(answer.values[0]);
    return to_python(answer, study->n);
  });
}

// The blocks are those of the pairs and the layers' own, in order. Each layer comes with its exponent and Σ‖x̄‖⁴.
py::object direct_totals(const Question& question, const std::vector<py::array>& arrays,
                         const std::vector<std::pair<int, double>>& figures, const std::vector<Pair>& pairs, Index n,
                         bool in_double, double most_condition, int threads) {
  if (!cover(pairs, std::ssize(figures))) return py::none();
  const Blocks blocks(pairs);
  require(arrays.size() == blocks.list().size(), "expected a block for each pair and each layer");
  const std::vector<View> views = each(arrays, dense_view);
  std::vector<Index> widths(figures.size());
  for (Index i = 0; i < std::ssize(figures); ++i) widths[i] = views[blocks.place(i, i)].rows.size;
  for (const auto [i, j] : blocks.list()) {
    const View& view = views[blocks.place(i, j)];
    require(view.rows.size == widths[i] && view.columns.size == widths[j], "the shapes differ");
  }
  const Study study{.pairs = pairs, .n = n, .in_double = in_double};
  if (!stream_is_small(question, study, widths)) return py::none();
  const auto layers = each(figures, [](auto layer) { return StreamLayer{layer.first, layer.second}; });
  const auto work = [&](Team team) { return stream_scores(question, study, views, layers, most_condition, team); };
  return attempt(threads, work, [&](const Answer& answer) { return to_python(answer, n); });
}

py::object direct_inbox(const Question& question, const BoundInbox& inbox, const std::vector<Pair>& pairs, bool rough,
                        bool in_double, double most_condition, int threads) {
  std::vector<Source> rows;
  rows.reserve(inbox.layers());
  for (Index i = 0; i < inbox.layers(); ++i) rows.push_back({inbox.waiting(i)});
  const Study study{.layers = rows, .pairs = pairs, .n = inbox.rows(), .in_double = !inbox.narrow()};
  if (!cover(pairs, inbox.layers()) || !inbox_is_small(question, study)) return py::none();
  const Arithmetic arithmetic = rough && !in_double && inbox.narrow() ? Arithmetic::float32 : Arithmetic::float64;
  const auto work = [&](Team team) { return inbox_scores(question, study, arithmetic, rough, most_condition, team); };
  return attempt(threads, work, [&](const Answer& answer) { return to_python(answer, study.n); });
}

// An answer, the correlations, the cosines between the bases, their two weights, and the layers' margins.
py::object direct_cca(const Question& question, const py::tuple& objects, bool in_double, int threads) {
  require(question.measure == Measure::cca || question.measure == Measure::svcca, "expected cca or svcca");
  const Layers layers(objects);
  const auto study = small_study(question, layers.all(), one_pair, in_double);
  if (!study) return py::none();
  const auto work = [&](Team team) { return analyse(question, *study, team); };
  return attempt(threads, work, [&](const Analysis& found) {
    return py::make_tuple(to_python(found.answer, study->n),
                          column_values(found.correlations, std::ssize(found.correlations)), copied(found.cosines),
                          py::make_tuple(copied(found.weights[0]), copied(found.weights[1])),
                          py::make_tuple(margin_of(found.layers[0]), margin_of(found.layers[1])));
  });
}

template <class Fill>
py::object filled(Index rows, Index columns, int threads, Fill fill) {
  Contiguous<double> out({rows, columns});
  const auto work = [&, values = out.mutable_data()](Team team) {
    fill(values, team);
    return values;
  };
  return attempt(threads, work, [&](const double* /*values*/) { return out; });
}

py::object direct_covariance(const py::tuple& objects, Index ddof, int threads) {
  const Layers layers(objects);
  if (!layers || !covariance_is_small(layers.all())) return py::none();
  const Index n = layers.all()[0].rows();
  if (n < 2 || ddof < 0 || ddof >= n) return py::none();
  return filled(layers.all().front().columns(), layers.all().back().columns(), threads,
                [&](double* out, Team team) { covariance(layers.all(), static_cast<double>(n - ddof), out, team); });
}

py::object direct_gram(const py::object& object, double bandwidth, bool centre, int threads) {
  const py::tuple objects = py::make_tuple(object);
  const Layers layers(objects);
  if (!layers || !gram_is_small(layers.all()[0])) return py::none();
  const Source& layer = layers.all()[0];
  return filled(layer.rows(), layer.rows(), threads,
                [&](double* out, Team team) { gram(layer, bandwidth, centre, out, team); });
}

}  // namespace

void bind_direct_route(py::module_& module) {
  module.attr("small_measures") = std::vector<std::string_view>(std::begin(measure_names), std::end(measure_names));
  py::class_<Question>(module, "Question", py::module_local())
      .def(py::init(&question_of), "measure"_a, "debiased"_a = false, "bandwidth"_a = 0, "rtol"_a = 0, "variance"_a = 1,
           "components"_a = 0, "k"_a = 0, "metric"_a = "euclidean", "method"_a = "", "weighs_by_length"_a = false);
  module.def("direct_scores", direct_scores);
  module.def("direct_totals", direct_totals);
  module.def("direct_inbox", direct_inbox);
  module.def("direct_cca", direct_cca);
  module.def("direct_covariance", direct_covariance);
  module.def("direct_gram", direct_gram);

  module.attr("high_chance") = high_chance;
  module.attr("few_rows") = few_rows;
  module.attr("chance_rows") = chance_rows;
  module.def("sampled_chance", [](const py::tuple& objects, const std::vector<Pair>& pairs, Index n, int threads) {
    const Layers layers(objects);
    require(layers && layers.all()[0].rows() <= n && n > 1, "expected layers with some of the samples");
    require(within(pairs, std::ssize(layers.all())), "a pair is out of range");
    return run(threads, [&](Team team) { return sampled_chance(layers.all(), pairs, n, team); });
  });
}

}  // namespace layersim
