#include "cuelight/devices/cpu/kernels/microsoft/sparse_attention.h"

#include <limits>

#include "cuelight/runtime/ops/microsoft/sparse_attention.h"

namespace cuelight::cpu {
namespace {

class SparseBiasWriter {
 public:
  using enum SparseBias::Input;

  explicit SparseBiasWriter(const Binding& binding)
      : heads_(binding.output(0).shape[1]),
        queries_(binding.output(0).shape[2]),
        keys_(binding.output(0).shape[3]),
        block_(binding.attributes().integer("block", 1)),
        layouts_(binding.input(kRowStarts).shape[0]),
        blocks_(binding.input(kRowStarts).shape[1] - 1),
        entries_(binding.input(kColumns).shape[1]) {}

  void write_last_key(const Slice& slice, int64_t sample) const {
    const int64_t count = slice.in<int32_t>(kKeyCounts)[sample];
    // Only a prompt may be padded.
    const int64_t least = keys_ == queries_ ? 1 : std::max<int64_t>(queries_, 1);
    if (count < least || count > keys_) {
      return slice.fail(
          fmt::format("key_total_sequence_lengths holds {}, and must be from {} to {}", count, least, keys_));
    }
    slice.out<int32_t>(1)[sample] = static_cast<int32_t>(count - 1);
  }

  void write_row(const Slice& slice, int64_t row) const {
    const int64_t count = slice.in<int32_t>(kKeyCounts)[row / queries_ / heads_];
    const int64_t position = std::clamp(count, queries_, keys_) - queries_ + row % queries_;
    const int64_t layout = row / queries_ % heads_ % layouts_;
    const int32_t* starts = slice.in<int32_t>(kRowStarts) + layout * (blocks_ + 1) + position / block_;
    if (starts[0] < 0 || starts[0] > starts[1] || starts[1] > entries_) {
      return slice.fail(
          fmt::format("block_row_indices has {} and then {}, but must rise from 0 to at most {}", starts[0],
                      starts[1], entries_));
    }
    float* const bias = slice.out<float>(0) + row * keys_;
    std::fill_n(bias, keys_, std::numeric_limits<float>::lowest());
    for (int64_t entry = starts[0]; entry < starts[1]; ++entry) {
      const int64_t column = slice.in<int32_t>(kColumns)[layout * entries_ + entry];
      if (column < 0 || column >= blocks_)
        return slice.fail(
            fmt::format("block_col_indices holds {}, but there are {} blocks", column, blocks_));
      std::fill(bias + std::min(column * block_, keys_), bias + std::min((column + 1) * block_, keys_), 0.F);
      stop_point(block_);
    }
  }

 private:
  int64_t heads_, queries_, keys_, block_, layouts_, blocks_, entries_;
};

Result<Kernel> make_sparse_bias(const Binding& binding) {
  const SparseBiasWriter writer(binding);
  const Shape& shape = binding.output(0).shape;
  return side_by_side(
      over_indices(shape[0], kElementsPerSlice,
                   [=](const Slice& slice, int64_t sample) { writer.write_last_key(slice, sample); }),
      over_indices(shape[0] * shape[1] * shape[2], kElementsPerSlice / (shape[3] + 1),
                   [=](const Slice& slice, int64_t row) { writer.write_row(slice, row); }));
}

}  // namespace

void add_sparse_attention_kernels(Kernels& kernels) { kernels[SparseBias::kName] = make_sparse_bias; }

}  // namespace cuelight::cpu
