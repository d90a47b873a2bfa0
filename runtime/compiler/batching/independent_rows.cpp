#include "cuelight/runtime/compiler/batching/independent_rows.h"

#include "cuelight/runtime/compiler/batching/row_rules.h"
#include "cuelight/runtime/compiler/compile.h"
#include "cuelight/runtime/stages/assign.h"
#include "cuelight/runtime/support/printable.h"

namespace cuelight {
namespace {

// Follows the rows through the programs of a lone run and of a joined one.
class RowTracer {
 public:
  RowTracer(const Program& alone, int64_t own_rows, const Program& joined, int64_t all_rows)
      : graph_(*alone.graph),
        alone_(alone),
        joined_(joined),
        own_rows_(own_rows),
        all_rows_(all_rows),
        relations_(graph_.values.size()) {}

  Status trace(const Feeds& feeds) {
    for (const ValueId value : graph_.values.ids()) {
      if (graph_.values[value].constant) relations_[value] = {Kind::kSame};
    }
    for (size_t port = 0; port < feeds.size(); ++port) {
      if (feeds[port]) relations_[graph_.inputs[port].value] = {Kind::kRows, 0};
    }
    for (const Node& node : graph_.nodes) CUELIGHT_TRY(pass(node));
    for (const GraphPort& output : graph_.outputs) {
      const auto [kind, axis] = relations_[output.value];
      if (kind != Kind::kRows || axis != 0 || joined_.facts[output.value].type.shape[0] != all_rows_)
        return unsupported("output '{}' does not have one row for each row of the inputs",
                           printable(output.port.name));
    }
    return {};
  }

 private:
  using Kind = RowRelation::Kind;

  // The one axis whose size differs, if it is in proportion to the rows.
  std::optional<int64_t> row_axis_of(ValueId value) const {
    const Shape& own = alone_.facts[value].type.shape;
    Shape all = joined_.facts[value].type.shape;
    const int64_t axis = std::ranges::mismatch(own, all).in1 - own.begin();
    if (own.size() != all.size() || axis == std::ssize(own) || own[axis] % own_rows_ != 0 ||
        std::exchange(all[axis], own[axis]) != own[axis] / own_rows_ * all_rows_ || own != all)
      return std::nullopt;
    return axis;
  }

  // Of a tensor that follows from the shapes. It has rows if all those of both runs are alike.
  RowRelation relation_by_data(ValueId value) const {
    const Tensor& own = *alone_.facts[value].data;
    const Tensor& all = *joined_.facts[value].data;
    if (own.type() == all.type())
      return {std::ranges::equal(own.bytes(), all.bytes()) ? Kind::kSame : Kind::kOther};
    const std::optional<int64_t> axis = row_axis_of(value);
    if (!axis || own.size() == 0) return {};
    const size_t outer = element_count(std::span(own.shape()).first(*axis));
    const size_t piece = own.bytes().size() / outer / own_rows_;
    for (const Tensor* tensor : {&own, &all}) {
      const size_t pieces = tensor->bytes().size() / piece;
      for (size_t index = 0; index < pieces; ++index) {
        const size_t first = index / (pieces / outer) * own_rows_;
        if (!std::ranges::equal(tensor->bytes().subspan(index * piece, piece),
                                own.bytes().subspan(first * piece, piece)))
          return {};
      }
    }
    return {Kind::kRows, *axis};
  }

  Status pass(const Node& node) {
    std::vector<RowOperand> inputs;
    bool is_same = !rule_of(node).is_random && !node.custom_rule;
    for (const ValueId value : node.inputs) {
      RowOperand& input = inputs.emplace_back();
      if (value == kNoValue) continue;
      const Fact& fact = joined_.facts[value];
      input = {relations_[value], &fact.type.shape, fact.data ? &*fact.data : nullptr};
      is_same &= input.relation.kind == Kind::kSame;
    }
    for (const ValueId output : node.outputs) {
      if (output == kNoValue) continue;
      if (is_same) {
        relations_[output] = {Kind::kSame};
      } else if (alone_.facts[output].data && joined_.facts[output].data) {
        relations_[output] = relation_by_data(output);
      } else if (const auto axis = row_axis_of(output);
                 axis && keeps_rows_apart(node, inputs, joined_.facts[output].type.shape, *axis)) {
        relations_[output] = {Kind::kRows, *axis};
      } else {
        return unsupported("a row of {} may depend on the other rows, or on their number", describe(node));
      }
    }
    return {};
  }

