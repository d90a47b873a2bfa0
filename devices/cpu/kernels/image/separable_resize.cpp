#include "cuelight/devices/cpu/kernels/image/separable_resize.h"

#include <cstring>

#include "cuelight/devices/cpu/kernels/elementwise/common_casts.h"
#include "cuelight/devices/cpu/kernels/image/resize_lines.h"
#include "cuelight/devices/cpu/kernels/movement/strided.h"

namespace cuelight::cpu {
namespace {

constexpr int64_t kLongestResizedRow = int64_t{1} << 18;  // In elements. The scratch holds three.
constexpr int64_t kMostUnreadPixels = 16;                 // Of a mixed line, for each that a tap reads.

constexpr int64_t kMostListedBytes = int64_t{2} << 20;  // Of a table that each slice lists for itself.
constexpr int64_t kRowsPerListing = 256;

struct ResizedRows {
  using Place = std::array<int64_t, kMaxRank>;
  using Tables = std::array<TapTable, kMaxRank>;

  std::vector<ResampledAxis> axes;  // The last is along a row.
  Shape strides;                    // The input's, in bytes.
  int64_t channels;
  int64_t in_pixels;
  DType dtype;
  ElementBytes extrapolation;

  size_t outer() const { return axes.size() - 1; }
  int64_t pixels() const { return axes.back().filter.size(); }

  // The tables that are too large to keep come first in the scratch.
  static int64_t listed_bytes(const ResampledAxis& axis) {
    return axis.memory ? 0
                       : round_up(axis.filter.size() * TapTable::bytes_per_index(axis.filter), int64_t{64});
  }
  int64_t listed_bytes() const {
    int64_t bytes = 0;
    for (const ResampledAxis& axis : axes) bytes += listed_bytes(axis);
    return bytes;
  }
  Tables tables(std::byte* scratch) const {
    Tables tables;
    for (size_t index = 0; index < axes.size(); scratch += listed_bytes(axes[index++])) {
      const ResampledAxis& axis = axes[index];
      tables[index] = axis.memory ? axis.table : TapTable(axis.filter, 0, axis.filter.size(), scratch);
    }
    return tables;
  }
  int64_t rows_per_slice(int64_t usual) const {
    return listed_bytes() > 0 ? std::max(usual, kRowsPerListing) : usual;
  }

