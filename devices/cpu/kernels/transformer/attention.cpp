#include "cuelight/devices/cpu/kernels/transformer/fused_attention.h"

#include "cuelight/devices/cpu/kernels/families.h"
#include "cuelight/devices/cpu/kernels/transformer/attention_weights.h"

namespace cuelight::cpu {
namespace {

// With so few queries, fetching the keys and values is most of the work, so their heads share a slice.
constexpr int64_t kFewQueries = 8;

template <class T>
class AttentionOperator {
 public:
  using enum AttentionNode::Input;

  AttentionOperator(const Binding& binding, const AttentionNode& node)
      : node_(node),
        sizes_{.heads = node.queries.batch * node.queries.heads,
               .queries = node.queries.length,
               .depth = node.queries.size,
               .width = node.values.size,
               .keys = {node.past_keys.length, node.keys.length},
               .has_sink = binding.has_input(kSinks)},
        blocks_(sizes_),
        scale_(std::is_same_v<T, float> ? ScoreScale::split(node.scale) : ScoreScale{1, node.scale}),
        group_(node.queries.heads / node.keys.heads),
        y_(heads_in(binding.output(0).shape, node.queries.heads)),
        has_counts_(binding.has_input(kKeyCounts)),
        has_spans_(binding.has_input(kSpans)),
        shows_scores_(binding.has_output(AttentionNode::kScores)) {
    if (binding.has_input(kMask)) mask_type_ = binding.input(kMask).dtype;
  }

  Kernel kernel() const {
    const int64_t together = sizes_.queries <= kFewQueries ? group_ : 1;
    return over_range(blocks_.count(), round_up(blocks_.per_slice(), together),
                      [*this](const Slice& slice, int64_t begin, int64_t end) { run(slice, begin, end); })
        .with_scratch(AttentionHead<T>::scratch_bytes(sizes_));
  }

 private:
  void run(const Slice& slice, int64_t begin, int64_t end) const {
    AttentionHead<T> head(sizes_, slice.scratch);
    std::array<int64_t, 3> packed{-1, 0, 0};  // Which head of keys, from which key, and how many.
    for (int64_t index = begin; index < end; ++index) {
      const AttentionBlocks::Block block = blocks_[index];
      const int64_t sample = block.head / node_.queries.heads;
      const int64_t own = block.head % node_.queries.heads;
      const KeySpan span = span_of(slice, sample);
      if (span.keys < 0 || span.keys > node_.all_keys())
        return slice.fail(
            fmt::format("nonpad_kv_seqlen holds {}, but there are {} keys", span.keys, node_.all_keys()));
      AttentionWeights<T> weights{.node = node_,
                                  .scale = static_cast<T>(scale_.of_products),
                                  .open_keys = std::min(span.keys, node_.masked_keys),
                                  .earlier_keys = span.earlier,
                                  .mask_type = mask_type_,
                                  .scores_output = shows_scores_
                                                       ? slice.out<T>(AttentionNode::kScores) +
                                                             block.head * sizes_.queries * node_.all_keys()
                                                       : nullptr,
                                  .open_queries = span.queries,
                                  .sink = sizes_.has_sink ? slice.in<T>(kSinks) + own : nullptr,
                                  .shows_hidden_as_zero = has_spans_};
      // The keys before all of the block's windows are left out, as if they were not there.
      const int64_t skipped = shows_scores_ || node_.past_keys.length > 0 ? 0 : weights.passed(block.first);
      weights.open_keys -= skipped;
      weights.earlier_keys -= skipped;
      weights.mask = mask_of(slice, sample, own, skipped);
      if (const std::array wanted{block.head / group_, skipped, weights.needed(block.end)};
          wanted != packed) {
        pack(slice, head, span, sample, own / group_, skipped, wanted[2]);
        packed = wanted;
      }
      head.attend(
          {slice.in<T>(kQueries) + node_.queries.offset(sample, own), node_.queries.row_stride},
          scale_.of_queries, {slice.out<T>(0) + y_.offset(sample, own), y_.row_stride}, block,
          [&](int64_t rows) { return weights.needed(rows); }, weights);
    }
  }

  KeySpan span_of(const Slice& slice, int64_t sample) const {
    KeySpan span{.earlier = node_.past_keys.length, .keys = node_.all_keys(), .queries = sizes_.queries};
    if (has_spans_) {
      span = slice.in<KeySpan>(kSpans)[sample];
      span.earlier = std::clamp(span.earlier, -sizes_.queries, node_.all_keys());
    } else if (has_counts_) {
      // In a cache that is kept outside the node, the queries' own keys are the last that count.
      span.keys = slice.in<int64_t>(kKeyCounts)[sample];
      span.earlier = std::max<int64_t>(span.keys, 0) - sizes_.queries;
    }
    return span;
  }

