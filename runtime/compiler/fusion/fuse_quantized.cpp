#include <numeric>

#include "cuelight/runtime/compiler/evaluate.h"
#include "cuelight/runtime/compiler/fusion/fusions.h"
#include "cuelight/runtime/compiler/fusion/quantized_units.h"
#include "cuelight/runtime/support/work_limits.h"

namespace cuelight {
namespace {

constexpr int64_t kTableSize = 256;
constexpr int kMostChainedTables = 8;
// A sum of bytes scales the zero points before it subtracts them. Up to this, it loses under 0.01 of a step.
constexpr float kMostScaleRatio = 256;

// Of these, an output's element follows from the inputs' elements at its place.
bool works_by_element(const CutConstraints& graph, NodeId id) {
  return graph.is(id, {"Abs",  "Add",         "Clip",      "Div",       "Elu",  "Erf", "Exp",
                       "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mish", "Mul", "Neg",
                       "Relu", "Sigmoid",     "Softplus",  "Sqrt",      "Sub",  "Tanh"});
}

// A window that lies wholly in the padding has a result that no byte stands for.
bool has_no_empty_window(const Node& pool) {
  const Shape kernel = pool.attributes.get<Shape>("kernel_shape", {});
  const Shape pads = pool.attributes.get<Shape>("pads", {});
  for (size_t side = 0; side < pads.size(); ++side) {
    if (pads[side] >= kernel[side % kernel.size()]) return false;
  }
  return std::ranges::all_of(pool.attributes.get<Shape>("dilations", {}),
                             [](int64_t dilation) { return dilation == 1; });
}

// Each element of its outputs is one of its first input's, or of any input's for Concat.
bool picks_elements(const CutConstraints& graph, NodeId id) {
  const Node& node = graph.graph().nodes[id];
  if (node.op == "Resize") {
    return node.attributes.text("mode", "nearest") == "nearest" &&
           node.attributes.text("coordinate_transformation_mode", "") != "tf_crop_and_resize";
  }
  return graph.is(id, {"Concat", "Slice", "Split", "Transpose"}) ||
         (node.op == "MaxPool" && node.outputs.size() == 1 && has_no_empty_window(node));
}

bool takes_means(const Node& node) {
  return node.op == "GlobalAveragePool" || (node.op == "AveragePool" && has_no_empty_window(node) &&
                                            node.attributes.integer("ceil_mode", 0) == 0);
}

bool has_one_variable(const CutConstraints& graph, NodeId id) {
  return std::ranges::count_if(graph.graph().nodes[id].inputs, [&](ValueId input) {
           return input != kNoValue && !graph.is_weight(input);
         }) == 1;
}

// Turns one float node, with the quantisers around it, into steps on bytes.
class UnitFuser {
 public:
  UnitFuser(Dataflow& flow, const CutConstraints& graph, const Evaluate& evaluate, OperationId id)
      : flow_(flow),
        graph_(graph),
        evaluate_(evaluate),
        id_(id),
        main_(flow[id].main),
        node_(flow.node(id)) {}

  Status fuse() {
    if (const std::optional<QuantizedProduct> product = find_quantized_product(graph_, main_))
      return fuse_product(*product);
    for (const ValueId output : node_.outputs) {
      const std::optional<Quantizer> y = output == kNoValue ? std::nullopt : quantizer_of(graph_, output);
      if (!y) return {};
      ys_.push_back(*y);
    }
    if (picks_elements(graph_, main_)) return fuse_picking();
    if (takes_means(node_)) fuse_arithmetic("cuelight.QLinearPool");
    if (!works_by_element(graph_, main_)) return {};
    const std::optional<ByteTable> table = table_of(ys_[0], kMostChainedTables);
    if (table && flow_.shape(table->source) == flow_.shape(ys_[0].bytes)) {
      add_lookup(table->source, table->entries, ys_[0].bytes);
      commit({table->source}, table->nodes);
    } else if (node_.op == "Add" || node_.op == "Mul") {
      fuse_arithmetic("com.microsoft.QLinear" + node_.op);
    }
    return {};
  }

