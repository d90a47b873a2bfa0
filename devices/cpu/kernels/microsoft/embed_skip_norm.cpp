#include "cuelight/runtime/ops/microsoft/embed_skip_norm.h"

#include "cuelight/devices/cpu/kernels/families.h"
#include "cuelight/devices/cpu/kernels/normalization/normalize_rows.h"

namespace cuelight::cpu {
namespace {

// `bias` may be null.
void add_skip_row(const float* x, const float* skip, const float* bias, float* __restrict sum, int64_t size) {
  if (bias) return for_each_index(size, [=](int64_t i) { sum[i] = x[i] + skip[i] + bias[i]; });
  for_each_index(size, [=](int64_t i) { sum[i] = x[i] + skip[i]; });
}

// Each row is normalised while its sum is still in the cache.
Result<Kernel> make_skip_norm(const Binding& binding) {
  using enum SkipNormOperands::Input;
  using enum SkipNormOperands::Output;
  const SkipNormOperands at = skip_norm_operands(binding.node());
  const auto rows_of = [&](size_t input) {
    const std::span<const int64_t> shape = binding.input(input).shape;
    return element_count(shape.first(shape.size() - 1));
  };
  const int64_t size = binding.input(kX).shape.back();
  const int64_t skip_rows = rows_of(kSkip);
  const float epsilon = binding.attributes().real("epsilon", kBertEpsilon);
  const bool has_beta = binding.has_input(at.beta), has_bias = binding.has_input(at.bias);
  const bool wants_mean = binding.has_output(kMean), wants_deviation = binding.has_output(kInverseDeviation);
  const bool wants_sum = binding.has_output(kSum);
  const auto body = [=](const Slice& slice, int64_t row) {
    float* const y = slice.out<float>(kResult) + row * size;
    float* const sum = wants_sum ? slice.out<float>(kSum) + row * size : y;
    add_skip_row(slice.in<float>(kX) + row * size, slice.in<float>(kSkip) + row % skip_rows * size,
                 has_bias ? slice.in<float>(at.bias) : nullptr, sum, size);
    const RowStatistics statistics =
        layer_norm_row(sum, slice.in<float>(kGamma), has_beta ? slice.in<float>(at.beta) : nullptr, epsilon,
                       y, size, at.centres);
    if (wants_mean) slice.out<float>(kMean)[row] = statistics.mean;
    if (wants_deviation) slice.out<float>(kInverseDeviation)[row] = statistics.inverse_deviation;
  };
  return over_indices(rows_of(kX), kElementsPerSlice / 2 / std::max<int64_t>(size, 1), body);
}

class EmbedNorm {
 public:
  using enum EmbedNormOperands::Input;
  using enum EmbedNormOperands::Output;

  explicit EmbedNorm(const Binding& binding)
      : at_(embed_norm_operands(binding.node())),
        length_(binding.input(kIds).shape[1]),
        size_(binding.input(kWords).shape[1]),
        epsilon_(binding.attributes().real("epsilon", kBertEpsilon)),
        has_segments_(binding.has_input(kSegments)),
        has_segment_ids_(binding.has_input(kSegmentIds)),
        wants_sum_(binding.has_output(kSum)) {
    if (binding.has_input(at_.position_ids)) position_id_count_ = binding.input(at_.position_ids).size();
    for (size_t input = kWords; input <= kBeta; ++input) {
      if (binding.has_input(input))
        tables_[input] = {binding.input(input).dtype, binding.input(input).shape[0]};
    }
  }

  size_t scratch_bytes() const { return 2 * size_ * sizeof(float); }

