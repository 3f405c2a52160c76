// Held-out ridge regressions. A layer's decompositions serve all that it is to predict.
#include <deque>
#include <map>

#include "plan/routes.hpp"
#include "reductions/centring.hpp"
#include "solve/gram_ridge.hpp"
#include "solve/probes.hpp"
#include "solve/ridge.hpp"
#include "solve/symmetric.hpp"
#include "summaries/comparison.hpp"

namespace layersim {
namespace {

// The default alphas are the predictors' sum of squares times these powers of ten. Above them a fit no longer changes
// direction, and below them its moments have too few digits.
constexpr int least_power = -9, greatest_power = 2;
// Any two rows correlate perfectly.
constexpr Index least_fold_rows = 3;

struct Fold {
  std::vector<Index> training, held_out;
};

class Folds {
 public:
  Folds(const PredictionQuery& query, Index n) : of_row_(query.fold_of_row), count_(query.folds) {
    const auto text = [](Index number) { return std::to_string(number); };
    if (!of_row_.empty() && std::ssize(of_row_) != n) {
      throw std::invalid_argument("folds and groups need one label for each of the " + text(n) +
                                  " rows that are scored, but have " + text(std::ssize(of_row_)));
    }
    if (count_ > n / least_fold_rows) {
      throw std::invalid_argument(text(count_) + " folds need at least " + text(least_fold_rows) +
                                  " rows each, but there are " + text(n) + " rows: use fewer folds");
    }
    for (Index f = 0; f < count_ && query.fold_of_row.empty(); ++f)
      of_row_.insert(of_row_.end(), n / count_ + (f < n % count_ ? 1 : 0), f);
    std::vector<Index> sizes(count_);
    for (const Index f : of_row_) ++sizes[f];
    if (const Index least = std::ranges::min(sizes); least < least_fold_rows) {
      throw std::invalid_argument("each fold needs at least " + text(least_fold_rows) + " rows, but one has " +
                                  text(least) + ": use fewer folds");
    }
    largest_ = std::ranges::max(sizes);
  }

  [[nodiscard]] Index size() const { return count_; }
  [[nodiscard]] Index largest() const { return largest_; }
  [[nodiscard]] Fold operator[](Index f) const {
    Fold fold;
    for (Index i = 0; i < std::ssize(of_row_); ++i) (of_row_[i] == f ? fold.held_out : fold.training).push_back(i);
    return fold;
  }

 private:
  std::vector<Index> of_row_;
  Index count_, largest_ = 0;
};

// A layer's rows on both sides of a fold, less the mean of the training rows.
struct Split {
  Split(const Layer& layer, const ColumnStats& centre, const Fold& fold, Team team) {
    const Layer centred = framed_by(layer, {.centre = centre}, team);
    training = centred.take(fold.training);
    held_out = centred.take(fold.held_out);
  }
  [[nodiscard]] SplitRows rows() const { return {training.source, held_out.source}; }

  Layer training, held_out;
};

// One layer of predictors, and all that it is to predict.
struct Regressions {
  std::vector<Layer> layers;       // with the predictors last
  std::vector<ColumnStats> stats;  // of all their rows, whose units every fold takes
  const Folds& folds;
  Penalties penalties;  // in those units

  using Scores = std::vector<std::vector<FoldScores>>;  // of each target in each fold

  [[nodiscard]] Index n() const { return layers[0].rows; }
  [[nodiscard]] Index targets() const { return std::ssize(layers) - 1; }
  [[nodiscard]] std::vector<Index> target_widths() const { return widths_of(std::span(layers).first(targets())); }
  [[nodiscard]] Index columns() const {
    const std::vector<Index> widths = target_widths();
    return std::reduce(widths.begin(), widths.end());
  }

  // Of so many values beside the scores, which are held twice.
  void reserve(double values, Index dimensions, Call call) const {
    call.budget.reserve(double_bytes * (values + 4 * as_real(folds.size(), columns())),
                        {"regression", columns(), dimensions}, targets() > 1);
  }

