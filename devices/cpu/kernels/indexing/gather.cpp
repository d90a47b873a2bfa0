#include <cstring>

#include "cuelight/devices/cpu/kernels/common/axes.h"
#include "cuelight/devices/cpu/kernels/common/numbers.h"
#include "cuelight/devices/cpu/kernels/families.h"
#include "cuelight/devices/cpu/kernels/movement/strided.h"
#include "cuelight/runtime/ops/common/operands.h"

namespace cuelight::cpu {
namespace {

// One 4- or 8-byte element is common, and far shorter than a call.
void copy_block(std::byte* to, const std::byte* from, int64_t bytes) {
  if (bytes == 4) {
    std::memcpy(to, from, 4);
  } else if (bytes == 8) {
    std::memcpy(to, from, 8);
  } else {
    copy_in_chunks(to, from, bytes);
  }
}

// How many blocks of an output that has `blocks` of them make a slice.
int64_t blocks_per_slice(const Binding& binding, int64_t blocks) {
  return kElementsPerSlice / (binding.output(0).size() / blocks);
}

Result<Kernel> make_gather(const Binding& binding) {
  CUELIGHT_ASSIGN(const int64_t axis, axis_attribute(binding, 0));
  const IndexedAxis indexed(binding, axis);
  const int64_t picks = binding.input(1).size();
  const int64_t blocks = size_between(binding.input(0).shape, 0, axis) * picks;
  return over_range(blocks, blocks_per_slice(binding, blocks),
                    [=](const Slice& slice, int64_t begin, int64_t end) {
                      int64_t outer = begin / picks;
                      int64_t pick = begin % picks;
                      for (int64_t block = begin; block < end; ++block) {
                        int64_t offset = outer * indexed.bytes();
                        if (!indexed.follow(slice, pick, offset)) return;
                        copy_block(slice.out<std::byte>(0) + block * indexed.stride(),
                                   slice.in<std::byte>(0) + offset, indexed.stride());
                        if (++pick == picks) {
                          pick = 0;
                          ++outer;
                        }
                      }
                    });
}

// Returns false if it failed the run.
template <class T, class Index>
bool gather_row(const Slice& slice, const IndexedAxis& indexed, const RowCursor& row, int64_t step) {
  // Copies that the stores cannot change, so that they stay in registers.
  const std::byte* x = slice.in<std::byte>(0) + row.offset(0);
  const Index* indices = slice.in<Index>(1) + row.position();
  std::byte* y = slice.out<std::byte>(0) + row.position() * sizeof(T);
  const int64_t stride = indexed.stride();
  const auto size = static_cast<uint64_t>(indexed.size());
  for (int64_t column = 0, count = row.count(); column < count; ++column, x += step) {
    int64_t offset = 0;
    if (static_cast<uint64_t>(indices[column]) < size) [[likely]] {
      offset = indices[column] * stride;
    } else if (!indexed.follow(slice, row.position() + column, offset)) {
      return false;
    }
    std::memcpy(y + column * sizeof(T), x + offset, sizeof(T));
  }
  return true;
}

Result<Kernel> make_gather_elements(const Binding& binding) {
  CUELIGHT_ASSIGN(const int64_t axis, axis_attribute(binding, 0));
  const IndexedAxis indexed(binding, axis);
  const Shape& shape = binding.output(0).shape;
  const Shape strides = byte_strides(binding.input(0));
  StridedLoop loop;
  for (int64_t other = 0; other < std::ssize(shape); ++other) {
    loop.nest(shape[other], {other == axis ? 0 : strides[other]});
  }
  const auto gather = visit_width(binding.input(0).dtype, [&]<class T>(T) {
    return binding.input(1).dtype == DType::kInt64 ? &gather_row<T, int64_t> : &gather_row<T, int32_t>;
  });
  return over_range(element_count(shape), kElementsPerSlice,
                    [=](const Slice& slice, int64_t begin, int64_t end) {
                      for (RowCursor row(loop, begin, end); !row.done(); row.advance()) {
                        if (!gather(slice, indexed, row, loop.row().steps[0])) return;
                      }
                    });
}

Result<Kernel> make_gather_nd(const Binding& binding) {
  const TensorType& indices = binding.input(1);
  const int64_t batch_axes = binding.attributes().integer("batch_dims", 0);
  std::vector<IndexedAxis> axes;
  axes.reserve(indices.shape.back());
  for (int64_t axis = 0; axis < indices.shape.back(); ++axis) axes.emplace_back(binding, batch_axes + axis);
  const int64_t batch_bytes = IndexedAxis(binding, batch_axes).bytes();
  const int64_t block_bytes = axes.empty() ? batch_bytes : axes.back().stride();
  const int64_t blocks = size_between(indices.shape, 0, indices.rank() - 1);
  const int64_t blocks_per_batch = size_between(indices.shape, batch_axes, indices.rank() - 1);
  return over_range(blocks, blocks_per_slice(binding, blocks),
                    [=](const Slice& slice, int64_t begin, int64_t end) {
                      int64_t position = begin * std::ssize(axes);
                      for (int64_t block = begin; block < end; ++block) {
                        int64_t offset = block / blocks_per_batch * batch_bytes;
                        for (const IndexedAxis& axis : axes) {
                          if (!axis.follow(slice, position++, offset)) return;
                        }
                        copy_block(slice.out<std::byte>(0) + block * block_bytes,
                                   slice.in<std::byte>(0) + offset, block_bytes);
                      }
                    });
}

// A row is one member of the batch at one time.
Result<Kernel> make_reverse_sequence(const Binding& binding) {
  const TensorType& type = binding.input(0);
  const bool is_time_major = binding.attributes().integer("time_axis", 0) == 0;
  const int64_t times = type.shape[is_time_major ? 0 : 1];
  const int64_t second_size = type.shape[1];
  const int64_t row_bytes = byte_strides(type)[1];
  const auto run = [=](const Slice& slice, int64_t begin, int64_t end) {
    for_each_row_part(begin, end, row_bytes, [&](int64_t row, int64_t first, int64_t stop) {
      const int64_t time = is_time_major ? row / second_size : row % second_size;
      const int64_t length = slice.in<int64_t>(1)[is_time_major ? row % second_size : row / second_size];
      if (length < 0 || length > times) {
        return slice.fail(fmt::format("a sequence length is {}, but must be from 0 to {}", length, times));
      }
      const int64_t later = time < length ? length - 1 - 2 * time : 0;
      const int64_t source = row + later * (is_time_major ? second_size : 1);
      std::memcpy(slice.out<std::byte>(0) + row * row_bytes + first,
                  slice.in<std::byte>(0) + source * row_bytes + first, stop - first);
    });
  };
  return over_range(static_cast<int64_t>(type.byte_size()), kBytesPerSlice, run);
}

}  // namespace

void add_gather_kernels(Kernels& kernels) {
  kernels["Gather"] = make_gather;
  kernels["GatherElements"] = make_gather_elements;
  kernels["GatherND"] = make_gather_nd;
  kernels["ReverseSequence"] = make_reverse_sequence;
}

}  // namespace cuelight::cpu
