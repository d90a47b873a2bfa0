#include <array>
#include <cmath>
#include <numeric>

#include "cuelight/runtime/compiler/fusion/fusions.h"
#include "cuelight/runtime/ops/common/checks.h"
#include "cuelight/runtime/ops/convolution/conv.h"
#include "cuelight/runtime/ops/elementwise/activation.h"
#include "cuelight/runtime/ops/microsoft/block_quantized.h"

namespace cuelight {
namespace {

// A fused step multiplies first and adds last, so it loses the digits that a large shift cancels. Nothing is
// folded across a shift of more than this many spreads. The batch norms of a trained ResNet stay below 9.
constexpr double kMostSpreads = 16;

bool is_normal_float(double value) { return std::isnormal(static_cast<float>(value)); }

// x * scale + shift, for each channel.
struct Affine {
  std::vector<double> scale;
  std::vector<double> shift;
  // The usual size of the results. Only a batch norm tells it; x's is taken as 1.
  std::vector<double> spread;

  explicit Affine(int64_t channels) : scale(channels, 1), shift(channels, 0), spread(channels, 1) {}

  // Infinities do not distribute over sums, and a subnormal scale has lost digits. Both are left where the
  // model has them.
  bool fits_float() const {
    return std::ranges::all_of(scale, [](double value) { return value == 0 || is_normal_float(value); }) &&
           std::ranges::all_of(shift, [](double value) { return std::isfinite(static_cast<float>(value)); });
  }
};

bool follow_with_batch_norm(const Dataflow& flow, OperationId id, Affine& affine) {
  std::array<std::span<const float>, 4> parameters;
  for (size_t index = 0; index < parameters.size(); ++index) {
    const std::optional<Tensor>& data = flow.fact(flow[id].inputs[index + 1]).data;
    if (!data || data->type() != TensorType{DType::kFloat32, {std::ssize(affine.scale)}}) return false;
    parameters[index] = data->values<float>();
  }
  const auto& [gain, bias, mean, variance] = parameters;
  const double epsilon = flow.node(id).attributes.real("epsilon", 1e-5F);
  for (size_t channel = 0; channel < affine.scale.size(); ++channel) {
    const double factor = gain[channel] / std::sqrt(variance[channel] + epsilon);
    const double offset = (affine.shift[channel] - mean[channel]) * factor;
    affine.spread[channel] = std::max(std::abs(gain[channel]), std::abs(bias[channel]));
    if (std::abs(offset) > kMostSpreads * affine.spread[channel]) return false;
    affine.scale[channel] *= factor;
    affine.shift[channel] = offset + bias[channel];
  }
  return true;
}

bool follow_with_arithmetic(const Dataflow& flow, OperationId id, ValueId x, Affine& affine) {
  const std::optional<Tensor>& data = flow.fact(flow.other_input(id, x)).data;
  Shape per_channel(flow.shape(x).size(), 1);
  per_channel[1] = std::ssize(affine.scale);
  if (!data || !broadcasts_to(data->shape(), per_channel)) return false;
  const std::span<const float> values = data->values<float>();
  const bool multiplies = flow.is(id, "Mul");
  for (size_t channel = 0; channel < affine.scale.size(); ++channel) {
    if (std::abs(affine.shift[channel]) > kMostSpreads * affine.spread[channel]) return false;
    const double operand = values[values.size() == 1 ? 0 : channel];
    if (multiplies) {
      affine.scale[channel] *= operand;
      affine.shift[channel] *= operand;
      affine.spread[channel] *= std::abs(operand);
    } else {
      affine.shift[channel] += operand;
    }
  }
  return true;
}

// Whether a filter gives the same answers when its weights are multiplied by `scale` >= 0, and not its sums.
bool filter_takes_scale(std::span<const float> filter, float scale) {
  const float largest = std::transform_reduce(
      filter.begin(), filter.end(), 0.0F, [](float a, float b) { return std::max(a, b); },
      [](float weight) { return std::abs(weight); });
  if (largest == 0 || scale == 0 || scale == 1) return true;
  int exponent = 0;
  const bool is_power_of_two = std::frexp(scale, &exponent) == 0.5F;
  return std::isnormal(largest * scale) && (is_power_of_two || !sums_exactly(filter));
}

// Each new shape asks again, so this reads only the first filters, and those whose scale is far from 1.
bool weights_take_scales(std::span<const float> weights, const std::vector<double>& scales) {
  constexpr size_t kFirstWeights = 8192;
  constexpr double kWidestScale = 1024;
  for (size_t filter = 0; filter < scales.size(); ++filter) {
    const size_t depth = weights.size() / scales.size();
    const double size = std::abs(scales[filter]);
    if (filter * depth >= kFirstWeights && size > 1 / kWidestScale && size < kWidestScale) continue;
    if (!filter_takes_scale(weights.subspan(filter * depth, depth), static_cast<float>(size))) return false;
  }
  return true;
}

// Grows a run of operations of which each is the only reader of the one before.
class Chain {
 public:
  Chain(Dataflow& flow, OperationId head) : flow_(flow), members_{head}, result_(flow[head].outputs[0]) {}

