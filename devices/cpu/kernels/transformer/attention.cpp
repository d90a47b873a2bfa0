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
               .keys = {node.past_keys.length, node.keys.length}},
        blocks_(sizes_),
        scale_(std::is_same_v<T, float> ? ScoreScale::split(node.scale) : ScoreScale{1, node.scale}),
        group_(node.queries.heads / node.keys.heads),
        y_(heads_in(binding.output(0).shape, node.queries.heads)),
        has_counts_(binding.has_input(kKeyCounts)),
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
    std::pair<int64_t, int64_t> packed{-1, 0};  // Which head of keys, and how many of them.
    for (int64_t index = begin; index < end; ++index) {
      const AttentionBlocks::Block block = blocks_[index];
      const int64_t sample = block.head / node_.queries.heads;
      const int64_t own = block.head % node_.queries.heads;
      const int64_t count = has_counts_ ? slice.in<int64_t>(kKeyCounts)[sample] : node_.all_keys();
      if (count < 0 || count > node_.all_keys())
        return slice.fail(
            fmt::format("nonpad_kv_seqlen holds {}, but there are {} keys", count, node_.all_keys()));
      // In a cache that is kept outside the node, the queries' own keys are the last that count.
      const int64_t earlier = has_counts_ ? count - sizes_.queries : node_.past_keys.length;
      const AttentionWeights<T> weights{node_,
                                        static_cast<T>(scale_.of_products),
                                        std::min(count, node_.masked_keys),
                                        earlier,
                                        mask_type_,
                                        mask_of(slice, sample, own),
                                        shows_scores_ ? slice.out<T>(AttentionNode::kScores) +
                                                            block.head * sizes_.queries * node_.all_keys()
                                                      : nullptr};
      if (const std::pair wanted(block.head / group_, weights.needed(block.end)); wanted != packed) {
        pack(slice, head, sample, own / group_, wanted.second);
        packed = wanted;
      }
      head.attend(
          {slice.in<T>(kQueries) + node_.queries.offset(sample, own), node_.queries.row_stride},
          scale_.of_queries, {slice.out<T>(0) + y_.offset(sample, own), y_.row_stride}, block,
          [&](int64_t rows) { return weights.needed(rows); }, weights);
    }
  }

  const std::byte* mask_of(const Slice& slice, int64_t sample, int64_t head) const {
    if (!mask_type_) return nullptr;
    const int64_t offset = sample * node_.mask_strides[0] + head * node_.mask_strides[1];
    return slice.in<std::byte>(kMask) + offset * size_of(*mask_type_);
  }

  void pack(const Slice& slice, AttentionHead<T>& to, int64_t sample, int64_t head, int64_t keys) const {
    const auto part = [&](size_t index, size_t input, const Heads& k, const Heads& v, int64_t count) {
      to.pack(index, {slice.in<T>(input) + k.offset(sample, head), 1, k.row_stride},
              {slice.in<T>(input + 1) + v.offset(sample, head), v.row_stride}, count);
    };
    const int64_t early = std::min(keys, node_.past_keys.length);
    if (early > 0) part(0, kPastKeys, node_.past_keys, node_.past_values, early);
    part(1, kKeys, node_.keys, node_.values, keys - early);
  }

  AttentionNode node_;
  AttentionSizes sizes_;
  AttentionBlocks blocks_;
  ScoreScale scale_;
  int64_t group_;  // Heads of queries for each of keys.
  Heads y_;
  std::optional<DType> mask_type_;
  bool has_counts_, shows_scores_;
};

bool writes_output(const Binding& binding, size_t output) {
  return binding.has_output(output) && binding.output(output).size() > 0;
}

// Appends input `cached`, the keys or the values, to its past. The output has the same number.
Kernel present_kernel(const Binding& binding, size_t cached, const Heads& past, const Heads& added) {
  if (!writes_output(binding, cached)) return {.slices = 0};
  const size_t past_input = cached + AttentionNode::kPastKeys - AttentionNode::kKeys;
  const auto width = static_cast<int64_t>(size_of(binding.output(cached).dtype));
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
                  rows * from.size * width, slice.out<std::byte>(cached) + at * from.size * width);
      at += rows;
    }
  };
  return over_range(added.batch * added.heads * length, 4 * kElementsPerSlice / added.size, body);
}

Result<Kernel> make_attention_operator(const Binding& binding) {
  CUELIGHT_ASSIGN(const AttentionNode node, attention_node(binding));
  Kernel cache = side_by_side(present_kernel(binding, AttentionNode::kKeys, node.past_keys, node.keys),
                              present_kernel(binding, AttentionNode::kValues, node.past_values, node.values));
  if (!writes_output(binding, AttentionNode::kResult) && !writes_output(binding, AttentionNode::kScores))
    return cache;
  return side_by_side(binding.input(0).dtype == DType::kFloat32
                          ? AttentionOperator<float>(binding, node).kernel()
                          : AttentionOperator<double>(binding, node).kernel(),
                      std::move(cache));
}

}  // namespace

void add_attention_kernels(Kernels& kernels) { kernels["Attention"] = make_attention_operator; }

}  // namespace cuelight::cpu