 private:
  // What a tensor is for each of the 256 bytes that `source` may hold.
  struct ByteTable {
    ValueId source = kNoValue;
    Tensor entries;
    std::vector<NodeId> nodes;  // That compute it.
  };

  const Node& node_of(NodeId id) const { return graph_.graph().nodes[id]; }
  DType dtype_of(ValueId value) const { return flow_.fact(value).type.dtype; }

  std::optional<ByteTable> all_bytes(ValueId source) const {
    std::array<uint8_t, kTableSize> bytes;
    std::iota(bytes.begin(), bytes.end(), 0);
    const Result<Tensor> entries =
        Tensor::copy_of({dtype_of(source), {kTableSize}}, std::as_bytes(std::span(bytes)));
    return entries ? std::optional(ByteTable{source, *entries}) : std::nullopt;
  }

  // With the node's own kernel, so the table has the plain nodes' bits. `table_for` gives those of its inputs
  // that are not single numbers.
  template <class TableFor>
  std::optional<ByteTable> through(NodeId id, TableFor table_for) const {
    ByteTable result{.nodes = {id}};
    std::vector<std::optional<Tensor>> inputs;
    for (const ValueId input : node_of(id).inputs) {
      std::optional<Tensor>& given = inputs.emplace_back();
      if (input == kNoValue) continue;
      if (graph_.is_weight(input)) {
        given = flow_.fact(input).data;
        if (!given || given->size() != 1) return {};
        continue;
      }
      const std::optional<ByteTable> table = table_for(input);
      if (!table || (result.source != kNoValue && result.source != table->source)) return {};
      result.source = table->source;
      result.nodes.insert(result.nodes.end(), table->nodes.begin(), table->nodes.end());
      given = table->entries;
    }
    if (result.source == kNoValue) return {};
    const Result<std::vector<Tensor>> outputs =
        evaluate_node(node_of(id), inputs, Rounding::kAtOutputs, evaluate_);
    if (!outputs) return {};
    result.entries = outputs->front().reshaped({kTableSize});
    return result;
  }

  // Of the bytes that `y` makes from an element-wise node. It goes on through up to `depth` units before
  // that, of one input each, as in x * Sigmoid(x).
  std::optional<ByteTable> table_of(const Quantizer& y, int depth) const {
    const auto of_bytes = [&](ValueId bytes) {
      const NodeId maker = graph_.producer(bytes);
      if (depth == 0 || !graph_.is(maker, {"QuantizeLinear"}) || graph_.readers(bytes).size() != 1 ||
          graph_.follower(graph_.sole_reader(bytes)) == kNoNode)
        return all_bytes(bytes);
      const ValueId real = node_of(maker).inputs[0];
      const std::optional<Quantizer> before = quantizer_of(graph_, real);
      const bool goes_on = before && works_by_element(graph_, graph_.producer(real)) &&
                           has_one_variable(graph_, graph_.producer(real));
      std::optional<ByteTable> table = goes_on ? table_of(*before, depth - 1) : std::nullopt;
      return table ? table : all_bytes(bytes);
    };
    const auto of_operand = [&](ValueId operand) {
      const std::optional<Quantizer> x = dequantizer_of(graph_, operand);
      return x ? through(x->node, of_bytes) : std::nullopt;
    };
    return through(y.node, [&](ValueId real) { return through(graph_.producer(real), of_operand); });
  }

  std::optional<ByteTable> requantizing(const Quantizer& x, const Quantizer& y) const {
    return through(y.node,
                   [&](ValueId) { return through(x.node, [&](ValueId bytes) { return all_bytes(bytes); }); });
  }

