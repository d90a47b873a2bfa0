#include "cuelight/devices/cpu/kernels/movement/strided.h"

#include <cstring>

#include "cuelight/devices/cpu/kernels/common/numbers.h"
#include "cuelight/runtime/ops/common/checks.h"

namespace cuelight::cpu {
namespace {

const std::byte* source_of(const Slice& slice, size_t source) {
  return source == RowPass::kOutput ? slice.out<std::byte>(0) : slice.in<std::byte>(source);
}

void run_pass(const RowPass& pass, int64_t width, const Slice& slice, int64_t begin, int64_t end) {
  const std::array sources = {source_of(slice, pass.sources[0]) + pass.start,
                              source_of(slice, pass.sources[1]), source_of(slice, pass.sources[2])};
  StridedRow row{.steps = pass.loop.row().steps, .parameters = pass.parameters};
  for (RowCursor cursor(pass.loop, begin, end); !cursor.done(); cursor.advance()) {
    row.count = cursor.count();
    row.out = slice.out<std::byte>(0) + cursor.position() * width;
    for (size_t input = 0; input < sources.size(); ++input)
      row.in[input] = sources[input] + cursor.offset(input);
    if (const char* fault = pass.function(row)) [[unlikely]] {
      return slice.fail(fault);
    }
  }
}

// For a step that is one row of one slice, where setting up a loop would take longer than the work.
Kernel single_row_kernel(const RowPass& pass) {
  return {.run = [function = pass.function, row = pass.loop.row(), sources = pass.sources, start = pass.start,
                  parameters = pass.parameters](const Slice& slice) {
    const char* fault = function({row.size,
                                  slice.out<std::byte>(0),
                                  {slice.in<std::byte>(sources[0]) + start, slice.in<std::byte>(sources[1]),
                                   slice.in<std::byte>(sources[2])},
                                  row.steps,
                                  parameters});
    if (fault) [[unlikely]] {
      slice.fail(fault);
    }
  }};
}

template <class T>
const char* copy_elements(const StridedRow& shared) {
  const StridedRow row = shared;  // Stores cannot change a copy, so it stays in registers.
  if (row.steps[0] == sizeof(T)) {
    std::memcpy(row.out, row.in[0], row.count * sizeof(T));
  } else if (row.steps[0] == 0) {
    T value;
    std::memcpy(&value, row.in[0], sizeof(T));
    for (int64_t index = 0; index < row.count; ++index)
      std::memcpy(row.out + index * sizeof(T), &value, sizeof(T));
  } else {
    for (int64_t index = 0; index < row.count; ++index) {
      std::memcpy(row.out + index * sizeof(T), row.in[0] + index * row.steps[0], sizeof(T));
    }
  }
  return nullptr;
}

}  // namespace

void StridedLoop::nest(int64_t size, const ByteSteps& steps) {
  if (size == 1) return;
  const bool merges = std::equal(steps.begin(), steps.end(), row_.steps.begin(),
                                 [&](int64_t inner, int64_t outer) { return inner * size == outer; });
  if (!merges && row_.size > 1) outer_.push_back(row_);
  row_ = {merges ? row_.size * size : size, steps};
}

RowCursor::RowCursor(const StridedLoop& loop, int64_t begin, int64_t end)
    : loop_(loop),
      position_(begin),
      end_(end),
      column_(begin % loop.row().size),
      count_(std::min(loop.row().size - column_, end - begin)) {
  int64_t rows = begin / loop.row().size;
  for (size_t index = loop.outer().size(); index-- > 0;) {
    const StridedLoop::Axis& axis = loop.outer()[index];
    indices_[index] = rows % axis.size;
    rows /= axis.size;
    for (size_t input = 0; input < offsets_.size(); ++input)
      offsets_[input] += indices_[index] * axis.steps[input];
  }
}

void RowCursor::advance() {
  position_ += count_;
  column_ = 0;
  count_ = std::min(loop_.row().size, end_ - position_);
  for (size_t index = loop_.outer().size(); index-- > 0;) {
    const StridedLoop::Axis& axis = loop_.outer()[index];
    const bool wraps = indices_[index] + 1 == axis.size;
    const int64_t move = wraps ? -indices_[index] : 1;
    indices_[index] += move;
    for (size_t input = 0; input < offsets_.size(); ++input) offsets_[input] += move * axis.steps[input];
    if (!wraps) break;
  }
}

RowPass broadcast_pass(const Binding& binding, RowFunction function, std::initializer_list<size_t> sources) {
  const TensorType& output = binding.output(0);
  RowPass pass{.function = function};
  std::copy(sources.begin(), sources.end(), pass.sources.begin());

  // Most steps broadcast nothing but scalars, and are one row in any layout.
  std::array<const TensorType*, 3> types{};
  ByteSteps widths{};
  bool is_one_row = true;
  for (size_t index = 0; index < sources.size(); ++index) {
    types[index] = pass.sources[index] == RowPass::kOutput ? &output : &binding.input(pass.sources[index]);
    const int64_t size = types[index]->size();
    widths[index] = size == 1 ? 0 : static_cast<int64_t>(size_of(types[index]->dtype));
    is_one_row = is_one_row && (size == 1 || size == output.size());
  }
  if (is_one_row) {
    pass.loop.nest(output.size(), widths);
    return pass;
  }

  const Shape shape = storage_shape(output.shape, binding.layout(), output.rank());
  std::array<Shape, 3> strides;
  for (size_t index = 0; index < sources.size(); ++index) {
    strides[index] =
        broadcast_strides(storage_shape(types[index]->shape, binding.layout(), output.rank()), shape);
  }
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    ByteSteps steps{};
    for (size_t index = 0; index < sources.size(); ++index)
      steps[index] = strides[index][axis] * widths[index];
    pass.loop.nest(shape[axis], steps);
  }
  return pass;
}

Kernel pass_kernel(const Binding& binding, RowPass pass) {
  if (pass.loop.outer().empty() && pass.loop.row().size <= kElementsPerSlice) return single_row_kernel(pass);
  return passes_kernel(binding, {std::move(pass)});
}

Kernel passes_kernel(const Binding& binding, std::vector<RowPass> passes) {
  const auto width = static_cast<int64_t>(size_of(binding.output(0).dtype));
  return over_range(binding.output(0).size(), kElementsPerSlice,
                    [passes = std::move(passes), width](const Slice& slice, int64_t begin, int64_t end) {
                      for (const RowPass& pass : passes) {
                        if (&pass != passes.data()) stop_point(end - begin);
                        run_pass(pass, width, slice, begin, end);
                      }
                    });
}

RowFunction copy_row(DType dtype) {
  return visit_width(dtype, []<class T>(T) -> RowFunction { return copy_elements<T>; });
}

Kernel fill_kernel(const TensorType& output, ElementBytes value) {
  return over_range(output.size(), kElementsPerSlice,
                    [value, copy = copy_row(output.dtype), width = size_of(output.dtype)](
                        const Slice& slice, int64_t begin, int64_t end) {
                      fill_row(copy, slice.out<std::byte>(0) + begin * width, value.bytes.data(),
                               end - begin);
                    });
}

Shape byte_strides(const TensorType& type) {
  Shape strides = strides_of(type.shape);
  for (int64_t& stride : strides) stride *= static_cast<int64_t>(size_of(type.dtype));
  return strides;
}

}  // namespace cuelight::cpu
