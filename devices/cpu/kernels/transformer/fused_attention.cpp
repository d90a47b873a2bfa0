#include "cuelight/devices/cpu/kernels/transformer/fused_attention.h"

#include "cuelight/devices/cpu/kernels/families.h"
#include "cuelight/runtime/ops/common/checks.h"
#include "cuelight/runtime/ops/microsoft/key_value_cache.h"
#include "cuelight/runtime/ops/transformer/attention.h"

namespace cuelight::cpu {
namespace {

// A head is cut only if it is long, or if there are too few heads to share out.
constexpr int64_t kMostBlockQueries = 256;
constexpr int64_t kFewestBlocks = 8;

struct HeadOperands {
  Strided<const float> queries, keys, values, mask;  // The last may be null.
  Strided<float> y;
};

void attend_with_mask(const AttentionSizes& sizes, const HeadOperands& operands, const ScoreScale& scale,
                      bool zeroes_nan, const AttentionBlocks::Block& block, std::byte* scratch) {
  AttentionHead<float> head(sizes, scratch);
  head.pack(1, operands.keys, operands.values, sizes.all_keys());
  head.attend(
      operands.queries, scale.of_queries, operands.y, block, [&](int64_t) { return sizes.all_keys(); },
      [&](Rows<float> scores, int64_t row, int64_t rows, int64_t keys) {
        const Softmax softmax{.scale = static_cast<float>(scale.of_products),
                              .mask = operands.mask.from(row, 0),
                              .gain = kWeightGain};
        softmax_rows(softmax, {scores.data, scores.stride}, scores, rows, keys);
        // One NaN makes a whole row of them.
        for (int64_t own = 0; zeroes_nan && keys > 0 && own < rows; ++own) {
          if (float* weights = scores.from(own, 0).data; std::isnan(*weights))
            std::fill_n(weights, keys, 0.F);
        }
        return softmax.gain;
      });
}

class FusedAttention {
 public:
  explicit FusedAttention(const Binding& binding) {
    const auto& form = binding.form<AttentionForm>();
    const auto strides = [&](size_t input, const Shape& permutation) {
      const TensorType& type = binding.input(input);
      return type.size() > 0 ? permuted(strides_of(type.shape), permutation) : Shape(type.rank());
    };
    scale_ = ScoreScale::split(form.scale);
    zeroes_nan_ = binding.has_input(4);
    q_strides_ = strides(0, form.query);
    k_strides_ = strides(1, form.key);
    v_strides_ = strides(2, form.value);
    const Shape stored = strides_of(binding.output(0).shape);
    y_strides_.resize(stored.size());
    for (size_t axis = 0; axis < stored.size(); ++axis) y_strides_[form.output[axis]] = stored[axis];

    Shape scores = permuted(binding.input(0).shape, form.query);
    batch_.assign(scores.begin(), scores.end() - 2);
    sizes_ = {.heads = element_count(batch_),
              .queries = scores[batch_.size()],
              .depth = scores.back(),
              .width = binding.input(2).shape[form.value.back()],
              .keys = {0, binding.input(1).shape[form.key.back()]}};
    scores.back() = sizes_.all_keys();
    if (binding.has_input(3) && scores.back() > 0)
      mask_strides_ = broadcast_strides(binding.input(3).shape, scores);
  }

  const AttentionSizes& sizes() const { return sizes_; }

  void run(const Slice& slice, const AttentionBlocks::Block& block) const {
    const auto mask = mask_strides_.empty() ? Strided<const float>{nullptr, 0, 0}
                                            : matrix(slice.in<float>(3), mask_strides_, block.head);
    const HeadOperands operands{matrix(slice.in<float>(0), q_strides_, block.head),
                                matrix(slice.in<float>(1), k_strides_, block.head),
                                matrix(slice.in<float>(2), v_strides_, block.head), mask,
                                matrix(slice.out<float>(0), y_strides_, block.head)};
    attend_with_mask(sizes_, operands, scale_, zeroes_nan_, block, slice.scratch);
  }

