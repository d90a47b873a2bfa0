#include <bit>
#include <cstring>

#include "cuelight/devices/cpu/kernels/common/numbers.h"
#include "cuelight/devices/cpu/kernels/families.h"
#include "cuelight/devices/cpu/kernels/image/resize_taps.h"
#include "cuelight/devices/cpu/kernels/image/separable_resize.h"
#include "cuelight/devices/cpu/kernels/movement/strided.h"

namespace cuelight::cpu {
namespace {

// Of a longer last axis, each slice lists some columns itself, and takes enough rows to repay that.
constexpr int64_t kResizedTileColumns = 512;
constexpr int64_t kResizedTileRows = 1024;

// The columns [first, stop) of one output row.
struct OutputRow {
  // Along an outer axis. They are computed where none are listed.
  struct Taps {
    const Tap* listed;
    size_t count;
    AxisFilter::Taps computed;

    template <class Visit>
    void for_each(Visit visit) const {
      listed ? for_each_tap(std::span(listed, count), visit) : for_each_computed(visit);
    }
    template <class Visit>
    [[gnu::noinline]] void for_each_computed(Visit visit) const {
      for_each_tap(computed, visit);
    }
  };

  std::byte* out;  // Column 0.
  int64_t first;
  int64_t stop;
  std::array<Taps, kMaxRank> taps;
};

// `Columns` has the taps of the last axis: a TapTable, or an AxisFilter if those of one column are too many.
template <class Columns>
struct Resampler {
  std::vector<ResampledAxis> axes;
  Shape strides;  // The input's, in bytes.
  DType dtype;
  ElementBytes extrapolation;
  RowFunction copy;
  double (*read)(const std::byte* element);
  void (Resampler::*write_row)(const std::byte*, const OutputRow&, const Columns&) const;
  bool has_long_slices = false;

  template <class T>
  void pick_row(const std::byte* in, const OutputRow& row, const Columns& columns) const {
    for (size_t axis = 0; axis + 1 < axes.size(); ++axis) {
      const OutputRow::Taps& taps = row.taps[axis];
      in += (taps.listed ? taps.listed->index : taps.computed.pick()) * strides[axis];
    }
    // Copies that the stores cannot change, so that they stay in registers.
    const std::span picks(columns.picks_from(row.first), row.stop - row.first);
    std::byte* out = row.out + row.first * sizeof(T);
    for (size_t column = 0; column < picks.size(); ++column) {
      const int32_t pick = picks[column];
      std::memcpy(out + column * sizeof(T), pick < 0 ? extrapolation.bytes.data() : in + pick * sizeof(T),
                  sizeof(T));
    }
  }

  // Adds each input row that the axes from `axis` on lead to.
  void add_rows(const std::byte* in, const OutputRow& row, const Columns& columns, size_t axis,
                float weight) const {
    // Most axes are only copied, and need no call of their own.
    for (; axis + 1 < axes.size() && row.taps[axis].listed && row.taps[axis].count == 1; ++axis) {
      in += row.taps[axis].listed->index * strides[axis];
      weight *= row.taps[axis].listed->weight;
    }
    if (axis + 1 == axes.size()) return add_row(in, row, columns, weight);
    row.taps[axis].for_each([=, this, &row, &columns](const Tap& tap) {
      add_rows(in + tap.index * strides[axis], row, columns, axis + 1, weight * tap.weight);
    });
  }

  void add_row(const std::byte* in, const OutputRow& row, const Columns& columns, float weight) const {
    if (has_long_slices) stop_point((row.stop - row.first) * axes.back().filter.usual_taps());
    auto* out = reinterpret_cast<float*>(row.out);
    for (int64_t column = row.first; column < row.stop; ++column) {
      float sum = 0;
      for_each_tap(columns[column], [&](const Tap& tap) {
        sum += tap.weight * reinterpret_cast<const float*>(in)[tap.index];
      });
      out[column] += weight * sum;
    }
  }

  void mix_row(const std::byte* in, const OutputRow& row, const Columns& columns) const {
    auto* out = reinterpret_cast<float*>(row.out);
    const auto outside = std::bit_cast<std::array<float, 2>>(extrapolation)[0];
    std::fill(out + row.first, out + row.stop, 0.F);
    for (int64_t column = row.first; columns.may_lack_taps() && column < row.stop; ++column) {
      if (columns[column].empty()) out[column] = outside;
    }
    add_rows(in, row, columns, 0, 1);
  }

  // `last` has the taps of one column.
  template <class Taps>
  double mix_from(const std::byte* in, const OutputRow& row, const Taps& last, size_t axis) const {
    double sum = 0;
    if (axis + 1 < axes.size()) {
      row.taps[axis].for_each([&](const Tap& tap) {
        sum += tap.exact_weight * mix_from(in + tap.index * strides[axis], row, last, axis + 1);
      });
      return sum;
    }
    if (has_long_slices) stop_point(axes.back().filter.usual_taps());
    for_each_tap(last,
                 [&](const Tap& tap) { sum += tap.exact_weight * read(in + tap.index * strides[axis]); });
    return sum;
  }

  // For float64, and for integers, which are rounded to the nearest and saturate.
  void mix_wide_row(const std::byte* in, const OutputRow& row, const Columns& columns) const {
    const ConvertRun narrow = narrower<double>(dtype);
    for (int64_t column = row.first; column < row.stop; ++column) {
      std::byte* out = row.out + column * strides.back();
      const auto taps = columns[column];
      if (taps.empty()) {
        fill_row(copy, out, extrapolation.bytes.data(), 1);
        continue;
      }
      double mix = mix_from(in, row, taps, 0);
      if (!is_floating(dtype)) mix = std::rint(mix);
      narrow(&mix, out, 1);
    }
  }

