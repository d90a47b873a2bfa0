#include "cuelight/runtime/ops/movement/slice_concat_pad.h"
#include <cstring>
#include "cuelight/devices/cpu/kernels/elementwise/convert.h"
#include "cuelight/devices/cpu/kernels/families.h"
#include "cuelight/devices/cpu/kernels/movement/strided.h"
#include "cuelight/runtime/ops/common/operands.h"

namespace cuelight::cpu {
namespace {

Result<Kernel> make_slice(const Binding& binding) {
  CUELIGHT_ASSIGN(const std::vector<SlicedAxis> axes, sliced_axes(binding));
  const Shape strides = byte_strides(binding.input(0));
  RowPass pass{.function = copy_row(binding.input(0).dtype)};
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    pass.start += axes[axis].start * strides[axis];
    pass.loop.nest(axes[axis].count, {axes[axis].step * strides[axis]});
  }
  return pass_kernel(binding, std::move(pass));
}

// Concat and Split see the whole as rows, each of which is one row of every part in turn.
class JoinedRows {
 public:
  JoinedRows(const TensorType& whole, int64_t axis, Layout layout) : axis_(axis) {
    const int64_t rank = whole.rank();
    const Shape stored = storage_shape(whole.shape, layout, rank);
    index_bytes_ = size_between(stored, storage_axis(axis, layout, rank) + 1, rank) *
                   static_cast<int64_t>(size_of(whole.dtype));
  }

  void add(size_t operand, const TensorType& type) {
    if (type.size() == 0) return;
    const int64_t bytes = type.shape[axis_] * index_bytes_;
    parts_.push_back({operand, row_bytes_, bytes});
    row_bytes_ += bytes;
  }

  // Calls copy(offset in the whole, operand, offset in it, length) for the whole's bytes [begin, end).
  template <class Copy>
  void for_each_run(int64_t begin, int64_t end, Copy copy) const {
    int64_t row = begin / row_bytes_;
    const int64_t column = begin % row_bytes_;
    auto part = std::partition_point(parts_.begin(), parts_.end(),
                                     [&](const Part& other) { return other.start + other.bytes <= column; });
    for (int64_t skipped = column - part->start; begin < end; skipped = 0) {
      const int64_t length = std::min(part->bytes - skipped, end - begin);
      copy(begin, part->operand, row * part->bytes + skipped, length);
      begin += length;
      if (++part == parts_.end()) {
        part = parts_.begin();
        ++row;
      }
    }
  }

  // Short rows are copied a part at a time, since a call for each run would cost more than its work.
  bool are_short() const { return row_bytes_ <= kShortRowBytes; }
  Kernel short_rows_kernel(int64_t bytes, bool joins) const {
    const auto copy = [rows = *this, joins](const Slice& slice, int64_t begin, int64_t end) {
      for (const Part& part : rows.parts_) {
        const int64_t in_whole = begin * rows.row_bytes_ + part.start;
        if (joins) {
          copy_grid(slice.out<std::byte>(0) + in_whole, rows.row_bytes_,
                    slice.in<std::byte>(part.operand) + begin * part.bytes, {part.bytes, 1}, end - begin,
                    part.bytes, 1);
        } else {
          copy_grid(slice.out<std::byte>(part.operand) + begin * part.bytes, part.bytes,
                    slice.in<std::byte>(0) + in_whole, {rows.row_bytes_, 1}, end - begin, part.bytes, 1);
        }
      }
    };
    return over_range(bytes / row_bytes_, kBytesPerSlice / row_bytes_, copy);
  }

 private:
  static constexpr int64_t kShortRowBytes = 512;

  struct Part {
    size_t operand;
    int64_t start;  // Within a row of the whole.
    int64_t bytes;
  };

