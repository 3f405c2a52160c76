// Reading follows memory. A patch of "lines", which are rows or columns, whichever lie contiguous, is decoded, framed,
// and transposed if the lanes run the other way.
#include "engine/read.hpp"

#include "engine/decode.hpp"

namespace layersim {
namespace {

constexpr Index patch_lines = 16, patch_length = 256;
// Lines that lie a multiple of this many bytes apart share the same few places in a cache, so each is copied in turn.
constexpr Index cache_way = 4096;

// Frames vectors of N values, which are either consecutive columns or all from one column.
template <class Real, int N>
class Framer {
 public:
  using V = Vec<Real, N>;

  struct Terms {
    V scale, shift, residual, gain;
    LAYERSIM_INLINE V operator()(V x) const { return ((x * scale - shift) - residual) * gain; }
  };

  explicit Framer(const Affine<Real>* affine) : affine_(affine) {}

  template <bool Consecutive>
  [[nodiscard]] LAYERSIM_INLINE Terms at(Index column) const {
    const V one = splat<Real, N>(1);
    if (affine_ == nullptr) return {one, V{}, V{}, one};
    const auto get = [column](const std::vector<Real>& values, V otherwise) {
      if (values.empty()) return otherwise;
      return Consecutive ? load<Real, N>(values.data() + column) : splat<Real, N>(values[column]);
    };
    return {get(affine_->scales, one * affine_->scale), get(affine_->shift, V{}), get(affine_->residual, V{}),
            get(affine_->gain, one)};
  }

 private:
  const Affine<Real>* affine_;
};

LAYERSIM_INLINE void frame_row(const RowFrame& frame, Index row, double* __restrict values, Index count) {
  std::transform(values, values + count, values, frame.of_row(row));
}

// Gives a pointer to each line of a patch as values of type Held, in place if they are stored that way.
template <class Held>
class Lines {
 public:
  Lines(const Source& source, bool are_rows)
      : source_(source),
        across_(are_rows ? source.view.rows : source.view.columns),
        along_(are_rows ? source.view.columns : source.view.rows),
        are_rows_(are_rows),
        contiguous_(along_.contiguous(source.view.item_size)),
        in_place_(contiguous_ && !source.row_frame && source.view.holds<Held>() && across_.stride % cache_way != 0) {}

  void fetch(Range lines, Range range) {
    const View& view = source_.view;
    const Index first = contiguous_ ? range.begin * view.item_size : 0;
    const Index overread = padded(range.size()) * view.item_size;
    // Short lines are fetched from further ahead, to be as early.
    constexpr Index short_line = 8 * cache_line, patches_ahead = 4;
    const Index ahead = lines.size() * (overread < short_line ? patches_ahead : 1);
    const char* last = view.data;  // the line that starts nearest the end of memory
    if (across_.offsets == nullptr) {
      const char* line = view.data + lines.begin * across_.stride + first;
      last = line + std::max<Index>(0, (lines.size() - 1) * across_.stride);
      // After the last lines come the first again, further along.
      const Index back = contiguous_ ? overread - lines.begin * across_.stride : 0;
      const Index jump = lines.begin + lines.size() + ahead <= across_.size ? ahead * across_.stride : back;
      for (Index l = 0; l < lines.size(); ++l, line += across_.stride) {
        line_[l] = line;
        next_[l] = line + jump;
      }
    } else {
      for (Index l = 0; l < lines.size(); ++l) {
        line_[l] = view.data + across_.offsets[lines.begin + l] + first;
        next_[l] = view.data + across_.offsets[std::min(lines.begin + l + ahead, across_.size - 1)] + first;
        last = std::max(last, line_[l]);
      }
    }
    next_step_ = along_.offsets == nullptr ? along_.stride : 0;
    if (!contiguous_) {
      for (Index l = 0; l < lines.size(); ++l) next_[l] += range.begin * next_step_;
    }

    // Reading a whole vector's worth is quicker than stopping short, and the surplus is never used.
    const bool whole = contiguous_ && view.limit - last >= overread;
    if (whole && in_place_) return;
    const Range decoded = contiguous_ ? Range{0, whole ? padded(range.size()) : range.size()} : range;
    decoder_for<Held>(view)(line_, lines.size(), along_, decoded, &decoded_[0][0], patch_length + padding);
    for (Index l = 0; l < lines.size(); ++l) {
      if (!whole) std::fill_n(decoded_[l] + range.size(), padding, Held{0});
      line_[l] = reinterpret_cast<const char*>(decoded_[l]);
    }
    if constexpr (std::is_same_v<Held, double>) {
      if (source_.row_frame) frame_rows(*source_.row_frame, lines, range);
    }
  }

  template <int N>
  [[nodiscard]] LAYERSIM_INLINE Vec<Held, N> at(Index line, Index i) const {
    // A patch is too short for the hardware to learn its pattern, so ask for the next one as this one is read.
    __builtin_prefetch(next_[line] + i * next_step_);
    if (N * next_step_ > cache_line) __builtin_prefetch(next_[line] + (i + N / 2) * next_step_);
    return load<Held, N>(line_[line] + i * static_cast<Index>(sizeof(Held)));
  }