  bool changes_bytes(const ByteTable& table) const {
    const std::optional<ByteTable> same = all_bytes(table.source);
    return !same || same->entries.dtype() != table.entries.dtype() ||
           !std::ranges::equal(same->entries.bytes(), table.entries.bytes());
  }

  // The step's node has the attributes of the float one, unless `has_attributes` is off.
  void add_step(std::string op, std::vector<ValueId> inputs, std::vector<ValueId> outputs,
                bool has_attributes = true) {
    Node inner{
        .name = node_.name, .op = std::move(op), .opset = node_.opset, .inputs = inputs, .outputs = outputs};
    if (has_attributes) inner.attributes = node_.attributes;
    steps_.push_back({.inputs = std::move(inputs),
                      .outputs = std::move(outputs),
                      .inner = std::make_shared<const Node>(std::move(inner))});
  }

  void add_lookup(ValueId from, const Tensor& entries, ValueId to) {
    add_step("cuelight.LookUpBytes", {from, flow_.add_value({entries.type(), entries})}, {to}, false);
  }

  ValueId add_bytes(DType dtype, ValueId like) { return flow_.add_value({{dtype, flow_.shape(like)}}); }

  Status fuse_product(const QuantizedProduct& product) {
    const auto& [x, weights, y, bias, clip] = product;
    const Shape& a = flow_.shape(x.bytes);
    const Shape& b = flow_.shape(weights.bytes);
    const bool is_conv = node_.op == "Conv";
    if (!is_conv && (a.size() < 2 || b.size() < 2 || !sums_fit_int32(a.back()))) return {};
    const ValueId c = node_.inputs.size() > 2 && bias == kNoNode ? node_.inputs[2] : kNoValue;
    if (c != kNoValue && flow_.shape(c) != Shape{flow_.shape(node_.outputs[0])[1]}) return {};
    if (y) {
      ys_ = {*y};
      add_step(is_conv ? "QLinearConv" : "QLinearMatMul",
               {x.bytes, x.scale, x.zero, weights.bytes, weights.scale, weights.zero, y->scale, y->zero,
                bias == kNoNode ? c : node_of(bias).inputs[0]},
               {y->bytes});
    } else {
      std::vector<double> scales;
      for (const float scale : flow_.fact(weights.scale).data->values<float>())
        scales.push_back(scale * flow_.fact(x.scale).data->as_double(0));
      CUELIGHT_ASSIGN(const ValueId scale, flow_.add_constant(scales));
      add_step("MatMulInteger", {x.bytes, weights.bytes, x.zero, weights.zero, scale, c}, node_.outputs);
    }
    commit({x.bytes, weights.bytes, c}, {x.node, weights.node, bias, clip});
    return {};
  }

  // For an operator that takes each input, and then its output, as bytes of one type, a scale and a zero
  // point.
  void fuse_arithmetic(std::string op) {
    std::vector<ValueId> operands, inputs;
    std::vector<NodeId> nodes;
    for (const ValueId input : node_.inputs) {
      const std::optional<Quantizer> x = dequantizer_of(graph_, input);
      if (!x || dtype_of(x->bytes) != dtype_of(ys_[0].bytes)) return;
      if (node_.op == "Add" && *flow_.scalar(x->scale) > kMostScaleRatio * *flow_.scalar(ys_[0].scale))
        return;
      operands.insert(operands.end(), {x->bytes, x->scale, x->zero});
      inputs.push_back(x->bytes);
      nodes.push_back(x->node);
    }
    operands.insert(operands.end(), {ys_[0].scale, ys_[0].zero});
    add_step(std::move(op), std::move(operands), {ys_[0].bytes});
    commit(std::move(inputs), std::move(nodes));
  }