  // Whether any was taken.
  bool take_affines(Affine& affine) {
    const size_t before = members_.size();
    while (true) {
      const OperationId next = flow_.sole_user(result_);
      const bool is_batch_norm = flow_.is(next, "BatchNormalization");
      if (!is_batch_norm && !flow_.is(next, "Mul") && !flow_.is(next, "Add")) break;
      Affine longer = affine;
      const bool fits = is_batch_norm ? follow_with_batch_norm(flow_, next, longer)
                                      : follow_with_arithmetic(flow_, next, result_, longer);
      if (!fits || !longer.fits_float()) break;
      affine = std::move(longer);
      take(next);
    }
    return members_.size() > before;
  }

  ValueId take_bias() {
    const Shape& shape = flow_.shape(result_);
    return take_addend([&](const Shape& bias) {
      return !bias.empty() && bias.size() <= shape.size() && bias.back() == shape.back() &&
             element_count(bias) == shape.back();
    });
  }

  // A Cast to float32, and a factor for all columns or for each.
  ValueId take_scale() {
    const OperationId cast = flow_.sole_user(result_);
    if (!flow_.is(cast, "Cast")) return kNoValue;
    const OperationId product = flow_.sole_user(flow_[cast].outputs[0]);
    if (!flow_.is(product, "Mul")) return kNoValue;
    const ValueId scale = flow_.other_input(product, flow_[cast].outputs[0]);
    Shape columns(flow_.shape(result_).size(), 1);
    columns.back() = flow_.shape(result_).back();
    if (!broadcasts_to(flow_.shape(scale), columns)) return kNoValue;
    take(cast);
    take(product);
    return scale;
  }

  ValueId take_residual() {
    return take_addend([&](const Shape& residual) { return residual == flow_.shape(result_); });
  }

  Activation take_activation() {
    const OperationId next = flow_.sole_user(result_);
    if (next == kNoOperation || flow_[next].inputs[0] != result_) return {};
    std::optional<Activation> activation;
    if (const auto* form = std::get_if<ActivationForm>(&flow_[next].form)) {
      activation = form->activation;
    } else if (flow_.is(next, flow_.node(next).op)) {
      const std::vector<const Fact*> inputs = facts_of(flow_[next].inputs, flow_.facts());
      activation = activation_of({flow_.node(next), inputs});
    }
    if (activation) take(next);
    return activation.value_or(Activation{});
  }

  void drop_all_but_head() {
    members_.resize(1);
    result_ = flow_[members_[0]].outputs[0];
  }

  size_t length() const { return members_.size(); }

  void fuse(Form form, std::vector<ValueId> inputs) {
    flow_.fuse(members_, {.form = std::move(form),
                          .main = flow_[members_[0]].main,
                          .inputs = std::move(inputs),
                          .outputs = {result_}});
  }

 private:
  void take(OperationId next) {
    members_.push_back(next);
    result_ = flow_[next].outputs[0];
  }

  template <class Fits>
  ValueId take_addend(Fits fits) {
    const OperationId next = flow_.sole_user(result_);
    if (!flow_.is(next, "Add") && !(flow_.is(next, "Sum") && flow_[next].inputs.size() == 2)) return kNoValue;
    const ValueId addend = flow_.other_input(next, result_);
    if (!fits(flow_.shape(addend))) return kNoValue;
    take(next);
    return addend;
  }

