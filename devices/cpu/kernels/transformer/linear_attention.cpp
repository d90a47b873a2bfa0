#include "cuelight/runtime/ops/transformer/linear_attention.h"

#include "cuelight/devices/cpu/kernels/families.h"
#include "cuelight/devices/cpu/kernels/matrix/epilogue.h"
#include "cuelight/devices/cpu/kernels/transformer/state_strip.h"

namespace cuelight::cpu {
namespace {

// The columns of a head's state do not depend on each other, so a slice takes a strip of them through all
// tokens.
class StateStrips {
 public:
  using enum LinearAttentionNode::Input;

  StateStrips(const Binding& binding, const LinearAttentionNode& node)
      : node_(node),
        y_(heads_in(binding.output(0).shape, node.output_heads())),
        per_head_(ceil_div(node.values.size, kStripColumns)),
        has_past_(binding.has_input(kPastState)),
        has_present_(binding.has_output(1)),
        has_offsets_(binding.has_input(kOffsets)),
        shows_updates_(binding.has_output(2)) {}

  int64_t count() const { return node_.sequences * node_.values.heads * per_head_; }
  size_t scratch_bytes() const { return node_.keys.size * (sizeof(StripRow) + sizeof(float)); }

  void run(const Slice& slice, int64_t index) const {
    const int64_t depth = node_.keys.size;
    const int64_t width = node_.values.size;
    const int64_t head = index / per_head_;
    const int64_t column = index % per_head_ * kStripColumns;
    const int64_t sequence = head / node_.values.heads;
    int64_t first = 0, end = node_.keys.length;
    if (has_offsets_) {
      first = slice.in<int32_t>(kOffsets)[sequence];
      end = slice.in<int32_t>(kOffsets)[sequence + 1];
      if (first < 0 || first > end || end > node_.keys.length || (sequence == 0 && first != 0) ||
          (sequence + 1 == node_.sequences && end != node_.keys.length)) {
        return slice.fail(fmt::format("cu_seqlens must rise from 0 to {}, but sequence {} is from {} to {}",
                                      node_.keys.length, sequence, first, end));
      }
    }
    const Strip strip{has_offsets_ ? 0 : sequence, head % node_.values.heads, column,
                      std::min(kStripColumns, width - column), reinterpret_cast<StripRow*>(slice.scratch)};
    const auto offset = [&](int64_t row) { return (head * depth + row) * width + column; };
    for (int64_t row = 0; row < depth; ++row) {
      strip.state[row] = {};
      if (has_past_)
        std::copy_n(slice.in<float>(kPastState) + offset(row), strip.columns, strip.state[row].begin());
    }
    for (int64_t token = first; token < end; ++token) {
      stop_point((depth + 1) * kStripColumns);
      if (node_.decay) decay(slice, strip, token);
      write(slice, strip, token);
      read(slice, strip, token);
    }
    for (int64_t row = 0; has_present_ && row < depth; ++row)
      std::copy_n(strip.state[row].begin(), strip.columns, slice.out<float>(1) + offset(row));
  }

 private:
  struct Strip {
    int64_t sample, head, column, columns;
    StripRow* state;
  };

  void decay(const Slice& slice, const Strip& strip, int64_t token) const {
    const int64_t depth = node_.keys.size;
    if (depth == 0) return;
    auto* factors = reinterpret_cast<float*>(strip.state + depth);
    apply_exp(slice.in<float>(kDecay) + node_.decay->offset(strip.sample, strip.head, token), factors,
              node_.decay->size);
    decay_rows(strip.state, factors, node_.decay->size == 1 ? 0 : 1, depth);
  }

  void write(const Slice& slice, const Strip& strip, int64_t token) const {
    const int64_t key_head = strip.head / (node_.values.heads / node_.keys.heads);
    const float* key = slice.in<float>(kKeys) + node_.keys.offset(strip.sample, key_head, token);
    const int64_t at = node_.values.offset(strip.sample, strip.head, token) + strip.column;
    StripRow value{};
    std::copy_n(slice.in<float>(kValues) + at, strip.columns, value.begin());
    if (node_.beta) {
      const float beta = slice.in<float>(kBeta)[node_.beta->offset(strip.sample, strip.head, token)];
      const StripRow held = weigh_rows(strip.state, key, node_.keys.size);
      for (int64_t column = 0; column < kStripColumns; ++column)
        value[column] = beta * (value[column] - held[column]);
    }
    if (shows_updates_) std::copy_n(value.begin(), strip.columns, slice.out<float>(2) + at);
    add_to_rows(strip.state, key, node_.keys.size, value);
  }

  void read(const Slice& slice, const Strip& strip, int64_t token) const {
    const int64_t group = y_.heads / node_.values.heads;
    const int64_t per_query = y_.heads / node_.queries.heads;
    for (int64_t head = strip.head * group; head < (strip.head + 1) * group; ++head) {
      stop_point(node_.keys.size + 1);
      const StripRow sums =
          weigh_rows(strip.state,
                     slice.in<float>(kQueries) + node_.queries.offset(strip.sample, head / per_query, token),
                     node_.keys.size);
      float* y = slice.out<float>(0) + y_.offset(strip.sample, head, token) + strip.column;
      for (int64_t column = 0; column < strip.columns; ++column) y[column] = node_.scale * sums[column];
    }
  }

  LinearAttentionNode node_;
  Heads y_;
  int64_t per_head_;
  bool has_past_, has_present_, has_offsets_, shows_updates_;
};

Result<Kernel> make_linear_attention(const Binding& binding) {
  CUELIGHT_ASSIGN(const LinearAttentionNode node, linear_attention_node(binding));
  const StateStrips strips(binding, node);
  const int64_t work = (node.keys.length + 1) * (node.keys.size + 1) * kStripColumns;
  return over_indices(strips.count(), kElementsPerSlice / work,
                      [strips](const Slice& slice, int64_t strip) { strips.run(slice, strip); })
      .with_scratch(strips.scratch_bytes());
}

}  // namespace

void add_linear_attention_kernels(Kernels& kernels) {
  kernels["LinearAttention"] = make_linear_attention;
  kernels["com.microsoft.LinearAttention"] = make_linear_attention;
  kernels[LinearAttentionNode::kRaggedName] = make_linear_attention;
}

}  // namespace cuelight::cpu
