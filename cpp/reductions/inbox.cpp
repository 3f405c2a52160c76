#include "reductions/inbox.hpp"

#include "reductions/elementwise.hpp"

namespace layersim {

Inbox::Inbox(std::span<const Source> batch, Index capacity, bool narrow)
    : capacity_(capacity), item_size_(narrow ? sizeof(float) : sizeof(double)) {
  std::vector<Space> spaces;
  spaces.reserve(batch.size());
  for (const Source& layer : batch) {
    // Turning long columns into short rows would be slow, and those are slow to read as well.
    constexpr Index short_row = 32, long_column = 32;
    const Index width = layer.columns();
    const bool by_columns = !layer.view.row_major() && width > 1 && width <= short_row && layer.rows() >= long_column;
    const Index length = capacity + (by_columns ? padding : 0);
    spaces.push_back({width, by_columns ? length : 1, Buffer<char>(length * width * item_size_)});
  }
  spaces_ = std::make_shared<const std::vector<Space>>(std::move(spaces));
}

View Inbox::waiting(Index layer) const {
  const auto& [width, column_stride, bytes] = (*spaces_)[layer];
  const Index row_stride = column_stride == 1 ? width : 1;
  return {.data = bytes.data(),
          .limit = bytes.data() + ((rows_ - 1) * row_stride + (width - 1) * column_stride + 1) * item_size_,
          .rows = {rows_, row_stride * item_size_},
          .columns = {width, column_stride * item_size_},
          .dtype = narrow() ? DType::float32 : DType::float64,
          .item_size = item_size_};
}

Inbox Inbox::emptied() const {
  Inbox empty = *this;
  empty.rows_ = 0;
  return empty;
}

bool Inbox::fits(std::span<const Source> batch) const {
  return std::ranges::equal(batch, *spaces_, [&](const Source& layer, const Space& space) {
    return layer.plain() && layer.columns() == space.width && layer.rows() == batch[0].rows() &&
           rows_ + layer.rows() <= capacity_ && (!narrow() || layer.view.fits_float());
  });
}

bool Inbox::stage(std::span<const Source> batch, Team team) const {
  const auto copy_as = [&]<class T>(T* space, Index layer, Range rows) {
    const Index width = batch[layer].columns();
    const Index column_stride = (*spaces_)[layer].column_stride;
    if (column_stride == 1)
      return copy_rows(batch[layer], rows, {0, width}, space + (rows_ + rows.begin) * width, team.alone());
    const Source turned{transposed(batch[layer].view)};
    bool finite = true;
    for (Index j = 0; j < width; ++j)
      finite &= copy_rows(turned, {j, j + 1}, rows, space + j * column_stride + rows_ + rows.begin, team.alone());
    return finite;
  };
  const auto copy = [&](Index layer, Range rows) {
    void* const space = (*spaces_)[layer].bytes.data();
    return narrow() ? copy_as(static_cast<float*>(space), layer, rows)
                    : copy_as(static_cast<double*>(space), layer, rows);
  };
  const Range all{0, batch[0].rows()};
  if (team.size() == 1) {
    for (Index layer = 0; layer < layers(); ++layer) {
      if (!copy(layer, all)) return false;
    }
    return true;
  }
  const Index height = divide_up(all.size(), team.size());
  const Index pieces = all.pieces(height);
  std::atomic<bool> finite = true;
  team.for_each(layers() * pieces, [&](Index task) {
    if (!copy(task / pieces, all.piece(task % pieces, height))) finite = false;
  });
  return finite;
}

}  // namespace layersim
