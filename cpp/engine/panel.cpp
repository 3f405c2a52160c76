// The products of packed panels.
#include "engine/panel.hpp"

#include <chrono>

namespace layersim {

void Panel::multiply(Range rows, const Panel& other, Range columns, double* out, Index stride, bool add) const {
  with_format(recipe_, [&]<class Format>(Format) { multiply_as<Format>(rows, other, columns, out, stride, add); });
}

template <class Format>
void Panel::multiply_as(Range rows, const Panel& other, Range columns, double* out, Index stride, bool add) const {
  using Word = typename Format::Word;
  constexpr Index n = width<Word>;

  // Unless mixing has filled it, the padding holds zeros, whose product needs no kernel.
  const auto live = [&](const Panel& panel, Range lanes, Index multiple) {
    const Index end =
        recipe_.mixed ? padded(lanes.end) : round_up(std::min(lanes.end, panel.operand_.lanes.size()), multiple);
    return Range{lanes.begin, end};
  };
  const Range live_rows = live(*this, rows, tile_rows<Format>);
  const Range live_columns = live(other, columns, n);
  for (Index r = 0; r < padded(rows.size()) && !add; ++r) {
    double* row = out + r * stride;
    std::fill(row + (r < live_rows.size() ? live_columns.size() : 0), row + padded(columns.size()), 0.);
  }

  // A pass reads 384 kB of the rows, which leaves room in the second-level cache for the columns and totals.
  constexpr Index height = 768 / sizeof(Word);
  for_each_piece(live_rows, height, [&](Range band) {
    for_each_piece({0, divide_up(depth_.size(), Format::terms)}, max_steps, [&](Range steps) {
      for (Range group{live_columns.begin, live_columns.begin}; group.end < live_columns.end;) {
        // One strip alone is bound by its loads, so the last two groups share what is left.
        const Index left = (live_columns.end - group.end) / n;
        group = {group.end, group.end + n * (left == Format::strips + 1 ? divide_up(left, 2)
                                                                        : std::min<Index>(left, Format::strips))};
        for (Index row = band.begin; row < band.end; row += tile_rows<Format>) {
          const Index column = this == &other ? std::max(group.begin, row / n * n) : group.begin;
          if (column >= group.end) break;
          Strips<Format> right = other.place<Format>(column, steps.begin);
          // The first few rows fetch the next group between them, a third of a strip each.
          if (const Index turn = (row - band.begin) / tile_rows<Format>, next = group.end + turn / 3 * n;
              turn < 3 * Format::strips && next < live_columns.end) {
            right.upcoming = other.place<Format>(next, steps.begin + turn % 3 * steps.size() / 3).words;
          }
          multiply_strips<Format>((group.end - column) / n, place<Format>(row, steps.begin), right, steps.size(),
                                  out + (row - rows.begin) * stride + (column - columns.begin), stride,
                                  add || steps.begin > 0);
        }
      }
    });
  });
}

double kernel_rate(Recipe recipe) {
  return with_format(recipe, []<class Format>(Format) {
    using Word = typename Format::Word;
    constexpr Index n = width<Word>;
    constexpr int calls = 2000;
    std::vector<Vec<Word>> vectors(max_steps + Format::strips, splat<Word>(1));
    std::vector<typename Format::Real> units(max_steps, 1);
    // The strips overlap, to fit in the cache.
    auto* words = reinterpret_cast<Word*>(vectors.data());
    const Strips<Format> strips{words, n, units.data(), words, 0};
    const Matrix out(tile_rows<Format>, Format::strips * n);

    const auto start = std::chrono::steady_clock::now();
    for (int call = 0; call < calls; ++call) {
      multiply_registers<Format, Format::strips>(strips, strips, max_steps, out.row(0), out.stride, false);
    }
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    return 2.0 * calls * max_steps * Format::terms * static_cast<double>(out.rows * out.columns) / time.count();
  });
}

}  // namespace layersim
