#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <variant>
#include <vector>

// What a step computes. Fusion makes these and kernels implement them. Fused forms are float32, and all
// of them pass a NaN on.

namespace cuelight {

struct Activation {
  enum class Kind : uint8_t {
    kNone,
    kRelu,
    kLeakyRelu,  // x < 0 ? alpha * x : x
    kClip,       // min(max(x, alpha), beta)
    kSigmoid,
    kTanh,
    kHardSigmoid,  // min(max(alpha * x + beta, 0), 1)
    kHardSwish,
    kSilu,  // x * sigmoid(x)
    kGelu,
    kGeluTanh,
  };
  Kind kind = Kind::kNone;
  float alpha = 0;
  float beta = 0;
};

// The operator of the step's main node. These operators take more inputs than ONNX gives them, any of which
// may be absent, and an activation. A residual has the output's shape and layout.
//   Conv    x, w, bias, scale, residual   activation(conv(x, w * scale) + bias + residual)
//           `scale` is [output channels]. With it, w, bias and scale are all constant.
//   MatMul  a, b, bias, residual          activation(a b + bias + residual)
//           `bias` has one element for each column. With any of the three, a and b have two axes or more.
//   Gemm    a, b, c, residual             activation(alpha a b + beta c + residual)
//   MatMulInteger  a, b, a's zero, b's zero, scale, bias, residual
//           activation(float(sums) * scale + bias + residual), in float32. `scale` has one element, or one
//           for each column; without it, the step is the plain operator.
//   MatMulNBits, MatMulBnb4  those of BlockProductInput   activation(a b + bias + residual)
struct NodeForm {
  Activation activation;
  bool is_literal = false;  // It must sum what the definition sums, and may not transform its operands.
  bool may_round_to_bfloat16 = false;  // The operands of its product: see Precision.
};

// The places of those inputs.
struct ConvInput {
  enum : size_t { kX, kWeights, kBias, kScale, kResidual };
};
struct MatMulInput {
  enum : size_t { kA, kB, kBias, kResidual };  // Also Gemm's, whose C is at kBias.
};
struct MatMulIntegerInput {
  enum : size_t { kScale = 4, kBias, kResidual };
};

// activation(x), in either layout.
struct ActivationForm {
  static constexpr std::string_view kName = "fused.Activation";
  Activation activation;
};

// activation(x * scale + shift) for inputs x, scale, shift, where the last two have one element for each
// index of x's axis 1. In either layout.
struct ChannelAffineForm {
  static constexpr std::string_view kName = "fused.ChannelAffine";
  Activation activation;
};

// Normalises x over its axes from `axis` on. Inputs: x, scale, bias; the last two may be absent, and have
// one element for each of a normalised row's.
struct LayerNormForm {
  static constexpr std::string_view kName = "fused.LayerNorm";
  int64_t axis = 0;  // Not negative.
  float epsilon = 0;
};

// transpose(softmax(scale * Q K + mask) V, output) of q, k, v, mask, zero. Q = transpose(q, query) is
// [batch..., S, D], K is [batch..., D, T] and V is [batch..., T, E], with the same batch axes and none empty.
// A mask, if any, broadcasts to [batch..., S, T]. If `zero` is there, it stands for each weight that is NaN.
struct AttentionForm {
  static constexpr std::string_view kName = "fused.Attention";
  std::vector<int64_t> query, key, value, output;  // Whole permutations; the identity where there was none.
  float scale = 1;
};

// Transposes x's channels as a matrix of [groups, channels / groups]. In either layout.
struct ChannelShuffleForm {
  static constexpr std::string_view kName = "fused.ChannelShuffle";
  int64_t groups = 1;
};

// Copies its input, of any element type, into the step's layout from the other one.
struct RelayoutForm {
  static constexpr std::string_view kName = "Relayout";
};

// Copies its input's bytes.
struct CopyForm {
  static constexpr std::string_view kName = "Copy";
};

// Widens float16 or bfloat16 to float32, or rounds the other way, as Cast does. In either layout.
struct ConvertForm {
  static constexpr std::string_view kName = "Convert";
};

enum class Layout : uint8_t;  // The CUDA compiler reads this file, and cannot read layout.h.

// A tensor as it lies in memory, seen as rows. Shard i has the bytes of each from bounds[i] to bounds[i + 1].
struct DividedRows {
  Layout layout{};
  int64_t rows = 1;
  std::vector<int64_t> bounds;
  uint32_t shard = 0;  // This one.

  int64_t row_bytes() const { return bounds.back(); }
  int64_t width_of(uint32_t other) const { return bounds[other + 1] - bounds[other]; }
};

// A tensor that goes between the shards of a model. All number them alike.
struct Exchange {
  uint32_t number = 0;
  uint64_t digest = 0;  // Of what it is, so that shards which disagree fail.
  DividedRows divided;
};

// Gives this shard's share of a tensor to the others that need it, and does not wait. It has no output.
struct SendForm {
  static constexpr std::string_view kName = "shard.Send";
  Exchange exchange;
  std::vector<uint32_t> receivers;
};

// Waits for the other shards' shares, and joins them with its input, which is this one's if it has any.
struct ReceiveForm {
  static constexpr std::string_view kName = "shard.Receive";
  Exchange exchange;
};

// Copies this shard's share out of a whole tensor.
struct ShareForm {
  static constexpr std::string_view kName = "shard.Share";
  DividedRows divided;
};

using Form =
    std::variant<NodeForm, ActivationForm, ChannelAffineForm, LayerNormForm, AttentionForm,
                 ChannelShuffleForm, RelayoutForm, CopyForm, ConvertForm, SendForm, ReceiveForm, ShareForm>;

// What a step is called, whose main node has the operator `op`.
inline std::string_view form_name(const Form& form, std::string_view op) {
  return std::visit(
      [&]<class T>(const T&) {
        if constexpr (std::is_same_v<T, NodeForm>) {
          return op;
        } else {
          return T::kName;
        }
      },
      form);
}

}  // namespace cuelight