  // Calls visit(place on the outer axes, output) for each of the output's rows [begin, end).
  template <class Visit>
  void for_each(const Slice& slice, int64_t begin, int64_t end, Visit visit) const {
    Place place{};
    int64_t rest = begin;
    for (size_t axis = outer(); axis-- > 0; rest /= axes[axis].filter.size())
      place[axis] = rest % axes[axis].filter.size();
    const int64_t bytes = pixels() * strides[outer()];
    const bool has_long_rows = std::max(pixels(), in_pixels) * channels > kWorkPerStopCheck / 16;
    for (int64_t row = begin; row < end; ++row) {
      if (has_long_rows) stop_point();
      visit(place, slice.out<std::byte>(0) + row * bytes);
      for (size_t axis = outer(); axis-- > 0 && ++place[axis] == axes[axis].filter.size();) place[axis] = 0;
    }
  }
};

using PickPixels = void (*)(const std::byte* from, const int32_t* picks, std::byte* to, int64_t count,
                            int64_t bytes);

// A `kBytes` of 0 stands for any.
template <int64_t kBytes>
void pick_pixels(const std::byte* from, const int32_t* picks, std::byte* to, int64_t count, int64_t any) {
  const int64_t bytes = kBytes > 0 ? kBytes : any;
  for (int64_t pixel = 0; pixel < count; ++pixel)
    std::memcpy(to + pixel * bytes, from + picks[pixel] * bytes, bytes);
}

template <class T>
void double_pixels(const std::byte* __restrict from, const int32_t*, std::byte* __restrict to, int64_t count,
                   int64_t) {
  for (int64_t pixel = 0; pixel < count / 2; ++pixel) {
    T value;
    std::memcpy(&value, from + pixel * sizeof(T), sizeof(T));
    std::memcpy(to + 2 * pixel * sizeof(T), &value, sizeof(T));
    std::memcpy(to + (2 * pixel + 1) * sizeof(T), &value, sizeof(T));
  }
}

PickPixels picker_for(std::span<const int32_t> picks, int64_t bytes) {
  bool doubles = picks.size() % 2 == 0;
  for (size_t pixel = 0; pixel < picks.size() && doubles; ++pixel)
    doubles = std::cmp_equal(picks[pixel], pixel / 2);
  if (bytes == 1) return doubles ? double_pixels<uint8_t> : pick_pixels<1>;
  if (bytes == 2) return doubles ? double_pixels<uint16_t> : pick_pixels<2>;
  if (bytes == 4) return doubles ? double_pixels<uint32_t> : pick_pixels<4>;
  if (bytes == 3) return pick_pixels<3>;
  if (bytes == 8) return pick_pixels<8>;
  return bytes == 12 ? pick_pixels<12> : pick_pixels<0>;
}

Kernel picking_kernel(ResizedRows rows, int64_t count) {
  const int64_t bytes = rows.strides[rows.outer()];
  const int64_t pixels = rows.pixels();
  const int64_t grain = rows.rows_per_slice(kElementsPerSlice / (pixels * rows.channels));
  const int64_t scratch = rows.listed_bytes();
  return over_range(count, grain,
                    [=, rows = std::move(rows)](const Slice& slice, int64_t begin, int64_t end) {
                      const ResizedRows::Tables tables = rows.tables(slice.scratch);
                      const int32_t* picks = tables[rows.outer()].picks_from(0);
                      const PickPixels pick = picker_for({picks, static_cast<size_t>(pixels)}, bytes);
                      const std::byte* previous = nullptr;
                      const std::byte* plane = nullptr;
                      const size_t down = std::max<size_t>(rows.outer(), 1) - 1;
                      const int32_t* sources = tables[down].picks_from(0);
                      const int64_t stride = rows.outer() > 0 ? rows.strides[down] : 0;
                      rows.for_each(slice, begin, end, [&](const ResizedRows::Place& place, std::byte* to) {
                        if (!plane || place[down] == 0) {
                          plane = slice.in<std::byte>(0);
                          for (size_t axis = 0; axis < down; ++axis)
                            plane += *tables[axis].picks_from(place[axis]) * rows.strides[axis];
                        }
                        const std::byte* from = plane + sources[place[down]] * stride;
                        // Copying the row before is faster than picking again.
                        if (std::exchange(previous, from) == from) {
                          std::memcpy(to, to - pixels * bytes, pixels * bytes);
                        } else {
                          pick(from, picks, to, pixels, bytes);
                        }
                      });
                    })
      .with_scratch(scratch);
}

// Mixes the input's rows into one line, which vectorises, and then the pixels of that line.
template <class Sum>
class RowMixer {
 public:
  explicit RowMixer(ResizedRows rows)
      : rows_(std::move(rows)),
        in_count_(rows_.in_pixels * rows_.channels),
        out_count_(rows_.pixels() * rows_.channels),
        widen_(common_cast(rows_.dtype, DType::kFloat64)),
        narrow_(common_cast(DType::kFloat64, rows_.dtype)) {
    if (!narrow_) narrow_ = narrower<double>(rows_.dtype);
  }

  Kernel kernel(int64_t count) const {
    int64_t grain = 4 * kElementsPerSlice / (in_count_ + out_count_);
    for (const ResampledAxis& axis : std::span(rows_.axes).first(rows_.outer()))
      grain /= axis.filter.usual_taps();
    return over_range(count, rows_.rows_per_slice(grain), *this)
        .with_scratch(rows_.listed_bytes() + (2 * in_count_ + out_count_) * sizeof(Sum));
  }

  void operator()(const Slice& slice, int64_t begin, int64_t end) const {
    Line line{rows_.tables(slice.scratch), reinterpret_cast<Sum*>(slice.scratch + rows_.listed_bytes())};
    rows_.for_each(slice, begin, end, [&](const ResizedRows::Place& place, std::byte* to) {
      line.rows = 0;
      add_rows(slice.in<std::byte>(0), place, 0, 1, line);
      const TapTable& across = line.tables[rows_.outer()];
      if (line.rows > 0) write_row(line.sums, across, to);
      // What lies outside a crop has no taps.
      for (int64_t pixel = 0; pixel < rows_.pixels() && (line.rows == 0 || across.may_lack_taps()); ++pixel) {
        if (line.rows == 0 || across[pixel].empty())
          fill_row(copy_row(rows_.dtype), to + pixel * rows_.strides[rows_.outer()],
                   rows_.extrapolation.bytes.data(), rows_.channels);
      }
    });
  }