  Dataflow& flow_;
  std::vector<OperationId> members_;
  ValueId result_;
};

// Ends the chain with a residual and an activation. `inputs` are those that come before the residual.
void finish_product(Chain& chain, std::vector<ValueId> inputs) {
  inputs.push_back(chain.take_residual());
  const Activation activation = chain.take_activation();
  if (chain.length() > 1) chain.fuse(NodeForm{activation}, std::move(inputs));
}

Status fuse_after_convolution(Dataflow& flow, OperationId id) {
  Chain chain(flow, id);
  std::vector<ValueId> inputs = flow[id].inputs;
  inputs.resize(ConvInput::kScale + 1, kNoValue);
  if (flow.fact(inputs[ConvInput::kWeights]).data &&
      (inputs[ConvInput::kBias] == kNoValue || flow.fact(inputs[ConvInput::kBias]).data)) {
    Affine affine(flow.shape(inputs[ConvInput::kWeights])[0]);
    if (inputs[ConvInput::kBias] != kNoValue)
      std::ranges::copy(flow.fact(inputs[ConvInput::kBias]).data->values<float>(), affine.shift.begin());
    // A shard lacks some filters. It is given a share of only those convolutions that pass as a whole.
    const bool is_shared = flow.node(id).shares.divides_weights;
    if (chain.take_affines(affine) &&
        (is_shared ||
         weights_take_scales(flow.fact(inputs[ConvInput::kWeights]).data->values<float>(), affine.scale))) {
      CUELIGHT_ASSIGN(inputs[ConvInput::kBias], flow.add_constant(affine.shift));
      CUELIGHT_ASSIGN(inputs[ConvInput::kScale], flow.add_constant(affine.scale));
    } else {
      chain.drop_all_but_head();
    }
  }
  finish_product(chain, std::move(inputs));
  return {};
}

Status fuse_after_batch_norm(Dataflow& flow, OperationId id) {
  const ValueId x = flow[id].inputs[0];
  if (flow.shape(x).size() < 2) return {};
  Affine affine(flow.shape(x)[1]);
  if (!follow_with_batch_norm(flow, id, affine) || !affine.fits_float()) return {};
  Chain chain(flow, id);
  chain.take_affines(affine);
  CUELIGHT_ASSIGN(const ValueId scale, flow.add_constant(affine.scale));
  CUELIGHT_ASSIGN(const ValueId shift, flow.add_constant(affine.shift));
  const Activation activation = chain.take_activation();
  chain.fuse(ChannelAffineForm{activation}, {x, scale, shift});
  return {};
}

// As dynamic quantisation writes a linear layer.
void fuse_after_integer_product(Dataflow& flow, OperationId id) {
  std::vector<ValueId> inputs = flow[id].inputs;
  if (flow.shape(inputs[0]).size() < 2 || flow.shape(inputs[1]).size() < 2) return;
  Chain chain(flow, id);
  inputs.resize(MatMulIntegerInput::kScale, kNoValue);
  if (inputs.emplace_back(chain.take_scale()) == kNoValue) return;
  inputs.push_back(chain.take_bias());
  finish_product(chain, std::move(inputs));
}

void fuse_after_block_product(Dataflow& flow, OperationId id) {
  std::vector<ValueId> inputs = flow[id].inputs;
  if (flow.shape(inputs[0]).size() < 2) return;
  Chain chain(flow, id);
  inputs.resize(BlockProductInput::kResidual, kNoValue);
  if (inputs.back() == kNoValue) inputs.back() = chain.take_bias();
  finish_product(chain, std::move(inputs));
}

bool may_be_activation(const Node& node) {
  const Fact float32;
  const Fact* input = &float32;
  return node.op == "Max" || node.op == "Min" || activation_of({node, {&input, 1}});
}

}  // namespace

Status fuse_epilogue(Dataflow& flow, OperationId id) {
  if (flow.is(id, "Conv")) return fuse_after_convolution(flow, id);
  if (flow.is(id, "BatchNormalization")) return fuse_after_batch_norm(flow, id);
  if (flow[id].nodes.size() == 1 && flow.node(id).op == "MatMulInteger") fuse_after_integer_product(flow, id);
  if (flow.is(id, "com.microsoft.MatMulNBits") || flow.is(id, "com.microsoft.MatMulBnb4"))
    fuse_after_block_product(flow, id);
  const bool is_gemm = flow.is(id, "Gemm");
  if (!is_gemm && !flow.is(id, "MatMul")) return {};

  std::vector<ValueId> inputs = flow[id].inputs;
  if (flow.shape(inputs[0]).size() < 2 || flow.shape(inputs[1]).size() < 2) return {};
  Chain chain(flow, id);
  inputs.resize(3, is_gemm ? kNoValue : chain.take_bias());
  finish_product(chain, std::move(inputs));
  return {};
}

void keep_together_epilogues(CutConstraints& constraints, const Table<NodeId, bool>& is_in_activation) {
  const Graph& graph = constraints.graph();
  Table<NodeId, bool> extends_chain(graph.nodes.size());
  const auto in_activation = [&](NodeId reader) { return reader != kNoNode && is_in_activation[reader]; };
  for (const NodeId id : graph.nodes.ids()) {
    if (!extends_chain[id] &&
        !constraints.is(id, {"Conv", "BatchNormalization", "Gemm", "MatMul", "MatMulInteger",
                             "com.microsoft.MatMulNBits", "com.microsoft.MatMulBnb4"}))
      continue;
    const NodeId next = constraints.follower(id);
    const std::vector<NodeId>& readers = constraints.readers(graph.nodes[id].outputs[0]);
    if (constraints.is(next, {"BatchNormalization", "Mul", "Add", "Sum"}) ||
        (constraints.is(id, {"MatMulInteger"}) && constraints.is(next, {"Cast"}))) {
      constraints.join(id, next);
      extends_chain[next] = true;
    } else if (next != kNoNode ? may_be_activation(graph.nodes[next])
                               : !readers.empty() && std::ranges::all_of(readers, in_activation)) {
      constraints.join(id, readers[0]);
    }
  }
}

}  // namespace cuelight