 private:
  template <class T>
  Strided<T> matrix(T* data, const Shape& strides, int64_t head) const {
    return {data + strided_offset(head, batch_, strides), strides[batch_.size()], strides.back()};
  }

  Shape batch_;
  AttentionSizes sizes_;
  // By the axes of Q, K, V, the scores and the result before its transpose.
  Shape q_strides_, k_strides_, v_strides_, mask_strides_, y_strides_;
  ScoreScale scale_;
  bool zeroes_nan_;
};

Result<Kernel> make_attention(const Binding& binding) {
  const FusedAttention attention(binding);
  const AttentionBlocks blocks(attention.sizes());
  return over_indices(blocks.count(), blocks.per_slice(),
                      [=](const Slice& slice, int64_t index) { attention.run(slice, blocks[index]); })
      .with_scratch(AttentionHead<float>::scratch_bytes(attention.sizes()));
}

Result<Kernel> make_attend_to_cache(const Binding& binding) {
  using enum AttendToCache::Input;
  const Heads keys = heads_in(binding.input(kKeyCache).shape, 0),
              values = heads_in(binding.input(kValueCache).shape, 0);
  const AttentionSizes bound{
      binding.output(0).size() / values.size, 1, keys.size, values.size, {0, keys.length}};
  const int64_t heads = bound.heads / keys.batch;
  const ScoreScale scale = ScoreScale::split(binding.attributes().real("scale", 1));
  const bool zeroes_nan = binding.attributes().integer("zeroes_nan", 0) != 0;
  const Shape mask = binding.has_input(kMask) ? binding.input(kMask).shape : Shape();
  const auto run = [=](const Slice& slice) {
    const int64_t sample = slice.index / heads, head = slice.index % heads;
    const KeySpan& span = slice.in<KeySpan>(kSpans)[sample];
    const auto start = [&](size_t input, const Heads& cache) {
      return slice.in<float>(input) +
             heads_in_cache(cache, span.rows).offset(sample, head / (heads / cache.heads));
    };
    AttentionSizes sizes = bound;
    sizes.keys[1] = span.keys;
    const float* own_mask =
        mask.empty() ? nullptr
                     : slice.in<float>(kMask) + (sample % mask[0] * mask[1] + head % mask[1]) * mask[3];
    attend_with_mask(sizes,
                     {{slice.in<float>(kQueries) + slice.index * keys.size, keys.size, 1},
                      {start(kKeyCache, keys), 1, keys.size},
                      {start(kValueCache, values), values.size, 1},
                      {own_mask, 0, own_mask ? 1 : 0},
                      {slice.out<float>(0) + slice.index * values.size, values.size, 1}},
                     scale, zeroes_nan, {slice.index, 0, 1}, slice.scratch);
  };
  return Kernel{bound.heads, AttentionHead<float>::scratch_bytes(bound), run};
}

}  // namespace

ScoreScale ScoreScale::split(double scale) {
  const auto single = static_cast<float>(scale);
  const float power = std::isnormal(single) ? std::ldexp(1.F, std::min(std::ilogb(single), 0)) : 1;
  return {power, scale / power};
}

AttentionBlocks::AttentionBlocks(const AttentionSizes& sizes) : heads_(sizes.heads), queries_(sizes.queries) {
  const int64_t for_sharing = std::min(ceil_div(kFewestBlocks, heads_), queries_ / kScoreRows);
  block_queries_ = ceil_div(queries_, std::max(ceil_div(queries_, kMostBlockQueries), for_sharing));
  per_slice_ = products_per_slice(block_queries_, sizes.all_keys(), sizes.depth + sizes.width);
}

AttentionBlocks::Block AttentionBlocks::operator[](int64_t index) const {
  const int64_t per_head = ceil_div(queries_, block_queries_);
  const int64_t first = index % per_head * block_queries_;
  return {index / per_head, first, std::min(first + block_queries_, queries_)};
}

void add_fused_attention_kernels(Kernels& kernels) {
  kernels[AttentionForm::kName] = make_attention;
  kernels[AttendToCache::kName] = make_attend_to_cache;
}

}  // namespace cuelight::cpu