  int64_t axis_;
  int64_t index_bytes_;
  int64_t row_bytes_ = 0;
  std::vector<Part> parts_;
};

Result<Kernel> make_concat(const Binding& binding) {
  CUELIGHT_ASSIGN(const int64_t axis,
                  normalize_axis(binding.attributes().integer("axis", 0), binding.output(0).rank()));
  JoinedRows rows(binding.output(0), axis, binding.layout());
  for (size_t input = 0; input < binding.input_count(); ++input) rows.add(input, binding.input(input));
  if (rows.are_short())
    return rows.short_rows_kernel(static_cast<int64_t>(binding.output(0).byte_size()), true);
  return over_range(binding.output(0).byte_size(), kBytesPerSlice,
                    [rows = std::move(rows)](const Slice& slice, int64_t begin, int64_t end) {
                      rows.for_each_run(
                          begin, end, [&](int64_t to, size_t input, int64_t from, int64_t length) {
                            std::byte* const target = slice.out<std::byte>(0) + to;
                            const std::byte* const source = slice.in<std::byte>(input) + from;
                            if (target != source)
                              std::memcpy(target, source, length);  // See updates_first_input().
                          });
                    });
}

Result<Kernel> make_split(const Binding& binding) {
  CUELIGHT_ASSIGN(const int64_t axis, axis_attribute(binding, 0));
  JoinedRows rows(binding.input(0), axis, binding.layout());
  for (size_t output = 0; output < binding.output_count(); ++output) rows.add(output, binding.output(output));
  if (rows.are_short())
    return rows.short_rows_kernel(static_cast<int64_t>(binding.input(0).byte_size()), false);
  return over_range(
      binding.input(0).byte_size(), kBytesPerSlice,
      [rows = std::move(rows)](const Slice& slice, int64_t begin, int64_t end) {
        rows.for_each_run(begin, end, [&](int64_t from, size_t output, int64_t to, int64_t length) {
          std::memcpy(slice.out<std::byte>(output) + to, slice.in<std::byte>(0) + from, length);
        });
      });
}

// Neighbouring indices of the output along one axis, whose sources are evenly spaced.
struct PadRun {
  int64_t source;  // The input's index for the first, or -1 for the constant.
  int64_t step;
  int64_t count;
};

[[gnu::always_inline]] inline PadRun pad_run(const PaddedAxis& axis, PadMode mode, int64_t index) {
  const int64_t at = index - axis.before;
  if (at >= 0 && at < axis.kept) return {axis.cropped + at, 1, axis.kept - at};
  const int64_t room = at < 0 ? -at : axis.size - index;
  if (mode == PadMode::kConstant) return {-1, 0, room};
  if (mode == PadMode::kEdge || axis.kept == 1) return {axis.cropped + (at < 0 ? 0 : axis.kept - 1), 0, room};
  const int64_t period = mode == PadMode::kWrap ? axis.kept : 2 * (axis.kept - 1);
  int64_t phase = at < -period || at >= period ? at % period : at;
  if (phase < 0) phase += period;
  if (phase < axis.kept) return {axis.cropped + phase, 1, std::min(room, axis.kept - phase)};
  return {axis.cropped + period - phase, -1, std::min(room, period - phase)};
}

struct PadRows {
  PadPlan plan;
  Shape strides;  // The input's, in bytes.
  RowFunction copy;
  bool value_is_input;
  ElementBytes attribute_value;
  int64_t block;  // The elements of the unpadded axes at the end, which the plan no longer has.

  // Neighbouring rows of the output, whose sources are evenly spaced.
  struct SourceRows {
    const std::byte* first;  // Null for rows that are all padding.
    int64_t step;
    int64_t count;
  };

  SourceRows source_rows(const Slice& slice, int64_t row) const {
    SourceRows rows{nullptr, 0, 1};
    int64_t offset = 0;
    for (size_t axis = plan.axes.size() - 1; axis-- > 0; row /= plan.axes[axis].size) {
      const PadRun run = pad_run(plan.axes[axis], plan.mode, row % plan.axes[axis].size);
      if (axis + 2 == plan.axes.size()) rows = {nullptr, run.step * strides[axis], run.count};
      if (run.source < 0) return rows;
      offset += run.source * strides[axis];
    }
    if (plan.axes.back().kept > 0) rows.first = slice.in<std::byte>(0) + offset;
    return rows;
  }

  void operator()(const Slice& slice, int64_t begin, int64_t end) const {
    const std::byte* value = value_is_input ? slice.in<std::byte>(2) : attribute_value.bytes.data();
    const int64_t width = strides.back();
    const int64_t columns = plan.axes.back().size * block;
    while (begin < end) {
      const int64_t first = begin % columns;
      const int64_t stop = std::min(columns, first + end - begin);
      const SourceRows in = source_rows(slice, begin / columns);
      const int64_t rows = stop - first < columns ? 1 : std::min(in.count, (end - begin) / columns);
      std::byte* out = slice.out<std::byte>(0) + (begin - first) * width;
      begin += rows * (stop - first);
      if (!in.first) fill_row(copy, out + first * width, value, rows * (stop - first));
      for (int64_t column = first; in.first && column < stop;) {
        const int64_t index = column / block;
        PadRun run = pad_run(plan.axes.back(), plan.mode, index);
        if (block > 1 && run.source >= 0 && run.step != 1) run = {run.source, 1, 1};
        const int64_t count = std::min(stop, (index + run.count) * block) - column;
        const bool is_constant = run.source < 0;
        copy_grid(out + column * width, columns * width,
                  is_constant ? value : in.first + ((run.source - index) * block + column) * width,
                  {is_constant ? 0 : in.step, run.step * width}, rows, count, width);
        column += count;
      }
    }
  }
};

Result<Kernel> make_pad(const Binding& binding) {
  const TensorType& input = binding.input(0);
  if (input.shape.empty()) return pass_kernel(binding, broadcast_pass(binding, copy_row(input.dtype), {0}));
  CUELIGHT_ASSIGN(PadPlan plan, pad_plan(binding));
  int64_t block = 1;
  for (; plan.axes.size() > 1; plan.axes.pop_back()) {
    const int64_t size = input.shape[plan.axes.size() - 1];
    if (plan.axes.back().size != size || plan.axes.back().kept != size) break;
    block *= size;
  }
  return over_range(binding.output(0).size(), kElementsPerSlice,
                    PadRows{std::move(plan), byte_strides(input), copy_row(input.dtype), binding.has_input(2),
                            element_of(input.dtype, binding.attributes().real("value", 0)), block});
}

}  // namespace

void add_slice_concat_pad_kernels(Kernels& kernels) {
  kernels["Slice"] = make_slice;
  kernels["Concat"] = make_concat;
  kernels["Split"] = make_split;
  kernels["Pad"] = make_pad;
  kernels["CenterCropPad"] = make_pad;
}

}  // namespace cuelight::cpu