 private:
  void frame_rows(const RowFrame& frame, Range lines, Range range) {
    for (Index l = 0; l < lines.size(); ++l) {
      if (are_rows_) {
        frame_row(frame, lines.begin + l, decoded_[l], range.size());
      } else {
        for (Index i = 0; i < range.size(); ++i) frame_row(frame, range.begin + i, decoded_[l] + i, 1);
      }
    }
  }

  const Source& source_;
  const Axis& across_;
  const Axis& along_;
  bool are_rows_, contiguous_, in_place_;
  Index next_step_ = 0;
  const char* line_[patch_lines];
  const char* next_[patch_lines];
  alignas(64) Held decoded_[patch_lines][patch_length + padding];
};

// Values are decoded to Held, framed as Real and written as T.
// `AreRows`: a line is a row of the layer. `Transpose`: a line is a lane of the target.
template <class Held, class Real, class T, bool AreRows, bool Transpose>
void read_lines(const Source& source, const Affine<Real>* affine, Range all_lines, Range all_along, Target<T> target) {
  constexpr int n = width<T>;
  const Framer<Real, n> framer(affine);
  Lines<Held> patch(source, AreRows);

  for_each_piece(all_along, patch_length, [&](Range along) {
    for_each_piece(all_lines, patch_lines, [&](Range lines) {
      patch.fetch(lines, along);
      typename Framer<Real, n>::Terms of_lines[AreRows ? 1 : patch_lines];
      for (Index l = 0; l < lines.size() && !AreRows; ++l) of_lines[l] = framer.template at<false>(lines.begin + l);
      const Index first_line = lines.begin - all_lines.begin;
      for (Index i = 0; i < along.size(); i += n) {
        const Index position = along.begin - all_along.begin + i;
        const Index left = along.size() - i;
        const auto of_columns = framer.template at<true>(AreRows ? along.begin + i : 0);
        const auto framed = [&](Index l) {
          const auto x = convert<Real>(patch.template at<n>(l, i));
          return convert<T>(AreRows ? of_columns(x) : of_lines[l](x));
        };

        if constexpr (Transpose) {
          for (Index l = 0; l < lines.size(); l += n) {
            Vec<T> square[n];
#pragma GCC unroll 16
            for (int k = 0; k < n; ++k) square[k] = l + k < lines.size() ? framed(l + k) : Vec<T>{};
            transpose(square);
            T* out = target.data + (first_line + l) / n * target.strip + position * target.step;
#pragma GCC unroll 16
            for (int k = 0; k < n; ++k) {
              if (k < left) store(out + k * target.step, square[k]);
            }
          }
        } else {
          const auto inside = iota<T>() < static_cast<T>(left);
          T* out = target.data + position / n * target.strip + first_line * target.step;
          for (Index l = 0; l < lines.size(); ++l) store(out + l * target.step, inside ? framed(l) : Vec<T>{});
        }
      }
    });
  });
}

template <class Held, class Real, class T>
void read_as(const Source& source, const Affine<Real>* affine, Lanes axis, Range lanes, Range depth, Target<T> target) {
  // Many rows this short go by columns, since a transposed patch of them would be mostly padding.
  constexpr Index short_row = 3;
  if (axis == Lanes::features) {
    if (source.view.row_major() || depth.size() == 1) {
      read_lines<Held, Real, T, true, false>(source, affine, depth, lanes, target);
    } else {
      read_lines<Held, Real, T, false, true>(source, affine, lanes, depth, target);
    }
  } else if (source.view.row_major() && (depth.size() > short_row || lanes.size() < patch_lines)) {
    read_lines<Held, Real, T, true, true>(source, affine, lanes, depth, target);
  } else {
    read_lines<Held, Real, T, false, false>(source, affine, depth, lanes, target);
  }
}

}  // namespace

template <class T>
void read(const Source& source, Lanes axis, Range lanes, Range depth, Target<T> target) {
  // Long rows that need no frame for their columns go straight to their place.
  constexpr bool in_double = std::is_same_v<T, double>;
  if ((in_double ? !source.frame : source.plain()) && axis == Lanes::features && target.strip == width<T> &&
      source.view.fits<T>() && (depth.size() == 1 || (lanes.size() >= patch_length && source.view.row_major()))) {
    decode_rows(source.view, depth, lanes, target.data, target.step);
    for (Index i = 0; i < depth.size(); ++i) {
      T* row = target.data + i * target.step;
      if constexpr (in_double) {
        if (source.row_frame) frame_row(*source.row_frame, depth.begin + i, row, lanes.size());
      }
      std::fill(row + lanes.size(), row + round_up(lanes.size(), width<T>), T{0});
    }
    return;
  }
  const Frame* frame = source.frame.get();
  if constexpr (std::is_same_v<T, float>) {
    if (source.reads_as_float()) {
      read_as<float, float>(source, frame != nullptr ? &frame->narrow : nullptr, axis, lanes, depth, target);
      return;
    }
  } else if (source.view.fits_float() && !source.row_frame) {
    read_as<float, double>(source, frame != nullptr ? &frame->wide : nullptr, axis, lanes, depth, target);
    return;
  }
  read_as<double, double>(source, frame != nullptr ? &frame->wide : nullptr, axis, lanes, depth, target);
}

template void read(const Source&, Lanes, Range, Range, Target<float>);
template void read(const Source&, Lanes, Range, Range, Target<double>);

}  // namespace layersim
