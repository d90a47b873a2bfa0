#include "cuelight/runtime/compiler/fusion/quantized_units.h"

#include <cmath>

namespace cuelight {
namespace {

// Within these, no product or quotient of three scales leaves float32's range.
constexpr float kLeastScale = 1e-12F;
constexpr float kMostScale = 1e12F;

bool has_input(const Node& node, size_t input) {
  return input < node.inputs.size() && node.inputs[input] != kNoValue;
}

const Tensor* weight_at(const CutConstraints& graph, const Node& node, size_t input) {
  const bool is_weight = has_input(node, input) && graph.is_weight(node.inputs[input]);
  return is_weight ? &*graph.graph().values[node.inputs[input]].constant : nullptr;
}

bool is_byte(DType dtype) { return dtype == DType::kInt8 || dtype == DType::kUint8; }

// Empty unless the node works in float32, with constant scales that are not in blocks.
std::span<const float> scales_of(const CutConstraints& graph, const Node& node) {
  const Tensor* scale = weight_at(graph, node, 1);
  const int64_t output = node.attributes.integer("output_dtype", 0);
  const bool is_plain = node.attributes.integer("block_size", 0) == 0 &&
                        node.attributes.integer("precision", 0) == 0 &&
                        (output == 0 || node.op == "QuantizeLinear");
  if (!is_plain || !scale || scale->dtype() != DType::kFloat32) return {};
  return scale->values<float>();
}

std::optional<Quantizer> of_whole_tensor(const CutConstraints& graph, NodeId id, std::string_view op) {
  if (!graph.is(id, {op})) return {};
  const Node& node = graph.graph().nodes[id];
  const std::span<const float> scales = scales_of(graph, node);
  const Tensor* zero = weight_at(graph, node, 2);
  if (scales.size() != 1 || !(scales[0] >= kLeastScale && scales[0] <= kMostScale)) return {};
  if (!zero || zero->size() != 1 || !is_byte(zero->dtype())) return {};
  return Quantizer{id, op == "QuantizeLinear" ? node.outputs[0] : node.inputs[0], node.inputs[1],
                   node.inputs[2]};
}

// Constant bytes, with one scale or one for each index of `axis`.
std::optional<Quantizer> dequantized_weights(const CutConstraints& graph, ValueId value, int64_t axis) {
  const NodeId id = graph.producer(value);
  if (!graph.is(id, {"DequantizeLinear"})) return {};
  const Node& node = graph.graph().nodes[id];
  const Tensor* bytes = weight_at(graph, node, 0);
  const std::span<const float> scales = scales_of(graph, node);
  if (!bytes || !is_byte(bytes->dtype()) || bytes->size() == 0 || bytes->type().rank() < 2 || scales.empty())
    return {};
  if (!std::ranges::all_of(scales, [](float scale) { return std::abs(scale) <= kMostScale; })) return {};
  if (has_input(node, 2) && !weight_at(graph, node, 2)) return {};
  const int64_t rank = bytes->type().rank();
  if (scales.size() > 1 && (node.attributes.integer("axis", 1) - axis) % rank != 0) return {};
  return Quantizer{id, node.inputs[0], node.inputs[1], has_input(node, 2) ? node.inputs[2] : kNoValue};
}

const Tensor& constant_of(const CutConstraints& graph, ValueId value) {
  return *graph.graph().values[value].constant;
}

// Whether the bias is int32 at the scale of the sums, and cannot make them wrap around.
bool has_integer_bias(const CutConstraints& graph, const QuantizedProduct& product, int64_t columns) {
  if (!graph.is(product.bias, {"DequantizeLinear"})) return false;
  const Node& node = graph.graph().nodes[product.bias];
  const Tensor* bias = weight_at(graph, node, 0);
  const Tensor* zero = weight_at(graph, node, 2);
  const std::span<const float> scales = scales_of(graph, node);
  const std::span<const float> weight_scales = constant_of(graph, product.weights.scale).values<float>();
  const auto fits = [&](int64_t count) { return count == 1 || count == columns; };
  if (!bias || bias->type() != TensorType{DType::kInt32, {columns}} || !fits(std::ssize(scales)) ||
      !fits(std::ssize(weight_scales)))
    return false;
  if (has_input(node, 2) &&
      !(zero && std::ranges::count(zero->bytes(), std::byte{0}) == std::ssize(zero->bytes())))
    return false;
  const double x_scale = constant_of(graph, product.x.scale).as_double(0);
  const int64_t depth = constant_of(graph, product.weights.bytes).size() / columns;
  for (int64_t column = 0; column < columns; ++column) {
    const double wanted = x_scale * weight_scales[column % weight_scales.size()];
    // The tool has rounded that product to float32.
    if (!(std::abs(scales[column % scales.size()] - wanted) <= std::abs(wanted) * 0x1p-22)) return false;
    if (!sums_fit_int32(depth, std::abs(int64_t{bias->values<int32_t>()[column]}))) return false;
  }
  return true;
}

// Whether `y` gives the same bytes with and without the node.
bool saturates_within(const CutConstraints& graph, NodeId clip, const Quantizer& y) {
  const Node& node = graph.graph().nodes[clip];
  const Tensor& zero = constant_of(graph, y.zero);
  const double lowest = (zero.dtype() == DType::kInt8 ? -128 : 0) - zero.as_double(0);
  const auto steps_to = [&](size_t input, std::string_view attribute, float otherwise) {
    const Tensor* bound = weight_at(graph, node, input);
    const float value = !has_input(node, input)       ? node.attributes.real(attribute, otherwise)
                        : bound && bound->size() == 1 ? static_cast<float>(bound->as_double(0))
                                                      : NAN;
    return std::rint(value / constant_of(graph, y.scale).values<float>()[0]);
  };
  return steps_to(1, "min", node.op == "Relu" ? 0 : -INFINITY) <= lowest &&
         steps_to(2, "max", INFINITY) >= lowest + 255;
}

void find_output(const CutConstraints& graph, NodeId id, QuantizedProduct& product) {
  product.y = quantizer_of(graph, graph.graph().nodes[id].outputs[0]);
  const NodeId next = graph.follower(id);
  if (product.y || !graph.is(next, {"Relu", "Clip"})) return;
  const std::optional<Quantizer> y = quantizer_of(graph, graph.graph().nodes[next].outputs[0]);
  if (!y || !saturates_within(graph, next, *y)) return;
  product.y = y;
  product.clip = next;
}

bool lies_in_one_stage(const Graph& graph, NodeId id, const QuantizedProduct& product) {
  const auto is_beside = [&](NodeId other) {
    return other == kNoNode || (graph.nodes[other].within == graph.nodes[id].within &&
                                graph.nodes[other].stage == graph.nodes[id].stage);
  };
  return std::ranges::all_of(std::array{product.x.node, product.weights.node, product.bias, product.clip,
                                        product.y ? product.y->node : kNoNode},
                             is_beside);
}

}  // namespace

std::optional<Quantizer> dequantizer_of(const CutConstraints& graph, ValueId value) {
  return of_whole_tensor(graph, graph.producer(value), "DequantizeLinear");
}

std::optional<Quantizer> quantizer_of(const CutConstraints& graph, ValueId value) {
  const NodeId id = graph.sole_reader(value);
  if (id == kNoNode || graph.graph().nodes[id].inputs[0] != value) return {};
  return of_whole_tensor(graph, id, "QuantizeLinear");
}

bool sums_fit_int32(int64_t depth, int64_t largest_bias) {
  return depth <= (INT32_MAX - largest_bias) / (255 * 255);
}

std::optional<QuantizedProduct> find_quantized_product(const CutConstraints& graph, NodeId id) {
  if (!graph.is(id, {"Conv", "Gemm", "MatMul"})) return {};
  const Node& node = graph.graph().nodes[id];
  const Attributes& attributes = node.attributes;
  const bool is_conv = node.op == "Conv";
  if (attributes.real("alpha", 1) != 1 || attributes.real("beta", 1) != 1 ||
      attributes.integer("transA", 0) != 0)
    return {};
  const bool has_rows_of_filters = is_conv || attributes.integer("transB", 0) != 0;
  const std::optional<Quantizer> x = dequantizer_of(graph, node.inputs[0]);
  std::optional<Quantizer> weights = dequantized_weights(graph, node.inputs[1], has_rows_of_filters ? 0 : -1);
  if (!weights && node.op == "MatMul") weights = dequantizer_of(graph, node.inputs[1]);
  if (!x || !weights || graph.is_weight(x->bytes)) return {};
  QuantizedProduct product{*x, *weights};
  find_output(graph, id, product);

  if (graph.is_weight(weights->bytes)) {
    const Shape& shape = constant_of(graph, weights->bytes).shape();
    if (shape.size() < 2 || element_count(shape) == 0) return {};
    const int64_t columns = has_rows_of_filters ? shape.front() : shape.back();
    const int64_t depth = has_rows_of_filters ? element_count(shape) / columns : shape.end()[-2];
    if (!sums_fit_int32(depth)) return {};
    if (has_input(node, 2) && product.y) {
      product.bias = graph.producer(node.inputs[2]);
      if (!has_integer_bias(graph, product, columns)) product.bias = kNoNode;
    }
  }
  if ((is_conv && !product.y) || !lies_in_one_stage(graph.graph(), id, product)) return {};
  return product;
}

Table<NodeId, bool> find_integer_weights(const Graph& graph) {
  const CutConstraints view(graph);
  Table<NodeId, size_t> integer_readers(graph.nodes.size());
  for (const NodeId id : graph.nodes.ids()) {
    const std::optional<QuantizedProduct> product = find_quantized_product(view, id);
    if (!product) continue;
    ++integer_readers[product->weights.node];
    if (product->bias != kNoNode) ++integer_readers[product->bias];
  }
  Table<NodeId, bool> is_kept(graph.nodes.size());
  for (const NodeId id : graph.nodes.ids())
    is_kept[id] =
        integer_readers[id] > 0 && integer_readers[id] == view.readers(graph.nodes[id].outputs[0]).size();
  return is_kept;
}

}  // namespace cuelight