  Scores from_gram(Call call);
  Scores from_moments(Call call);
};

// A split lists each row's place and number, and has a few figures for each column.
constexpr double split_values_a_row = 3, split_values_a_column = 4;

Regressions::Scores Regressions::from_gram(Call call) {
  const Index held_out = folds.largest();
  const Index widest = std::ranges::max(target_widths());
  const double splits = split_values_a_row * as_real(n(), targets()) + split_values_a_column * as_real(columns());
  const double a_fold = as_real(held_out, held_out + 2 * n()) + as_real(n() + 3 * held_out, widest);
  reserve(as_real(n(), 2 * n() + columns()) + a_fold + as_real(folds.size()) * splits, n(), call);

  const double an_alpha = as_real(n()) / 2 + as_real(held_out + 2 * columns());
  const double terms = as_real(layers.back().columns) / 2 + as_real(penalties.alphas.size()) * an_alpha;
  const Progress progress(call.budget, as_real(n(), n()) * terms, "regressions");

  const Layer points = framed(layers.back(), Geometry::euclidean, call);
  const Matrix gram = call.passes.grams({&points, 1}, Arithmetic::float64, {}, call)->matrix({}, 0, call);
  centre_matrix(gram.row(0), n(), false, call.team);
  const auto in_its_units = [&](double alpha) {
    return std::ldexp(alpha, 2 * (stats.back().exponent - points.exponent()));
  };

  std::deque<Split> kept;
  std::vector<GramTarget> problems;
  for (Index t = 0; t < targets(); ++t) {
    const Layer& target = layers[t] = call.passes.gathered(layers[t]);
    problems.push_back({framed_by(target, {.centre = stats[t]}, call.team).source});
    for (Index f = 0; f < folds.size(); ++f) {
      const Fold fold = folds[f];
      const Layer training = target.take(fold.training);
      Moments means = call.passes.totals({RowPass::Kind::column_stats}, {&training, 1}, call).moments;
      means.rescale({&stats[t], 1});
      problems[t].folds.push_back(kept.emplace_back(target, means.layers[0], fold, call.team).rows());
    }
  }
  return gram_ridge(gram, each_below(folds.size(), [&](Index f) { return folds[f].held_out; }), problems,
                    {each(penalties.alphas, in_its_units), in_its_units(penalties.floor)}, call.team);
}

Regressions::Scores Regressions::from_moments(Call call) {
  // At its peak a decomposition holds so many matrices, and a block of rows is held in so many forms.
  constexpr double squares_a_decomposition = 4, forms_of_a_block = 2;
  // Joining smaller folds' moments would take longer than reading their rows again.
  constexpr Index rows_a_join = 64;
  const Index last = targets();
  const Index p = layers[last].columns;
  const Index widest = std::ranges::max(target_widths());
  const Blocks blocks(each_below(last + 1, [last](Index i) { return Pair{i, last}; }));
  const double a_part = blocks.entries(widths_of(layers));
  const double a_fold = squares_a_decomposition * as_real(p, p) + a_part + split_values_a_row * as_real(n(), last + 1);
  const auto is_probed = [&](Index width) { return probes_pay(width, std::ssize(penalties.alphas)); };
  const double once = as_real(p, p * last + columns()) +
                      as_real(n() + p, probe_count, std::ranges::count_if(target_widths(), is_probed)) +
                      forms_of_a_block * as_real(std::min(n(), Ridge::block_rows(std::max(p, widest))), p + widest);
  reserve(once + a_fold, p, call);
  const auto fits = [&](Index together, Index parts) {
    return call.budget.fits(double_bytes * (once + as_real(together) * a_fold + as_real(parts) * a_part));
  };
  const Index kept = folds.size() * rows_a_join <= n() && fits(1, folds.size()) ? folds.size() : 0;
  Index together = 1;
  while (together < std::min<Index>(call.team.size(), folds.size()) && fits(together + 1, kept)) ++together;

  const double tried = as_real(penalties.alphas.size());
  const double a_value =
      as_real(p) + std::min(tried * as_real(p) / 2, (tried - 1) * as_real(columns())) + as_real(columns());
  const Progress progress(call.budget, as_real(folds.size(), n(), p) * a_value, "regressions");

  for (Layer& layer : layers) layer = call.passes.gathered(layer);
  const auto moments_of = [&](const std::vector<Index>& rows) {
    return exact_moments(each(layers, [&](const Layer& x) { return x.take(rows); }), blocks, Wanted::blocks, call.team);
  };
  const auto parts = each_below(kept, [&](Index f) { return moments_of(folds[f].held_out); });
  struct Training {
    Moments moments;
    std::vector<Split> splits;
    std::unique_ptr<const Ridge> ridge;
  };
  const auto training_of = [&](Index f) {
    const Fold fold = folds[f];
    // The other folds' moments are joined, since taking this one's from the total would cancel if it held an outlier.
    Moments moments = parts.empty() ? moments_of(fold.training) : Moments();
    for (Index other = 0; other < kept; ++other) {
      if (other != f) moments.absorb(parts[other], call.team);
    }
    moments.rescale(stats);
    auto splits = each_below(last + 1, [&](Index i) { return Split(layers[i], moments.layers[i], fold, call.team); });
    return Training{std::move(moments), std::move(splits)};
  };

  Scores scores(last);
  for_each_piece({0, folds.size()}, together, [&](Range some) {
    auto batch = each_below(some.size(), [&](Index k) { return training_of(some.begin + k); });
    call.team.side_by_side(some.size(), decomposition_cycles(p, p), [&](Index k, Team team) {
      batch[k].ridge = std::make_unique<Ridge>(batch[k].moments.block(last, last), batch[k].splits[last].rows(), team);
    });
    for (const Training& fold : batch) {
      const auto target = [&](Index t) { return RidgeTarget{fold.splits[t].rows(), fold.moments.block(last, t)}; };
      std::vector<FoldScores> of_fold = fold.ridge->scores(each_below(last, target), penalties, call.team);
      for (Index t = 0; t < last; ++t) scores[t].push_back(std::move(of_fold[t]));
    }
  });
  return scores;
}

std::vector<Predictions> predictions_of(Regressions regressions, const Values& given_alphas, Call call) {
  const ColumnStats& predictors = regressions.stats.back();
  const int exponent = 2 * predictors.exponent;
  const auto at_power = [&](int power) { return predictors.trace() * std::pow(10., power); };
  Values alphas = each(given_alphas, [&](double alpha) { return std::ldexp(alpha, -exponent); });
  for (int power = least_power; power <= greatest_power && given_alphas.empty(); ++power)
    alphas.push_back(at_power(power));
  const double floor = at_power(least_power);
  regressions.penalties = {alphas, floor};
  const auto alpha_of = [&](const FoldScores& fold) {
    if (fold.at_floor) return std::ldexp(floor, exponent);
    return given_alphas.empty() ? std::ldexp(alphas[fold.choice], exponent) : given_alphas[fold.choice];
  };

  // With as many features as training rows every leverage tends to 1, and moments lose what is left of it.
  const bool wide = predictors.width() >= regressions.n() - regressions.folds.largest() - 1;
  return each(wide ? regressions.from_gram(call) : regressions.from_moments(call), [&](const auto& folds) {
    const auto table = [&](Values FoldScores::* field) {
      return Matrix::of(std::ssize(folds), std::ssize(folds[0].r2),
                        [&](Index f, Index j) { return (folds[f].*field)[j]; });
    };
    return Predictions{table(&FoldScores::correlations), table(&FoldScores::r2), each(folds, alpha_of),
                       std::ranges::any_of(folds, &FoldScores::at_floor)};
  });
}

// The first fold in which every target is constant, or −1.
Index first_flat_fold(const Matrix& correlations) {
  for (Index f = 0; f < correlations.rows; ++f) {
    if (std::ranges::all_of(correlations[f], [](double each) { return std::isnan(each); })) return f;
  }
  return -1;
}

}  // namespace

std::vector<Summary> summarise(const PredictionQuery& query, Comparison& comparison, Call call) {
  const Folds folds(query, comparison.n);
  Summary summary{std::vector<Cell>(comparison.pairs.size())};
  Notes& notes = summary.notes;
  const auto undefine = [&](const Undefined& cause) {
    if (notes.defines(cause.layer)) notes.undefined.push_back(cause);
  };
  const auto stats = each(comparison.layers, [&](const Layer& layer) {
    return std::move(call.passes.totals({RowPass::Kind::column_stats}, {&layer, 1}, call).moments.layers[0]);
  });
  for (Index i = 0; i < comparison.size(); ++i) {
    if (stats[i].trace() == 0) undefine({i, "constant"});
  }

  std::map<Index, std::vector<Index>> cells_of_predictors;
  for (Index k = 0; k < std::ssize(comparison.pairs); ++k) {
    const auto [target, predictors] = comparison.pairs[k];
    const Values& squares = stats[target].squares;
    if (const Index count = std::ranges::count(squares, 0.); count > 0) {
      undefine({target, "constant_targets", count, std::ranges::find(squares, 0.) - squares.begin()});
    } else if (stats[predictors].trace() > 0) {
      cells_of_predictors[predictors].push_back(k);
    }
  }
  for (const auto& [predictors, places] : cells_of_predictors) {
    std::vector<Index> members = each(places, [&](Index k) { return comparison.pairs[k][0]; });
    members.push_back(predictors);
    std::vector<Predictions> cells = predictions_of({each(members, [&](Index i) { return comparison.layers[i]; }),
                                                     each(members, [&](Index i) { return stats[i]; }), folds},
                                                    query.alphas, call);
    for (std::size_t t = 0; t < cells.size(); ++t) {
      if (const Index flat = first_flat_fold(cells[t].correlations); flat >= 0) {
        undefine({members[t], "constant_in_fold", flat});
      } else {
        summary.cells[places[t]] = std::move(cells[t]);
      }
    }
  }
  return only(std::move(summary));
}

}  // namespace layersim
