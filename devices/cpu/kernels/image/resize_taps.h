#pragma once

#include <memory>
#include <span>

#include "cuelight/devices/cpu/kernels/common/stencil.h"
#include "cuelight/devices/cpu/stop.h"
#include "cuelight/runtime/ops/image/resize.h"

// For each index of one of a Resize's output axes, the input's indices that it is mixed from. One that lies
// outside a crop has none.

namespace cuelight::cpu {

struct Tap {
  int32_t index;
  float weight;
  double exact_weight;  // For other types than float32.
};

// Computes the taps when they are asked for.
class AxisFilter {
 public:
  // Those of one index. With antialias they may be more than the input has elements.
  struct Taps {
    const AxisFilter* filter;
    double centre;
    double total;  // Of the weights, before they are divided by it.
    bool has_any;

    bool empty() const { return !has_any; }
    // For mode nearest.
    int32_t pick() const { return filter->on_input(centre); }
  };

  AxisFilter(const ResizePlan& plan, const ResizedAxis& axis);

  int64_t size() const { return axis_.out; }
  int64_t usual_taps() const { return usual_taps_; }
  // Rounding may give a weight to an index at the very end of the reach.
  int64_t most_taps() const { return usual_taps_ == 1 ? 1 : usual_taps_ + 1; }
  Taps operator[](int64_t index) const;
  static bool may_lack_taps() { return true; }
  // Writes them to room for most_taps(), and returns their end.
  Tap* list(int64_t index, Tap* to) const;

  template <class Visit>
  friend void for_each_tap(const Taps& taps, Visit visit) {
    if (taps.empty()) return;
    taps.filter->for_each_weight(taps.centre, [&](int32_t index, double weight) {
      visit(Tap{index, static_cast<float>(weight / taps.total), weight / taps.total});
    });
  }

 private:
  int32_t on_input(double index) const { return static_cast<int32_t>(std::clamp(index, 0.0, last_)); }
  // In the input. Nothing outside a crop.
  std::optional<double> centre_of(int64_t index) const;

  template <class Visit>
  void for_each_weight(double centre, Visit visit) const {
    if (filter_ == ResizePlan::Filter::kNearest) return visit(on_input(centre), 1.0);
    // Truncating may take in one index too many, which has no weight, but it leaves none out.
    const auto first = static_cast<int64_t>(centre - reach_);
    for_each_index(static_cast<int64_t>(centre + reach_) + 1 - first, [&](int64_t at) {
      const auto index = static_cast<double>(first + at);
      const double distance = std::abs(index - centre) / stretch_;
      const double weight = filter_ == ResizePlan::Filter::kLinear ? std::max(1 - distance, 0.0)
                                                                   : cubic_weight(cubic_a_, distance);
      // A weight of 0 would still spread an infinity as NaN.
      if (weight != 0 && !(excludes_outside_ && (index < 0 || index > last_))) visit(on_input(index), weight);
    });
  }

  ResizedAxis axis_;
  ResizePlan::Filter filter_;
  ResizePlan::Coordinates coordinates_;
  ResizePlan::Rounding rounding_;
  bool excludes_outside_;
  double cubic_a_, last_, stretch_, reach_;
  int64_t usual_taps_;
};

// Lists the taps of the indices [first, stop), in memory that it does not own.
class TapTable {
 public:
  static int64_t bytes_per_index(const AxisFilter& filter) {
    return filter.most_taps() * int64_t{sizeof(Tap)} + 3 * int64_t{sizeof(int32_t)};
  }

  TapTable() = default;
  TapTable(const AxisFilter& filter, int64_t first, int64_t stop, std::byte* memory);

  std::span<const Tap> operator[](int64_t index) const {
    return {taps_ + starts_[index - first_], taps_ + starts_[index - first_ + 1]};
  }
  bool may_lack_taps() const { return lacks_taps_; }
  // For mode nearest: the one source, or -1, of this index and those after it.
  const int32_t* picks_from(int64_t index) const { return picks_ + (index - first_); }

 private:
  int64_t first_ = 0;
  bool lacks_taps_ = false;  // For some index.
  Tap* taps_ = nullptr;
  int32_t* starts_ = nullptr;
  int32_t* picks_ = nullptr;
};

// Each cached schedule keeps its tables. This holds the taps of 2,184 pixels in mode linear.
constexpr int64_t kMostTapTableBytes = int64_t{128} << 10;

struct ResampledAxis {
  explicit ResampledAxis(const AxisFilter& of) : filter(of) {
    const int64_t each = TapTable::bytes_per_index(filter);
    if (filter.size() > kMostTapTableBytes / each) return;
    memory = std::make_shared<std::vector<std::byte>>(filter.size() * each);
    table = TapTable(filter, 0, filter.size(), memory->data());
  }

  AxisFilter filter;
  std::shared_ptr<std::vector<std::byte>> memory;
  TapTable table;  // Only with `memory`.
};

template <class Visit>
void for_each_tap(std::span<const Tap> taps, Visit visit) {
  for (const Tap& tap : taps) visit(tap);
}

}  // namespace cuelight::cpu
