#include "summaries/histogram.hpp"

#include "plan/blocks.hpp"

namespace layersim {

void Histogram::add(std::span<const double> values) {
  for (const double value : values) {
    Bin& bin = bins_[place(value)];
    bin = {bin.count + 1, std::min(bin.least, value), std::max(bin.most, value)};
  }
}

void Histogram::add(const Histogram& other) {
  std::ranges::transform(bins_, other.bins_, bins_.begin(), [](const Bin& a, const Bin& b) {
    return Bin{a.count + b.count, std::min(a.least, b.least), std::max(a.most, b.most)};
  });
}

Index Histogram::count() const {
  Index sum = 0;
  for (const Bin& bin : bins_) sum += bin.count;
  return sum;
}

const Histogram::Bin& Histogram::at(double share) const {
  const Index all = count();
  Index ahead = std::clamp<Index>(std::llround(share * as_real(all)), 0, all - 1);
  return *std::ranges::find_if(bins_, [&](const Bin& bin) { return (ahead -= bin.count) < 0; });
}

Values Histogram::centred_ranks() const {
  const double all = as_real(count());
  Index below = 0;
  return each(bins_, [&](const Bin& bin) {
    below += bin.count;
    return (as_real(below) - as_real(bin.count) / 2) / all - 0.5;
  });
}

double Histogram::lost_rank_variance() const {
  constexpr double tied = 1e-12;  // of their size
  const double all = as_real(count());
  double lost = 0;
  double kept = 1;
  for (const Bin& bin : bins_) {
    const double share = std::pow(as_real(bin.count) / all, 3);
    kept -= share;
    if (bin.most - bin.least > tied * bin.most) lost += share;
  }
  return lost > 0 ? lost / (kept + lost) : 0;
}

}  // namespace layersim
