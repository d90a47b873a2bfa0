#include "cuelight/runtime/compiler/half_precision.h"

#include "cuelight/runtime/compiler/evaluate.h"
#include "cuelight/runtime/support/work_limits.h"

namespace cuelight {
namespace {

// Biases, gains and scalars lie below this. Above it, what is not multiplied by is mostly an embedding table,
// of which a run reads a few rows as they are.
constexpr size_t kAlwaysWidenedBytes = size_t{64} << 10;

class HalfRetyping {
 public:
  HalfRetyping(const Graph& graph, Dataflow& flow, Rounding rounding, const Target& target)
      : graph_(graph), flow_(flow), rounding_(rounding), target_(target) {}

  Status replace_operands(OperationId id) {
    const std::vector<const Fact*> facts = facts_of(flow_[id].inputs, flow_.facts());
    const NodeFacts node(flow_.node(id), facts);
    if (!has_half_input(node) || is_taken_as_it_is(node)) return {};
    CUELIGHT_ASSIGN(const Typing typing,
                    infer_types(rule_of(node.node()), node, rounding_, target_.evaluate));
    Operation operation = flow_[id];
    for (size_t slot = 0; slot < operation.inputs.size(); ++slot) {
      if (operation.inputs[slot] == kNoValue) continue;
      CUELIGHT_ASSIGN(operation.inputs[slot], read_as(operation.inputs[slot], typing.reads[slot]));
    }
    for (size_t slot = 0; slot < operation.outputs.size(); ++slot) {
      const ValueId output = operation.outputs[slot];
      if (output == kNoValue || dtype_of(output) == typing.writes[slot]) continue;
      operation.may_fuse &= is_unrounded(dtype_of(output));
      operation.outputs[slot] =
          is_unrounded(dtype_of(output)) ? storage_of(output) : add(output, typing.writes[slot]);
      result_.sources.emplace(output, operation.outputs[slot]);
    }
    flow_.replace(id, std::move(operation));
    return {};
  }

  Result<RetypedValues> finish() && {
    for (const GraphPort& input : graph_.inputs) {
      const ValueId stored = result_.inputs.emplace_back(storage_of(input.value));
      if (stored != input.value) result_.sources.emplace(input.value, stored);
    }
    for (const GraphPort& output : graph_.outputs) {
      CUELIGHT_ASSIGN(
          result_.outputs.emplace_back(),
          output.is_internal ? output.value : read_as(output.value, rounded(dtype_of(output.value))));
    }
    for (const auto& [value, stored] : storage_) {
      if (flow_.is_read(value) || converted_.contains(value)) flow_.keep(stored);
    }
    return std::move(result_);
  }

 private:
  DType dtype_of(ValueId value) const { return flow_.fact(value).type.dtype; }

  bool is_taken_as_it_is(const NodeFacts& node) const {
    const auto is_rounded = [](const Fact* input) { return !input || !is_unrounded(input->type.dtype); };
    return target_.takes_halves && std::ranges::all_of(node.inputs(), is_rounded) &&
           target_.takes_halves(node);
  }

  ValueId add(ValueId value, DType dtype, std::optional<Tensor> data = {}) {
    const ValueId retyped = flow_.add_value({{dtype, flow_.shape(value)}, std::move(data)});
    result_.originals.emplace(retyped, value);
    return retyped;
  }

  // For an unrounded value, its own bytes as float32.
  ValueId storage_of(ValueId value) {
    if (!is_unrounded(dtype_of(value))) return value;
    if (const auto found = storage_.find(value); found != storage_.end()) return found->second;
    const std::optional<Tensor>& data = flow_.fact(value).data;
    return storage_[value] = add(value, DType::kFloat32,
                                 data ? std::optional(data->reinterpreted(DType::kFloat32)) : std::nullopt);
  }

  Result<ValueId> read_as(ValueId value, DType dtype) {
    const ValueId stored = storage_of(value);
    if (dtype_of(stored) == dtype) return stored;
    if (const auto found = converted_.find(value); found != converted_.end()) return found->second;
    CUELIGHT_ASSIGN(std::optional<Tensor> data, data_as(value, dtype));
    const bool is_known = data.has_value();
    const ValueId retyped = converted_[value] = add(value, dtype, std::move(data));
    if (!is_known) result_.sources.emplace(retyped, stored);
    return retyped;
  }

  // Empty where runs are to convert it.
  Result<std::optional<Tensor>> data_as(ValueId id, DType dtype) const {
    const Value& value = graph_.values[id];
    const std::optional<Tensor>& data = flow_.fact(id).data;
    if (!data) return std::nullopt;
    // A schedule may override a default.
    if (value.widened && data->data() == value.constant->data() && data->type() == value.constant->type())
      return value.widened;
    if (data->bytes().size() > kAlwaysWidenedBytes && !value.decides_shape) return std::nullopt;
    return cast_tensor(*data, dtype, target_.evaluate);
  }

  const Graph& graph_;
  Dataflow& flow_;
  Rounding rounding_;
  const Target& target_;
  std::map<ValueId, ValueId> storage_;
  std::unordered_map<ValueId, ValueId> converted_;  // A half widened, or an unrounded value rounded.
  RetypedValues result_;
};

}  // namespace

Result<RetypedValues> retype_halves(const Graph& graph, Dataflow& flow, Rounding rounding,
                                    const Target& target) {
  HalfRetyping builder(graph, flow, rounding, target);
  for (const OperationId id : flow.operations().ids()) {
    CUELIGHT_TRY(check_stop());
    CUELIGHT_TRY(builder.replace_operands(id));
  }
  return std::move(builder).finish();
}

Result<size_t> widen_weights(Graph& graph, const Target& target, Rounding rounding) {
  // Values that share their bytes share the result too. The source is kept, so that its address is not
  // reused.
  std::map<std::tuple<const std::byte*, DType, int64_t>, std::pair<Tensor, Tensor>> converted;
  size_t bytes = 0;
  const auto convert_once = [&](const Tensor& weight, DType dtype) -> Result<Tensor> {
    CUELIGHT_TRY(check_stop());
    const auto [entry, is_new] = converted.try_emplace({weight.data(), weight.dtype(), weight.size()});
    if (is_new) {
      CUELIGHT_ASSIGN(const Tensor result, cast_tensor(weight, dtype, target.evaluate));
      entry->second = {weight, result};
      if (dtype == DType::kFloat32) bytes += result.bytes().size();
    }
    return entry->second.second.reshaped(weight.shape());
  };
  for (Value& value : graph.values) {
    if (!value.constant || rounding == Rounding::kAtOutputs) continue;
    // It may have been folded for a device that does not round.
    const DType dtype = value.constant->dtype();
    CUELIGHT_ASSIGN(value.constant, is_unrounded(dtype)
                                        ? convert_once(*value.constant, rounded(dtype))
                                        : cast_value(*value.constant, rounded, target.evaluate));
  }
  converted.clear();
  for (const Node& node : graph.nodes) {
    const bool multiplies = rule_of(node).multiply_adds != nullptr;
    for (const ValueId input : node.inputs) {
      if (input == kNoValue) continue;
      Value& value = graph.values[input];
      if (!value.constant || value.widened || !is_half(value.constant->dtype())) continue;
      const bool is_packed =
          multiplies && !(target.takes_halves && value.constant->dtype() == DType::kFloat16);
      if (!is_packed && value.constant->bytes().size() > kAlwaysWidenedBytes) continue;
      CUELIGHT_ASSIGN(value.widened, convert_once(*value.constant, DType::kFloat32));
    }
  }
  return bytes;
}

}  // namespace cuelight
