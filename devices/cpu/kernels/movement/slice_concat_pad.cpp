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

 private:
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
  return over_range(
      binding.output(0).byte_size(), kBytesPerSlice,
      [rows = std::move(rows)](const Slice& slice, int64_t begin, int64_t end) {
        rows.for_each_run(begin, end, [&](int64_t to, size_t input, int64_t from, int64_t length) {
          std::memcpy(slice.out<std::byte>(0) + to, slice.in<std::byte>(input) + from, length);
        });
      });
}

Result<Kernel> make_split(const Binding& binding) {
  CUELIGHT_ASSIGN(const int64_t axis, axis_attribute(binding, 0));
  JoinedRows rows(binding.input(0), axis, binding.layout());
  for (size_t output = 0; output < binding.output_count(); ++output) rows.add(output, binding.output(output));
  return over_range(
      binding.input(0).byte_size(), kBytesPerSlice,
      [rows = std::move(rows)](const Slice& slice, int64_t begin, int64_t end) {
        rows.for_each_run(begin, end, [&](int64_t from, size_t output, int64_t to, int64_t length) {
          std::memcpy(slice.out<std::byte>(output) + to, slice.in<std::byte>(0) + from, length);
        });
      });
}

// The input's index for the output's `index` along one axis, or -1 for the constant.
int64_t pad_source(const PaddedAxis& axis, PadMode mode, int64_t index) {
  const int64_t at = index - axis.before;
  if (at >= 0 && at < axis.kept) return axis.cropped + at;
  if (mode == PadMode::kConstant) return -1;
  if (mode == PadMode::kEdge || axis.kept == 1) return axis.cropped + (at < 0 ? 0 : axis.kept - 1);
  const int64_t period = mode == PadMode::kWrap ? axis.kept : 2 * (axis.kept - 1);
  const int64_t phase = (at % period + period) % period;
  return axis.cropped + (phase < axis.kept ? phase : period - phase);
}

struct PadRows {
  PadPlan plan;
  Shape strides;  // The input's, in bytes.
  RowFunction copy;
  bool value_is_input;
  ElementBytes attribute_value;

  // Null for a row that is all padding.
  const std::byte* source_row(const Slice& slice, int64_t row) const {
    int64_t offset = 0;
    for (size_t axis = plan.axes.size() - 1; axis-- > 0; row /= plan.axes[axis].size) {
      const int64_t index = pad_source(plan.axes[axis], plan.mode, row % plan.axes[axis].size);
      if (index < 0) return nullptr;
      offset += index * strides[axis];
    }
    return slice.in<std::byte>(0) + offset;
  }

  void operator()(const Slice& slice, int64_t begin, int64_t end) const {
    const std::byte* value = value_is_input ? slice.in<std::byte>(2) : attribute_value.bytes.data();
    const PaddedAxis& last = plan.axes.back();
    const int64_t width = strides.back();
    for_each_row_part(begin, end, last.size, [&](int64_t row, int64_t column, int64_t stop) {
      const std::byte* in = last.kept > 0 ? source_row(slice, row) : nullptr;
      std::byte* out = slice.out<std::byte>(0) + row * last.size * width;
      if (!in) return fill_row(copy, out + column * width, value, stop - column);
      while (column < stop) {
        const bool is_before = column < last.before;
        const bool is_kept = !is_before && column < last.before + last.kept;
        const int64_t source = pad_source(last, plan.mode, column);
        int64_t count = 1;
        if (is_kept) count = std::min(stop, last.before + last.kept) - column;
        if (source < 0) count = (is_before ? std::min(stop, last.before) : stop) - column;
        copy({count,
              out + column * width,
              {source < 0 ? value : in + source * width},
              {source < 0 ? 0 : width}});
        column += count;
      }
    });
  }
};

Result<Kernel> make_pad(const Binding& binding) {
  const TensorType& input = binding.input(0);
  if (input.shape.empty()) return pass_kernel(binding, broadcast_pass(binding, copy_row(input.dtype), {0}));
  CUELIGHT_ASSIGN(PadPlan plan, pad_plan(binding));
  return over_range(binding.output(0).size(), kElementsPerSlice,
                    PadRows{std::move(plan), byte_strides(input), copy_row(input.dtype), binding.has_input(2),
                            element_of(input.dtype, binding.attributes().real("value", 0))});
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