 private:
  struct Line {
    ResizedRows::Tables tables;
    Sum* sums;
    int64_t rows = 0;  // Added so far.
  };

  void write_row(Sum* line, const TapTable& across, std::byte* to) const {
    Sum* mixed = is_floating(rows_.dtype) ? reinterpret_cast<Sum*>(to) : line + 2 * in_count_;
    functions_.mix_pixels(line, across, mixed, rows_.pixels(), rows_.channels);
    if (is_floating(rows_.dtype)) return;
    // The cast to uint8 wraps. The others saturate.
    const bool wraps = rows_.dtype == DType::kUint8;
    functions_.round(mixed, out_count_, wraps ? 0 : -INFINITY, wraps ? UINT8_MAX : INFINITY);
    narrow_(mixed, to, out_count_);
  }

  // Adds each input row that the axes from `axis` on lead to.
  void add_rows(const std::byte* from, const ResizedRows::Place& place, size_t axis, double weight,
                Line& line) const {
    for (; axis < rows_.outer(); ++axis) {
      const std::span<const Tap> taps = line.tables[axis][place[axis]];
      if (taps.empty()) return;
      for (const Tap& tap : taps.first(taps.size() - 1))
        add_rows(from + tap.index * rows_.strides[axis], place, axis + 1, weight * tap.exact_weight, line);
      from += taps.back().index * rows_.strides[axis];
      weight *= taps.back().exact_weight;
    }
    const auto* row = reinterpret_cast<const Sum*>(from);
    if constexpr (std::is_same_v<Sum, double>) {
      if (rows_.dtype != DType::kFloat64) {
        double* widened = line.sums + in_count_;
        widen_ ? widen_(from, widened, in_count_) : read_doubles(rows_.dtype, from, widened, in_count_);
        row = widened;
      }
    }
    functions_.add_row(row, static_cast<Sum>(weight), line.sums, in_count_, line.rows == 0);
    if (++line.rows % 16 == 0) stop_point(in_count_);
  }

  ResizedRows rows_;
  int64_t in_count_, out_count_;  // The elements of a row.
  ConvertRun widen_, narrow_;
  LineFunctions<Sum> functions_ = line_functions<Sum>();
};

}  // namespace

std::optional<Kernel> separable_resize_kernel(const Binding& binding, const ResizePlan& plan) {
  const bool picks = plan.filter == ResizePlan::Filter::kNearest;
  const bool crops = plan.coordinates == ResizePlan::Coordinates::kTfCropAndResize;
  if (picks && crops) return std::nullopt;
  const auto is_copied = [&](const ResizedAxis& axis) {
    return axis.in == axis.out &&
           (crops ? axis.crop_start == 0 && axis.crop_end == 1 : axis.numerator == axis.denominator);
  };
  size_t last = plan.axes.size() - 1;
  int64_t channels = 1;
  for (; last > 0 && is_copied(plan.axes[last]); --last) channels *= plan.axes[last].in;
  const ResizedAxis& across = plan.axes[last];
  const AxisFilter filter(plan, across);
  if (std::max(across.in, across.out) * channels > kLongestResizedRow ||
      (!picks && across.in > kMostUnreadPixels * across.out * filter.usual_taps()))
    return std::nullopt;

  const DType dtype = binding.input(0).dtype;
  ResizedRows rows{{},    byte_strides(binding.input(0)),       channels, across.in,
                   dtype, element_of(dtype, plan.extrapolation)};
  for (const ResizedAxis& axis : std::span(plan.axes).first(last + 1)) {
    const AxisFilter own(plan, axis);
    if (own.size() > kMostListedBytes / TapTable::bytes_per_index(own)) return std::nullopt;
    rows.axes.emplace_back(own);
  }
  const int64_t count = binding.output(0).size() / (across.out * channels);
  if (picks) return picking_kernel(std::move(rows), count);
  return dtype == DType::kFloat32 ? RowMixer<float>(std::move(rows)).kernel(count)
                                  : RowMixer<double>(std::move(rows)).kernel(count);
}

}  // namespace cuelight::cpu
