#include "cuelight/runtime/stages/body_types.h"

#include <unordered_map>

#include "cuelight/runtime/compiler/infer.h"
#include "cuelight/runtime/ops/common/checks.h"
#include "cuelight/runtime/ops/control/bodies.h"

namespace cuelight {
namespace {

// Enough for shapes and indices, which is all that types follow from.
constexpr size_t kFoldBytesInABody = 1024;

std::optional<int64_t> known_integer(const std::optional<Fact>& fact) {
  if (!fact || !fact->data || fact->type.size() != 1 || is_floating(fact->type.dtype) ||
      fact->type.dtype == DType::kString)
    return std::nullopt;
  return static_cast<int64_t>(std::min<double>(fact->data->as_double(0), kMaxTensorBytes));
}

// The entry of a Scan's list of axes, as an axis of `rank`.
std::optional<int64_t> scan_axis(const Node& node, std::string_view attribute, size_t index, int64_t rank) {
  const Shape axes = node.attributes.integers(attribute);
  const Result<int64_t> axis = normalize_axis(index < axes.size() ? axes[index] : 0, rank);
  return axis ? std::optional(*axis) : std::nullopt;
}

// For an empty tensor, one of zeros whose empty axes have size 1.
std::optional<Fact> with_one_row(std::optional<Fact> fact) {
  if (!fact || fact->type.size() > 0) return fact;
  Fact filled{fact->type};
  std::ranges::replace(filled.type.shape, 0, 1);
  if (!check_limits(filled.type)) return fact;
  if (filled.type.byte_size() > kFoldBytesInABody) return filled;
  Result<Tensor> zeros = Tensor::copy_of(filled.type, std::vector<std::byte>(filled.type.byte_size()));
  if (zeros) filled.data = std::move(*zeros);
  return filled;
}

class BodyInference {
 public:
  BodyInference(const Graph& graph, const FactOf& outer, Rounding rounding, const Evaluate& evaluate)
      : graph_(graph), outer_(outer), rounding_(rounding), evaluate_(evaluate), facts_(graph.values.size()) {}

  struct FirstIteration {
    MaybeFacts outputs;  // The body's.
    size_t carried = 0;  // The first of them, a Loop's condition included.
    int64_t length = 0;  // Of what the node stacks; 0 unless it is known.
  };

  FirstIteration first_iteration(const Node& node) {
    MaybeFacts inputs = read(node.own_inputs());
    FirstIteration first;
    if (node.op == "Loop") {
      first.carried = inputs.size() - 1;
      first.length = std::max<int64_t>(known_integer(inputs[0]).value_or(0), 0);
      static constexpr bool kGoesOn = true;
      const TensorType condition{DType::kBool,
                                 Shape(node.attributes.integer(kConditionRank, 0) > 0 ? 1 : 0, 1)};
      inputs[1] = Fact{condition, Tensor(condition, &kGoesOn)};
    } else {
      if (!is_batched_scan(node)) inputs.emplace(inputs.begin());
      first.carried = inputs.size() - 1 - node.attributes.integer("num_scan_inputs", 1);
      for (size_t slot = 1; slot < inputs.size(); ++slot) {
        if (is_batched_scan(node)) drop_axis(node, "", 0, inputs[slot]);
        if (slot > first.carried)
          first.length = drop_axis(node, "scan_input_axes", slot - 1 - first.carried, inputs[slot]);
      }
    }
    static constexpr int64_t kCounter = 0;
    const TensorType counter{DType::kInt64, {}};
    inputs[0] = Fact{counter, Tensor(counter, &kCounter)};
    write(node.bodies[0].inputs, std::move(inputs));
    first.outputs = infer_body(node, node.bodies[0]);
    return first;
  }

 private:
  // Makes a row of a scanned input, and returns how many there are.
  static int64_t drop_axis(const Node& node, std::string_view axes, size_t index, std::optional<Fact>& fact) {
    const std::optional<Fact> whole = std::exchange(fact, std::nullopt);
    const std::optional<int64_t> axis =
        whole ? scan_axis(node, axes, index, whole->type.rank()) : std::nullopt;
    if (!whole || !axis) return 0;
    Fact& row = fact.emplace(Fact{whole->type});
    row.type.shape.erase(row.type.shape.begin() + *axis);
    const int64_t rows = whole->type.shape[*axis];
    if (rows == 1 && whole->data) row.data = whole->data->reshaped(row.type.shape);
    return rows;
  }