  const Graph& graph_;
  const Program& alone_;
  const Program& joined_;
  int64_t own_rows_;
  int64_t all_rows_;
  Table<ValueId, RowRelation> relations_;
};

// Fusions and layouts follow from the shapes, and decide the rounding. A step that only moves data does not,
// nor does one that a run with fewer rows computes ahead with the same kernel.
Status check_same_arithmetic(const Program& alone, const Program& joined) {
  const auto traits_of = [](const Step& step) {
    std::vector<bool> has_input;
    for (const SlotId input : step.inputs) has_input.push_back(input != kNoSlot);
    return std::tuple(step.nodes, step.form.index(), step.layout, has_input);
  };
  const auto is_folded_alone = [&](const Step& step) {
    const ValueId output = alone.graph->nodes[step.main].outputs[0];
    return step.nodes.size() == 1 && output != kNoValue && alone.facts[output].data;
  };
  std::vector<const Step*> own, all;
  for (const Step& step : alone.steps) {
    if (step.main != kNoNode) own.push_back(&step);
  }
  for (const Step& step : joined.steps) {
    if (step.main != kNoNode && !is_folded_alone(step)) all.push_back(&step);
  }
  const auto [one, other] = std::ranges::mismatch(
      own, all, [&](const Step* a, const Step* b) { return traits_of(*a) == traits_of(*b); });
  if (one == own.end() && other == all.end()) return {};
  return unsupported("{} is computed in another way for more rows",
                     describe(alone.graph->nodes[(one == own.end() ? *other : *one)->main]));
}

}  // namespace

Status prove_rows_independent(const Plan& plan, const Feeds& alone, int64_t rows, const Target& target) {
  const Graph& graph = *plan.graph;
  if (has_stages(graph)) return unsupported("its shapes, or its way through the graph, depend on its data");
  if (!plan.options.gears.empty() || !plan.options.states.empty())
    return unsupported("it has gears or state tensors");
  const std::vector<bool> shape_inputs = find_shape_inputs(graph);
  std::optional<int64_t> own_rows;
  Feeds joined(alone.size());
  for (size_t port = 0; port < alone.size(); ++port) {
    if (!alone[port]) continue;
    TensorType type = alone[port]->type();
    const Port& input = graph.inputs[port].port;
    if (shape_inputs[port] || type.size() == 0 || type.shape.empty() || type.dtype == DType::kString ||
        input.map_keys || input.is_sequence || own_rows.value_or(type.shape[0]) != type.shape[0])
      return unsupported("input '{}' does not hold rows", printable(input.name));
    own_rows = std::exchange(type.shape[0], rows);
    CUELIGHT_TRY(check_limits(type));
    CUELIGHT_ASSIGN(joined[port], Tensor::allocate(std::move(type)));  // Its elements are never read.
    CUELIGHT_TRY(check_feed(input, *joined[port]));
  }
  if (!own_rows || *own_rows >= rows) return invalid("a joined run must have more rows than the inputs");

  const auto program_for = [&](const Feeds& feeds) {
    return signature_of(feeds, shape_inputs).and_then([&](const Signature& signature) {
      return make_program(plan, signature, target);
    });
  };
  CUELIGHT_ASSIGN(const Program own, program_for(alone));
  CUELIGHT_ASSIGN(const Program all, program_for(joined));
  CUELIGHT_TRY(RowTracer(own, *own_rows, all, rows).trace(alone));
  return check_same_arithmetic(own, all);
}

}  // namespace cuelight
