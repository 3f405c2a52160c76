#include "reductions/elementwise.hpp"

#include <atomic>

#include "engine/decode.hpp"
#include "engine/read.hpp"
#include "kernels/select.hpp"

namespace layersim {
namespace {

constexpr Index task_values = 1 << 15;  // are worth a thread's while
constexpr double cycles_a_read = 0.3, cycles_a_copy = 0.5;

// Cuts a view into patches that fit the first-level cache and are long in the direction of memory.
struct Patches {
  static constexpr Index capacity = 2048;
  Index columns, rows;

  explicit Patches(const View& view)
      : columns(view.row_major() ? std::min(capacity, padded(view.columns.size)) : padding), rows(capacity / columns) {}

  [[nodiscard]] Index task_rows(const View& view) const {
    return round_up(divide_up(task_values, padded(view.columns.size)), rows);
  }

  template <class Visit>
  void for_each(Range all_rows, Range all_columns, Visit visit) const {
    for_each_piece(all_rows, rows,
                   [&](Range r) { for_each_piece(all_columns, columns, [&](Range c) { visit(r, c); }); });
  }
};

Team team_for(const View& view, Index rows, Team team) {
  return team.sized_for(cycles_a_read * static_cast<double>(rows * padded(view.columns.size)));
}

template <class T>
bool all_finite(const T* values, Index count) {
  Vec<T> zeros[2] = {};  // x · 0 is NaN unless x is finite
  Index k = 0;
  for (; k + 2 * width<T> <= count; k += 2 * width<T>) {
    unrolled<2>([&](int half) { zeros[half] += load<T>(values + k + half * width<T>) * T{0}; });
  }
  T zero = sum(zeros[0] + zeros[1]);
  for (; k < count; ++k) zero += values[k] * T{0};
  return zero == 0;
}

// Writes a patch to rows of `out` that have no padding.
template <class T>
void copy_patch(const Source& source, Range rows, Range columns, T* out, Index stride) {
  const View& view = source.view;
  if (source.plain() && view.fits<T>()) {
    if (const auto row = as_one_row(view, rows); row && columns.size() == view.columns.size) {
      decode_rows(*row, {0, 1}, {0, row->columns.size}, out, 0);
      return;
    }
    constexpr Index few_columns = 4, few_rows = 12;  // too few to repay transposing in vectors
    if (view.row_major() || columns.size() <= few_columns || rows.size() <= few_rows) {
      decode_rows(view, rows, columns, out, stride);
      return;
    }
  }
  alignas(64) T values[Patches::capacity];
  Patches(view).for_each(rows, columns, [&](Range r, Range c) {
    T* const to = out + (r.begin - rows.begin) * stride + (c.begin - columns.begin);
    const bool whole_vectors = c.size() % width<T> == 0;
    const Index length = round_up(c.size(), width<T>);
    read(source, Lanes::features, c, r,
         whole_vectors ? Target<T>::row_major(to, stride) : Target<T>::row_major(values, length));
    for (Index i = 0; i < r.size() && !whole_vectors; ++i) std::copy_n(values + i * length, c.size(), to + i * stride);
  });
}

// A patch as one run of whole vectors, in place if it is stored that way.
template <class T>
const T* run_of(const Source& source, Range rows, Range columns, T* scratch) {
  const View& view = source.view;
  if (source.plain() && view.holds<T>() && view.columns.contiguous(sizeof(T)) && rows.size() == 1 &&
      columns.size() % width<T> == 0) {
    return reinterpret_cast<const T*>(view.data + view.rows.at(rows.begin) + view.columns.at(columns.begin));
  }
  read(source, Lanes::features, columns, rows, Target<T>::row_major(scratch, round_up(columns.size(), width<T>)));
  return scratch;
}

template <class T>
std::vector<double> inner_products_as(std::span<const Source> sources, std::span<const Pair> pairs, Team team) {
  constexpr Index n = width<T>;
  constexpr Index run = 64 * n;       // 16 terms a chain keep a sum of floats within 1.2e-6
  constexpr Index most_tasks = 1024;  // along each axis, since each keeps its sums until all are done
  const View& view = sources[0].view;
  const Patches patches(view);
  const Range rows{0, view.rows.size};
  const Range columns{0, view.columns.size};
  const Index height = round_up(std::max(patches.task_rows(view), rows.size() / most_tasks), patches.rows);
  const Index length = round_up(std::max(task_values, columns.size() / most_tasks), patches.columns);
  const Index across = columns.pieces(length);
  const Index tasks = rows.pieces(height) * across;
  const Index count = std::ssize(pairs);
  std::vector<double> parts(tasks * count);

  team_for(view, rows.size() * std::ssize(sources), team).for_each(tasks, [&](Index task) {
    const Buffer<T> scratch(std::ssize(sources) * Patches::capacity);
    std::vector<const T*> values(sources.size());
    std::vector<double> totals(count * n);
    patches.for_each(rows.piece(task / across, height), columns.piece(task % across, length), [&](Range r, Range c) {
      for (Index i = 0; i < std::ssize(sources); ++i)
        values[i] = run_of(sources[i], r, c, &scratch[i * Patches::capacity]);
      for_each_piece({0, r.size() * round_up(c.size(), n)}, run, [&](Range some) {
        for (Index k = 0; k < count; ++k) {
          const T* a = values[pairs[k][0]] + some.begin;
          const T* b = values[pairs[k][1]] + some.begin;
          const auto term = [&](Index j) { return load<T>(a + j * n) * load<T>(b + j * n); };
          deposit(&totals[k * n], sum_of(some.size() / n, term), true);
        }
      });
    });
    for (Index k = 0; k < count; ++k) parts[task * count + k] = total_of(&totals[k * n], n);
  });
  for (Index i = count; i < std::ssize(parts); ++i) parts[i % count] += parts[i];
  parts.resize(count);
  return parts;
}

}  // namespace

std::vector<double> inner_products(std::span<const Source> sources, std::span<const Pair> pairs, Arithmetic arithmetic,
                                   Team team) {
  const View& view = sources[0].view;
  if (view.rows.size > 1 && std::ranges::all_of(sources, &Source::plain)) {
    // The order of the terms is free, as long as it is the same in every layer.
    for (const bool by_columns : {false, true}) {
      std::vector<Source> flat;
      for (const Source& source : sources) {
        const View turned = by_columns ? transposed(source.view) : source.view;
        if (const auto row = as_one_row(turned, {0, turned.rows.size})) flat.push_back({*row});
      }
      if (flat.size() == sources.size()) return inner_products(flat, pairs, arithmetic, team);
    }
  }
  return (arithmetic == Arithmetic::float64 ? inner_products_as<double> : inner_products_as<float>)(sources, pairs,
                                                                                                    team);
}

void row_squares(const Source& source, double* out, Team team) {
  const Patches patches(source.view);
  const Range rows{0, source.rows()};
  const Index height = patches.task_rows(source.view);
  team_for(source.view, rows.size(), team).for_each(rows.pieces(height), [&](Index task) {
    alignas(64) double values[Patches::capacity];
    patches.for_each(rows.piece(task, height), {0, source.columns()}, [&](Range r, Range c) {
      const Index stride = round_up(c.size(), width<double>);
      read(source, Lanes::features, c, r, Target<double>::row_major(values, stride));
      for (Index i = 0; i < r.size(); ++i) {
        out[r.begin + i] =
            (c.begin == 0 ? 0 : out[r.begin + i]) + dot(values + i * stride, values + i * stride, stride);
      }
    });
  });
}

std::vector<double> column_squares(const Source& source, Team team) {
  const Range all{0, source.columns()};
  constexpr Index row_length = 256;  // reads whole cache lines, and leaves a wide layer several tasks
  const Index length = source.view.row_major() ? row_length : padding;
  std::vector<double> squares(padded(all.size()));
  team_for(source.view, source.rows(), team).for_each(all.pieces(length), [&](Index task) {
    const Range columns = all.piece(task, length);
    alignas(64) double values[Patches::capacity];
    for_each_piece({0, source.rows()}, Patches::capacity / length, [&](Range rows) {
      read(source, Lanes::features, columns, rows, Target<double>::row_major(values, length));
      for (Index i = 0; i < rows.size(); ++i) {
        for (Index j = 0; j < columns.size(); j += width<double>) {
          const Vec<double> v = load<double>(values + i * length + j);
          deposit(&squares[columns.begin + j], v * v, true);
        }
      }
    });
  });
  return squares;
}

template <class T>
bool copy_rows(const Source& source, Range rows, Range columns, T* out, Team team) {
  // Each piece is checked while it is still in cache.
  constexpr Index piece_values = Index{1} << 13, least_column_run = 128, pieces_a_task = 8;
  const Index height = std::max<Index>(source.view.row_major() ? 1 : least_column_run, piece_values / columns.size());
  const bool may_be_nan = !source.plain() || source.view.dtype < DType::int64;
  std::atomic<bool> finite = true;
  const auto copy = [&](Range some) {
    T* const to = out + (some.begin - rows.begin) * columns.size();
    copy_patch(source, some, columns, to, columns.size());
    if (may_be_nan && !all_finite(to, some.size() * columns.size())) finite = false;
  };
  if (rows.size() <= height) {
    copy(rows);
    return finite;
  }
  team.sized_for(cycles_a_copy * static_cast<double>(rows.size() * columns.size()))
      .for_each(rows.pieces(pieces_a_task * height),
                [&](Index task) { for_each_piece(rows.piece(task, pieces_a_task * height), height, copy); });
  return finite;
}

void fill_lower_triangle(double* matrix, Index side, Team team) {
  constexpr Index n = width<double>;
  const Range all{0, side};
  constexpr Index rows_a_task = 64;
  const Index tasks = all.pieces(rows_a_task);
  team.sized_for(cycles_a_copy * static_cast<double>(side * side)).for_each(tasks, [&](Index task) {
    const Range rows = all.piece(tasks - 1 - task, rows_a_task);
    for_each_piece({0, rows.end}, n, [&](Range columns) {
      for_each_piece(rows, n, [&](Range some) {
        if (some.size() == n && columns.end <= some.begin) {
          Vec<double> square[n];
          for (Index k = 0; k < n; ++k) square[k] = load<double>(matrix + (columns.begin + k) * side + some.begin);
          transpose(square);
          for (Index k = 0; k < n; ++k) store(matrix + (some.begin + k) * side + columns.begin, square[k]);
          return;
        }
        for (Index i = some.begin; i < some.end; ++i) {
          for (Index j = columns.begin; j < std::min(i, columns.end); ++j) matrix[i * side + j] = matrix[j * side + i];
        }
      });
    });
  });
}

double total(std::span<const double> values) { return total_of(values.data(), std::ssize(values)); }

double inner(std::span<const double> a, std::span<const double> b) {
  const Index whole = std::ssize(a) / width<double> * width<double>;
  return std::inner_product(a.begin() + whole, a.end(), b.begin() + whole, dot(a.data(), b.data(), whole));
}

std::array<double, 2> ranked_values(Values& values, Index rank) {
  const Index count = std::ssize(values);
  values.reserve(padded(count));
  values.resize(padded(count), std::numeric_limits<double>::infinity());
  const double value = limit_for(values.data(), count, rank + 1, 0);
  const Split split = split_at(values.data(), count, value);
  values.resize(count);
  return {value, split.within > static_cast<double>(rank + 1) ? value : split.next};
}

Values rounding_noise(const Source& source, CoarseFloat type, Team team) {
  constexpr std::uint32_t exponent_bits = 0x7f800000;
  const Index p = source.columns();
  const Index height = divide_up(task_values, p);
  const Buffer<float> patch(height * p);
  const float least = std::ldexp(1.F, type.least_exponent);
  Values squares(p);
  for_each_piece({0, source.rows()}, height, [&](Range rows) {
    copy_rows(source, rows, {0, p}, patch.data(), team.alone());
    for (const float* row = patch.data(); row < &patch[rows.size() * p]; row += p) {
      for (Index j = 0; j < p; ++j) {
        const double power =
            std::max(std::bit_cast<float>(std::bit_cast<std::uint32_t>(row[j]) & exponent_bits), least);
        squares[j] += power * power;
      }
    }
  });
  for (double& square : squares) square = std::ldexp(square, -2 * type.fraction_bits) / 12;
  return squares;
}

template bool copy_rows(const Source&, Range, Range, float*, Team);
template bool copy_rows(const Source&, Range, Range, double*, Team);

}  // namespace layersim
