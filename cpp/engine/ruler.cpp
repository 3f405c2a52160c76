#include "engine/ruler.hpp"

#include "engine/read.hpp"

namespace layersim {
namespace {

constexpr Index lanes = width<double>;

// A sum that keeps what each addition rounds away (Knuth's two-sum), so that the order of its terms does not show.
template <class T>
struct ExactSum {
  T rounded{}, lost{};

  void add(T term) {
    const T next = rounded + term;
    const T taken = next - rounded;
    lost += (rounded - (next - taken)) + (term - taken);
    rounded = next;
  }
};

}  // namespace

template <class Visit>
void Ruler::walk(Index sample, Index next, Visit visit) {
  const View& view = source_.view;
  const Range all{0, source_.columns()};
  if (values_.data() == nullptr) {
    values_ = Buffer<double>(padded(all.size()));
    read_row(source_, origin_, all, values_.data());
  }
  const bool in_place = !source_.frame && view.holds<float>() && view.columns.contiguous(sizeof(float));
  alignas(64) double piece[piece_length];
  for_each_piece(all, piece_length, [&](Range columns) {
    const double* origin = &values_[columns.begin];
    if (!in_place || columns.size() % lanes != 0) {
      read_row(source_, sample, columns, piece);
      visit([&](Index k) { return load<double>(piece + k * lanes) - load<double>(origin + k * lanes); }, columns);
      return;
    }
    const auto start_of = [&](Index row) { return view.data + view.rows.at(row) + view.columns.at(columns.begin); };
    const auto visit_framed = [&, row = start_of(sample), ahead = start_of(next < 0 ? sample : next)](auto framed) {
      constexpr Index step = lanes * sizeof(float);
      const auto difference = [=](Index k) {
        if (k % (cache_line / step) == 0) __builtin_prefetch(ahead + k * step);
        return framed(convert<double>(load<float, lanes>(row + k * step))) - load<double>(origin + k * lanes);
      };
      visit(difference, columns);
    };
    if (const RowFrame* frame = source_.row_frame.get(); frame == nullptr) {
      visit_framed(std::identity());
    } else if (frame->has_only_gain(sample)) {
      visit_framed(frame->gain_of_row(sample));
    } else {
      visit_framed(frame->of_row(sample));
    }
  });
}

double Ruler::to(Index sample, Index next) {
  Vec<double> total{};
  walk(sample, next, [&](auto difference, Range columns) {
    total += sum_of(columns.pieces(lanes), [=](Index k) {
      const Vec<double> gap = difference(k);
      return gap * gap;
    });
  });
  return sum(total) * scale_;
}

// An error in a row's gain or mean moves it at right angles to a small difference, so those need no mending.
void Ruler::read_lost(Index row, Range columns, double* out) const {
  const RowFrame& frame = *source_.row_frame;
  const double unit = source_.frame ? source_.frame->wide.scale : 1;
  const auto lost = [unit, rounded = frame.of_row(row), scale = frame.scale[row], shift = frame.shift[row],
                     residual = frame.residual[row], gain = frame.gain[row]](double x) {
    ExactSum<double> centred{x * scale};
    centred.add(-shift);
    centred.add(-residual);
    return (std::fma(centred.rounded, gain, -rounded(x)) + centred.lost * gain) * unit;
  };
  read_row({source_.view}, row, columns, out);
  std::transform(out, out + columns.size(), out, lost);
}

double Ruler::exactly_to(Index sample, bool mended) {
  ExactSum<Vec<double>> sums;
  walk(sample, -1, [&](auto difference, Range columns) {
    const Index count = columns.pieces(lanes);
    Vec<double> terms[piece_length / lanes];
    for (Index k = 0; k < count; ++k) terms[k] = difference(k);
    if (mended && source_.row_frame) {
      alignas(64) double lost[2][piece_length];
      read_lost(sample, columns, lost[0]);
      read_lost(origin_, columns, lost[1]);
      for (Index k = 0; k < count; ++k)
        terms[k] += load<double>(lost[0] + k * lanes) - load<double>(lost[1] + k * lanes);
    }
    // The squares go through memory, so that none is fused with its addition.
    for (Index k = 0; k < count; ++k) terms[k] *= terms[k];
    ExactSum<Vec<double>> running = sums;  // a copy stays in registers
    for (Index k = 0; k < count; ++k) running.add(terms[k]);
    sums = running;
  });
  ExactSum<double> total{.lost = sum(sums.lost)};
  for (Index lane = 0; lane < std::min(lanes, source_.columns()); ++lane) total.add(sums.rounded[lane]);
  return (total.rounded + total.lost) * scale_;
}

}  // namespace layersim