  // The node moves the bytes, and a table changes their scale: before a Concat, and after the others.
  Status fuse_picking() {
    const bool joins = node_.op == "Concat";
    std::vector<ValueId> operands = node_.inputs, inputs = node_.inputs, results;
    std::vector<NodeId> nodes;
    std::vector<std::pair<ByteTable, ValueId>> afterwards;
    for (size_t input = 0; input < (joins ? operands.size() : 1); ++input) {
      const std::optional<Quantizer> x = dequantizer_of(graph_, operands[input]);
      if (!x) return {};
      operands[input] = inputs[input] = x->bytes;
      nodes.push_back(x->node);
      for (const Quantizer& y : ys_) {
        const std::optional<ByteTable> table = requantizing(*x, y);
        if (!table) return {};
        const bool changes = changes_bytes(*table);
        if (joins && changes) {
          operands[input] = add_bytes(dtype_of(y.bytes), x->bytes);
          add_lookup(x->bytes, table->entries, operands[input]);
        } else if (!joins) {
          results.push_back(changes ? add_bytes(dtype_of(x->bytes), y.bytes) : y.bytes);
          afterwards.emplace_back(*table, y.bytes);
        }
      }
    }
    add_step(node_.op, std::move(operands), joins ? std::vector{ys_[0].bytes} : results);
    for (size_t output = 0; output < afterwards.size(); ++output) {
      const auto& [table, bytes] = afterwards[output];
      if (results[output] != bytes) add_lookup(results[output], table.entries, bytes);
    }
    commit(std::move(inputs), std::move(nodes));
    return {};
  }

  // `before` are the other nodes whose work the steps do.
  void commit(std::vector<ValueId> inputs, std::vector<NodeId> before) {
    Operation fused{.main = main_, .inputs = std::move(inputs), .expansion = std::move(steps_)};
    for (const Quantizer& y : ys_) {
      fused.outputs.push_back(y.bytes);
      before.push_back(y.node);
    }
    if (ys_.empty()) fused.outputs = node_.outputs;
    std::vector<OperationId> others;
    for (const NodeId node : before) {
      if (node != kNoNode && node != main_) others.push_back(flow_.producer(node_of(node).outputs[0]));
    }
    flow_.absorb(id_, std::move(others), std::move(fused));
  }

  Dataflow& flow_;
  const CutConstraints& graph_;
  const Evaluate& evaluate_;
  OperationId id_;
  NodeId main_;
  const Node& node_;
  std::vector<Quantizer> ys_;
  std::vector<Operation> steps_;
};

}  // namespace

Status fuse_quantized(Dataflow& flow, const Evaluate& evaluate) {
  if (!std::ranges::count(flow.graph().nodes, "DequantizeLinear", &Node::op)) return {};
  const CutConstraints graph(flow.graph());
  // From the end, so that a table takes in the units before it.
  for (size_t index = flow.operations().size(); index-- > 0;) {
    CUELIGHT_TRY(check_stop());
    const auto id = static_cast<OperationId>(index);
    const Operation& operation = flow[id];
    // One that reads or writes 16-bit floats has other operands than its node.
    if (operation.nodes.size() != 1 || operation.inputs != flow.node(id).inputs ||
        operation.outputs != flow.node(id).outputs)
      continue;
    CUELIGHT_TRY(UnitFuser(flow, graph, evaluate, id).fuse());
  }
  return {};
}

void keep_together_quantized(CutConstraints& constraints) {
  const Graph& graph = constraints.graph();
  for (const NodeId id : graph.nodes.ids()) {
    const Node& node = graph.nodes[id];
    if (node.op == "DequantizeLinear") {
      for (const NodeId reader : constraints.readers(node.outputs[0])) {
        if (reader != kNoNode) constraints.join(id, reader);
      }
    }
    const NodeId maker = node.op == "QuantizeLinear" ? constraints.producer(node.inputs[0]) : kNoNode;
    if (maker == kNoNode) continue;
    constraints.join(maker, id);
    if (works_by_element(constraints, maker) && has_one_variable(constraints, maker) &&
        constraints.is(constraints.follower(id), {"DequantizeLinear"}))
      constraints.join(id, constraints.follower(id));
  }
}

}  // namespace cuelight
