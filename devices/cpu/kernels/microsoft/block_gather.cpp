#include "cuelight/devices/cpu/kernels/microsoft/block_gather.h"

#include "cuelight/devices/cpu/kernels/elementwise/convert.h"
#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/microsoft/block_quantized.h"
#include "cuelight/runtime/tensor/float_bits.h"

namespace cuelight::cpu {
namespace {

// Real is float, or uint16_t for the bits of a float16.
template <class Real>
class BlockTable {
 public:
  using Input = BlockGatherInput;

  BlockTable(const Binding& binding, BlockGather gather)
      : gather_(std::move(gather)),
        picks_(binding.input(Input::kIndices).size()),
        inner_(size_between(gather_.shape, gather_.gather_axis + 1, std::ssize(gather_.shape))),
        scale_strides_(strides_of(binding.input(Input::kScales).shape)),
        has_zeros_(binding.has_input(Input::kZeros)),
        has_long_indices_(binding.input(Input::kIndices).dtype == DType::kInt64),
        bits_(8 / gather_.values_per_byte) {
    const Shape& scales = binding.input(Input::kScales).shape;
    for (size_t axis = 0; axis < scales.size(); ++axis) {
      if (scales[axis] == 1) scale_strides_[axis] = 0;
    }
    if (has_zeros_) zero_strides_ = strides_of(binding.input(Input::kZeros).shape);
    const DType dtype = binding.input(Input::kData).dtype;
    if (dtype == DType::kUint8) default_zero_ = static_cast<float>(1 << (bits_ - 1));
    const NumberReader read(dtype);
    for (size_t code = 0; code < values_.size(); ++code) {
      const auto byte = static_cast<std::byte>(code);
      values_[code] = static_cast<float>(read(&byte));
    }
  }

  // The output's elements [begin, end).
  void operator()(const Slice& slice, int64_t begin, int64_t end) const {
    const int64_t size = gather_.shape[gather_.gather_axis];
    Real* const out = slice.out<Real>(0);
    while (begin < end) {
      const int64_t pick = begin / inner_ % picks_;
      const int64_t index = has_long_indices_ ? slice.in<int64_t>(Input::kIndices)[pick]
                                              : slice.in<int32_t>(Input::kIndices)[pick];
      const int64_t offset = begin % inner_;
      const int64_t most = std::min(inner_ - offset, end - begin);
      if (index < -size || index >= size) {
        // The operator's definition says so, unlike Gather's.
        std::fill_n(out + begin, most, Real{0});
        begin += most;
      } else {
        const int64_t row = begin / inner_ / picks_ * size + (index < 0 ? index + size : index);
        begin += widen_run(slice, row * inner_ + offset, most, out + begin);
      }
    }
  }

 private:
  float value_at(const uint8_t* bytes, int64_t index) const {
    const int64_t bit = index * bits_;
    return values_[bytes[bit >> 3] >> (bit & 7) & ((1 << bits_) - 1)];
  }

  // Widens the table's values from `first` on, up to the end of their line or `most`. Returns their count.
  int64_t widen_run(const Slice& slice, int64_t first, int64_t most, Real* to) const {
    const int64_t last_axis = std::ssize(gather_.shape) - 1;
    int64_t scale_line = 0;
    int64_t zero_line = 0;
    for (int64_t axis = last_axis, rest = first / gather_.shape.back(); axis-- > 0;
         rest /= gather_.shape[axis]) {
      const int64_t place = rest % gather_.shape[axis] / (axis == gather_.quantize_axis ? gather_.block : 1);
      scale_line += place * scale_strides_[axis];
      if (has_zeros_) zero_line += place * zero_strides_[axis];
    }
    const int64_t start = first % gather_.shape.back();
    const int64_t count = std::min(most, gather_.shape.back() - start);
    const int64_t block = gather_.quantize_axis == last_axis ? gather_.block : 1;
    const auto* const data = slice.in<uint8_t>(Input::kData);
    for (int64_t done = 0, place = start / block; done < count; ++place) {
      const float scale = widened(slice.in<Real>(Input::kScales)[scale_line + place * scale_strides_.back()]);
      const float zero =
          has_zeros_ ? value_at(slice.in<uint8_t>(Input::kZeros) + zero_line, place) : default_zero_;
      for (const int64_t end = std::min(count, (place + 1) * block - start); done < end; ++done)
        to[done] = narrowed((value_at(data, first + done) - zero) * scale);
    }
    return count;
  }

  static float widened(Real value) {
    if constexpr (std::is_same_v<Real, float>) {
      return value;
    } else {
      return from_float16(value);
    }
  }
  static Real narrowed(float value) {
    if constexpr (std::is_same_v<Real, float>) {
      return value;
    } else {
      return round_to_16_bits<kFloat16FractionBits>(value);
    }
  }

  BlockGather gather_;
  int64_t picks_, inner_;
  Shape scale_strides_, zero_strides_;
  bool has_zeros_, has_long_indices_;
  int64_t bits_;  // In memory.
  float default_zero_ = 0;
  std::array<float, 256> values_{};  // Of each code.
};

}  // namespace

Result<Kernel> make_block_gather(const Binding& binding) {
  CUELIGHT_ASSIGN(const BlockGather gather, block_gather_of(binding));
  const TensorType& output = binding.output(0);
  return output.dtype == DType::kFloat32
             ? over_range(output.size(), kElementsPerSlice, BlockTable<float>(binding, gather))
             : over_range(output.size(), kElementsPerSlice, BlockTable<uint16_t>(binding, gather));
}

}  // namespace cuelight::cpu