  MaybeFacts read(std::span<const ValueId> values) {
    MaybeFacts found;
    found.reserve(values.size());
    for (const ValueId value : values) {
      if (value != kNoValue && !is_known_.contains(value)) write({&value, 1}, {outer_(value)});
      found.push_back(value != kNoValue && is_known_[value] ? std::optional(facts_[value]) : std::nullopt);
    }
    return found;
  }

  // Values beyond the facts are unknown.
  void write(std::span<const ValueId> values, MaybeFacts facts) {
    facts.resize(values.size());
    for (size_t index = 0; index < values.size(); ++index) {
      if (values[index] == kNoValue) continue;
      is_known_[values[index]] = facts[index].has_value();
      facts_[values[index]] = std::move(facts[index]).value_or(Fact());
    }
  }

  MaybeFacts infer_body(const Node& owner, const Body& body) {
    for (const Node& node : graph_.nodes) {
      if (node.within != body.id) continue;
      if (node.op == "If") {
        write(node.outputs, infer_branches(node));
      } else if (node.op == "Loop" || (node.op == "Scan" && !is_batched_scan(node))) {
        write(node.outputs, infer_loop(node));
      } else {
        const bool is_typed = infer_plain(node);
        for (const ValueId output : node.outputs) is_known_[output] = is_typed;
      }
    }
    return read(owner.outputs_of(body));
  }

  bool infer_plain(const Node& node) {
    const MaybeFacts inputs = read(node.inputs);
    for (size_t slot = 0; slot < inputs.size(); ++slot) {
      if (node.inputs[slot] != kNoValue && !inputs[slot]) return false;
    }
    // Computing may fail where typing does not, as for row 0 of no rows.
    return infer_node(graph_, node, facts_, kFoldBytesInABody, rounding_, evaluate_) ||
           infer_node(graph_, node, facts_, 0, rounding_, evaluate_);
  }

  MaybeFacts infer_branches(const Node& node) {
    if (const std::optional<int64_t> condition = known_integer(read(node.own_inputs())[0])) {
      const std::string_view taken = *condition != 0 ? "then_branch" : "else_branch";
      return infer_body(node, *std::ranges::find(node.bodies, taken, &Body::name));
    }
    MaybeFacts outputs = infer_body(node, node.bodies[0]);
    const MaybeFacts others = infer_body(node, node.bodies[1]);
    for (size_t index = 0; index < outputs.size(); ++index) {
      std::optional<Fact>& output = outputs[index];
      if (!output) output = others[index];
      if (output) output->data.reset();
    }
    return outputs;
  }

  MaybeFacts infer_loop(const Node& node) {
    FirstIteration first = first_iteration(node);
    for (size_t index = 0; index < first.outputs.size(); ++index) {
      std::optional<Fact>& output = first.outputs[index];
      if (!output) continue;
      output->data.reset();
      if (index < first.carried) continue;
      Shape& shape = output->type.shape;
      const auto axis = scan_axis(node, "scan_output_axes", index - first.carried, std::ssize(shape) + 1);
      if (axis) shape.insert(shape.begin() + *axis, first.length);
      if (!axis || !check_limits(output->type)) output.reset();
    }
    if (node.op == "Loop") first.outputs.erase(first.outputs.begin());
    return std::move(first.outputs);
  }

  const Graph& graph_;
  const FactOf& outer_;
  Rounding rounding_;
  const Evaluate& evaluate_;
  Facts facts_;
  std::unordered_map<ValueId, bool> is_known_;  // Of the values that were met so far.
};

}  // namespace

MaybeFacts infer_first_iteration(const Graph& graph, const Node& loop, const FactOf& outer, Rounding rounding,
                                 const Evaluate& evaluate) {
  MaybeFacts outputs = BodyInference(graph, outer, rounding, evaluate).first_iteration(loop).outputs;
  if (std::ranges::all_of(outputs, [](const auto& output) { return output.has_value(); })) return outputs;
  // A body may need the row that an empty batch lacks, as to squeeze a slice of it or to read its length.
  const FactOf filled = [&](ValueId value) {
    return graph.values[value].constant ? outer(value) : with_one_row(outer(value));
  };
  MaybeFacts others = BodyInference(graph, filled, rounding, evaluate).first_iteration(loop).outputs;
  for (size_t index = 0; index < outputs.size(); ++index) {
    if (!outputs[index]) outputs[index] = std::move(others[index]);
  }
  return outputs;
}

}  // namespace cuelight