  void run(const Slice& slice, int64_t begin, int64_t end) const {
    auto* const gamma = reinterpret_cast<float*>(slice.scratch);
    float* const beta = gamma + size_;
    std::fill_n(gamma, 2 * size_, 0.F);
    add_row(slice, kGamma, 0, gamma);
    add_row(slice, kBeta, 0, beta);
    for (int64_t token = begin; token < end; ++token) {
      float* const y = slice.out<float>(kResult) + token * size_;
      float* const sum = wants_sum_ ? slice.out<float>(kSum) + token * size_ : y;
      std::fill_n(sum, size_, 0.F);
      const auto embed = [&](size_t table, std::string_view ids, int64_t id) {
        if (id >= 0 && id < tables_[table].rows) {
          add_row(slice, table, id, sum);
          return true;
        }
        slice.fail(fmt::format("{} holds {}, but its embedding has {} rows", ids, id, tables_[table].rows));
        return false;
      };
      const int64_t position = position_id_count_ > 0
                                   ? slice.in<int32_t>(at_.position_ids)[token % position_id_count_]
                                   : token % length_;
      const int64_t segment = has_segment_ids_ ? slice.in<int32_t>(kSegmentIds)[token] : 0;
      if (!embed(kWords, "input_ids", slice.in<int32_t>(kIds)[token]) ||
          !embed(kPositions, "position_ids", position) ||
          (has_segments_ && !embed(kSegments, "segment_ids", segment))) {
        return;
      }
      layer_norm_row(sum, gamma, beta, epsilon_, y, size_);
    }
  }

 private:
  struct Embedding {
    DType dtype = DType::kFloat32;
    int64_t rows = 0;
  };

  void add_row(const Slice& slice, size_t table, int64_t row, float* sum) const {
    if (tables_[table].dtype == DType::kInt8) return add_quantized_row<int8_t>(slice, table, row, sum);
    if (tables_[table].dtype == DType::kUint8) return add_quantized_row<uint8_t>(slice, table, row, sum);
    const float* values = slice.in<float>(table) + row * size_;
    for_each_index(size_, [=](int64_t i) { sum[i] += values[i]; });
  }

  template <class T>
  void add_quantized_row(const Slice& slice, size_t table, int64_t row, float* sum) const {
    const T* values = slice.in<T>(table) + row * size_;
    const float scale = *slice.in<float>(EmbedNormOperands::scale_of(table));
    const T zero = *slice.in<T>(EmbedNormOperands::zero_of(table));
    for_each_index(size_, [=](int64_t i) { sum[i] += static_cast<float>(values[i] - zero) * scale; });
  }

  EmbedNormOperands at_;
  int64_t length_, size_;
  int64_t position_id_count_ = 0;
  float epsilon_;
  bool has_segments_, has_segment_ids_, wants_sum_;
  std::array<Embedding, kBeta + 1> tables_;  // By input.
};

// Counts the ones in each row of the mask. Without a mask there are none.
Kernel mask_index_kernel(const Binding& binding) {
  if (!binding.has_output(EmbedNorm::kMaskIndex)) return {.slices = 0};
  const Shape& tokens = binding.input(EmbedNorm::kIds).shape;
  const int64_t length = binding.has_input(EmbedNorm::kMask) ? tokens[1] : 0;
  const auto body = [=](const Slice& slice, int64_t sample) {
    int32_t ones = 0;
    for_each_index(length, [&](int64_t i) {
      ones += slice.in<int32_t>(EmbedNorm::kMask)[sample * length + i] == 1 ? 1 : 0;
    });
    slice.out<int32_t>(EmbedNorm::kMaskIndex)[sample] = ones;
  };
  return over_indices(tokens[0], kElementsPerSlice / std::max<int64_t>(length, 1), body);
}

Result<Kernel> make_embed_norm(const Binding& binding) {
  const EmbedNorm layer(binding);
  const int64_t size = std::max<int64_t>(binding.input(EmbedNorm::kWords).shape[1], 1);
  Kernel rows =
      over_range(binding.input(EmbedNorm::kIds).size(), kElementsPerSlice / 2 / size,
                 [=](const Slice& slice, int64_t begin, int64_t end) { layer.run(slice, begin, end); });
  return side_by_side(std::move(rows).with_scratch(layer.scratch_bytes()), mask_index_kernel(binding));
}

}  // namespace

void add_embed_skip_norm_kernels(Kernels& kernels) {
  kernels["com.microsoft.SkipLayerNormalization"] = make_skip_norm;
  kernels["com.microsoft.SkipSimplifiedLayerNormalization"] = make_skip_norm;
  kernels["com.microsoft.EmbedLayerNormalization"] = make_embed_norm;
  kernels["com.microsoft.QEmbedLayerNormalization"] = make_embed_norm;
}

}  // namespace cuelight::cpu