  const std::byte* mask_of(const Slice& slice, int64_t sample, int64_t head, int64_t key) const {
    if (!mask_type_) return nullptr;
    const int64_t offset =
        sample * node_.mask_strides[0] + head * node_.mask_strides[1] + key * node_.mask_strides[3];
    return slice.in<std::byte>(kMask) + offset * size_of(*mask_type_);
  }

  void pack(const Slice& slice, AttentionHead<T>& to, const KeySpan& span, int64_t sample, int64_t head,
            int64_t first, int64_t keys) const {
    const auto part = [&](size_t index, size_t input, const Heads& k, const Heads& v, int64_t count) {
      to.pack(index, {slice.in<T>(input) + k.offset(sample, head, first), 1, k.row_stride},
              {slice.in<T>(input + 1) + v.offset(sample, head, first), v.row_stride}, count);
    };
    const int64_t early = std::min(keys, node_.past_keys.length);
    if (early > 0) part(0, kPastKeys, node_.past_keys, node_.past_values, early);
    const auto in_memory = [&](Heads cache) {
      return span.rows > 0 ? heads_in_cache(cache, span.rows) : cache;
    };
    part(1, kKeys, in_memory(node_.keys), in_memory(node_.values), keys - early);
  }

  AttentionNode node_;
  AttentionSizes sizes_;
  AttentionBlocks blocks_;
  ScoreScale scale_;
  int64_t group_;  // Heads of queries for each of keys.
  Heads y_;
  std::optional<DType> mask_type_;
  bool has_counts_, has_spans_, shows_scores_;
};

bool writes_output(const Binding& binding, size_t output) {
  return binding.has_output(output) && binding.output(output).size() > 0;
}

// Appends input `cached`, the keys or the values, to its past. The output has the same number, unless both
// are packed into that of the keys.
Kernel present_kernel(const Binding& binding, const AttentionNode& node, size_t cached) {
  const size_t output = node.is_packed ? size_t{AttentionNode::kPresentKeys} : cached;
  if (!writes_output(binding, output)) return {.slices = 0};
  const bool is_keys = cached == AttentionNode::kKeys;
  const Heads past = is_keys ? node.past_keys : node.past_values;
  const Heads added = is_keys ? node.keys : node.values;
  const int64_t start = output == cached ? 0 : binding.output(output).size() / 2;
  const size_t past_input = cached + AttentionNode::kPastKeys - AttentionNode::kKeys;
  const auto width = static_cast<int64_t>(size_of(binding.output(output).dtype));
  const int64_t length = past.length + added.length;
  const auto body = [=](const Slice& slice, int64_t begin, int64_t end) {
    for (int64_t at = begin; at < end;) {
      const int64_t head = at / length;
      const bool is_past = at % length < past.length;
      const Heads& from = is_past ? past : added;
      const int64_t row = at % length - (is_past ? 0 : past.length);
      const int64_t rows = from.row_stride == from.size ? std::min(end - at, from.length - row) : 1;
      std::copy_n(slice.in<std::byte>(is_past ? past_input : cached) +
                      from.offset(head / from.heads, head % from.heads, row) * width,
                  rows * from.size * width, slice.out<std::byte>(output) + (start + at * from.size) * width);
      at += rows;
    }
  };
  return over_range(added.batch * added.heads * length, 4 * kElementsPerSlice / added.size, body);
}

Result<Kernel> make_attention_operator(const Binding& binding) {
  CUELIGHT_ASSIGN(const AttentionNode node, attention_node(binding));
  Kernel cache = side_by_side(present_kernel(binding, node, AttentionNode::kKeys),
                              present_kernel(binding, node, AttentionNode::kValues));
  if (!writes_output(binding, AttentionNode::kResult) && !writes_output(binding, AttentionNode::kScores))
    return cache;
  return side_by_side(binding.input(0).dtype == DType::kFloat32
                          ? AttentionOperator<float>(binding, node).kernel()
                          : AttentionOperator<double>(binding, node).kernel(),
                      std::move(cache));
}

}  // namespace

void add_attention_kernels(Kernels& kernels) {
  kernels["Attention"] = make_attention_operator;
  kernels[kLayerAttention] = make_attention_operator;
}

}  // namespace cuelight::cpu
