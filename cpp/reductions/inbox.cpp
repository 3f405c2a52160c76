#include "reductions/inbox.hpp"

#include "reductions/elementwise.hpp"

namespace layersim {

Inbox::Inbox(const std::vector<Index>& widths, Index capacity, bool narrow)
    : capacity_(capacity), item_size_(narrow ? sizeof(float) : sizeof(double)) {
  std::vector<Space> spaces;
  spaces.reserve(widths.size());
  for (const Index width : widths) spaces.push_back({width, Buffer<char>(capacity * width * item_size_)});
  spaces_ = std::make_shared<const std::vector<Space>>(std::move(spaces));
}

View Inbox::waiting(Index layer) const {
  const auto& [width, bytes] = (*spaces_)[layer];
  return {.data = bytes.data(),
          .limit = bytes.data() + rows_ * width * item_size_,
          .rows = {rows_, width * item_size_},
          .columns = {width, item_size_},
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
    return layer.columns() == space.width && layer.rows() == batch[0].rows() && rows_ + layer.rows() <= capacity_ &&
           (!narrow() || layer.view.fits_float());
  });
}

bool Inbox::stage(std::span<const Source> batch, Team team) const {
  const auto copy = [&](Index layer, Range rows) {
    const auto& [width, bytes] = (*spaces_)[layer];
    void* const to = &bytes[(rows_ + rows.begin) * width * item_size_];
    return narrow() ? copy_rows(batch[layer], rows, {0, width}, static_cast<float*>(to), team.alone())
                    : copy_rows(batch[layer], rows, {0, width}, static_cast<double*>(to), team.alone());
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