  [[gnu::always_inline]] void write(const Slice& slice, const Columns& columns, int64_t index, int64_t first,
                                    int64_t stop) const {
    const int64_t width = strides.back();
    OutputRow row;
    row.out = slice.out<std::byte>(0) + index * axes.back().filter.size() * width;
    row.first = first;
    row.stop = stop;
    for (size_t axis = axes.size() - 1; axis-- > 0;) {
      const ResampledAxis& along = axes[axis];
      const int64_t own = index % along.filter.size();
      index /= along.filter.size();
      OutputRow::Taps& taps = row.taps[axis];
      if (along.memory) [[likely]] {
        const std::span<const Tap> listed = along.table[own];
        taps.listed = listed.data();
        taps.count = listed.size();
        if (!listed.empty()) continue;
      } else {
        taps.listed = nullptr;
        taps.computed = along.filter[own];
        if (!taps.computed.empty()) continue;
      }
      return fill_row(copy, row.out + first * width, extrapolation.bytes.data(), stop - first);
    }
    (this->*write_row)(slice.in<std::byte>(0), row, columns);
  }
};

template <class T>
double read_number(const std::byte* element) {
  return static_cast<double>(*reinterpret_cast<const T*>(element));
}

template <class Columns>
Resampler<Columns> make_resampler(const Binding& binding, const ResizePlan& plan) {
  using Made = Resampler<Columns>;
  const DType dtype = binding.input(0).dtype;
  Made resampler{.strides = byte_strides(binding.input(0)),
                 .dtype = dtype,
                 .extrapolation = element_of(dtype, plan.extrapolation),
                 .copy = copy_row(dtype),
                 .read = visit_number(dtype, []<class T>(T) { return &read_number<T>; }),
                 .write_row = dtype == DType::kFloat32 ? &Made::mix_row : &Made::mix_wide_row};
  for (const ResizedAxis& axis : plan.axes) resampler.axes.emplace_back(AxisFilter(plan, axis));
  return resampler;
}

// Each slice takes a tile of the output, and lists its columns in the scratch.
Kernel resize_in_tiles(Resampler<TapTable> resampler, int64_t elements) {
  resampler.has_long_slices = true;
  const int64_t length = resampler.axes.back().filter.size();
  const int64_t each = TapTable::bytes_per_index(resampler.axes.back().filter);
  const int64_t columns = std::min(kResizedTileColumns, kMostTapTableBytes / each);
  const int64_t across = ceil_div(length, columns);
  const int64_t rows = elements / length;
  return {.slices = ceil_div(rows, kResizedTileRows) * across,
          .scratch_bytes = static_cast<size_t>(columns * each),
          .run = [=, resampler = std::move(resampler)](const Slice& slice) {
            const int64_t first = slice.index % across * columns;
            const int64_t stop = std::min(length, first + columns);
            const TapTable table(resampler.axes.back().filter, first, stop, slice.scratch);
            const int64_t top = slice.index / across * kResizedTileRows;
            for (int64_t row = top; row < std::min(rows, top + kResizedTileRows); ++row)
              resampler.write(slice, table, row, first, stop);
          }};
}

// Each slice takes `grain` of the output's elements. columns_of(last axis) has their taps.
template <class Columns, class ColumnsOf>
Kernel resize_in_rows(Resampler<Columns> resampler, int64_t elements, int64_t grain, ColumnsOf columns_of) {
  resampler.has_long_slices = grain == 0;
  return over_range(
      elements, grain, [=, resampler = std::move(resampler)](const Slice& slice, int64_t begin, int64_t end) {
        const ResampledAxis& last = resampler.axes.back();
        for_each_row_part(begin, end, last.filter.size(), [&](int64_t row, int64_t first, int64_t stop) {
          resampler.write(slice, columns_of(last), row, first, stop);
        });
      });
}

Result<Kernel> make_resize(const Binding& binding) {
  CUELIGHT_ASSIGN(const ResizePlan plan, resize_plan(binding));
  if (std::optional<Kernel> by_rows = separable_resize_kernel(binding, plan)) return std::move(*by_rows);
  const int64_t elements = binding.output(0).size();
  int64_t grain = kElementsPerSlice;
  for (const ResizedAxis& axis : plan.axes) grain /= AxisFilter(plan, axis).usual_taps();
  if (TapTable::bytes_per_index(AxisFilter(plan, plan.axes.back())) > kMostTapTableBytes) {
    return resize_in_rows(make_resampler<AxisFilter>(binding, plan), elements, grain,
                          [](const ResampledAxis& last) -> const AxisFilter& { return last.filter; });
  }
  Resampler<TapTable> resampler = make_resampler<TapTable>(binding, plan);
  if (plan.filter == ResizePlan::Filter::kNearest) {
    resampler.write_row =
        visit_width(resampler.dtype, []<class T>(T) { return &Resampler<TapTable>::pick_row<T>; });
  }
  if (!resampler.axes.back().memory) return resize_in_tiles(std::move(resampler), elements);
  return resize_in_rows(std::move(resampler), elements, grain,
                        [](const ResampledAxis& last) -> const TapTable& { return last.table; });
}

}  // namespace

void add_resize_kernels(Kernels& kernels) {
  kernels.insert({{"Resize", make_resize}, {"Upsample", make_resize}});
}

}  // namespace cuelight::cpu
