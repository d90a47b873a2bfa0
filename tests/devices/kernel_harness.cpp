#include "devices/kernel_harness.h"

#include <cstring>

#include "cuelight/devices/cpu/instruction_set.h"
#include "cuelight/runtime/ops/common/checks.h"

namespace cuelight::test {
namespace {

// Moves the channels last, or back.
Tensor relaid(const Tensor& tensor, int64_t rank, Layout to) {
  Shape shape = tensor.shape();
  shape.insert(shape.begin(), rank - std::ssize(shape), 1);
  Tensor result = must(Tensor::allocate(tensor.type()));
  const int64_t channels = shape[1];
  const int64_t pixels = element_count(std::span(shape).subspan(2));
  const size_t width = size_of(tensor.dtype());
  for (int64_t plain = 0; plain < tensor.size(); ++plain) {
    const int64_t image = plain / (channels * pixels);
    const int64_t last = (image * pixels + plain % pixels) * channels + plain / pixels % channels;
    const auto [from, into] = to == Layout::kChannelsLast ? std::pair(plain, last) : std::pair(last, plain);
    std::memcpy(result.mutable_data() + into * width, tensor.data() + from * width, width);
  }
  return result;
}

bool follows_step_layout(const Call& call, const OpRule* rule, size_t input) {
  constexpr size_t kConvResidual = 4;
  return input == 0 || (rule && rule->layout == LayoutUse::kAny) ||
         (call.op == "Conv" && input == kConvResidual);
}

}  // namespace

Result<std::vector<Tensor>> run_all(const Call& call) {
  const Node node{.name = "under_test",
                  .op = call.op,
                  .opset = call.opset,
                  .inputs = std::vector<ValueId>(call.inputs.size()),
                  .outputs = std::vector<ValueId>(call.outputs),
                  .attributes = {call.attributes}};
  const OpRule* rule = find_rule(call.op);
  if (!rule && !call.output_type) return unsupported("no rule for {}", call.op);

  std::vector<Fact> facts(call.inputs.size());
  std::vector<const Fact*> inputs(facts.size());
  for (size_t index = 0; index < facts.size(); ++index) {
    if (!call.inputs[index]) continue;
    facts[index].type = call.inputs[index]->type();
    if (index >= call.first_constant || (rule && std::ranges::count(rule->shape_inputs, index))) {
      facts[index].data = call.inputs[index];
    }
    inputs[index] = &facts[index];
  }
  const NodeFacts node_facts(node, inputs);
  CUELIGHT_ASSIGN(const Types types, call.output_type ? Types{*call.output_type} : rule->infer(node_facts));
  if (rule && rule->from_types) return std::vector{must(rule->from_types(node_facts))};
  if (rule && rule->is_view && call.outputs == 1)
    return std::vector{call.inputs[0]->reshaped(types[0].shape)};

  const Layout layout =
      rule && rule->layout == LayoutUse::kChannelsLast ? Layout::kChannelsLast : call.layout;
  const bool channels_last = layout == Layout::kChannelsLast;
  const bool is_relayout = std::holds_alternative<RelayoutForm>(call.form);
  std::vector<Tensor> stored(facts.size());
  std::vector<const Tensor*> data(facts.size());
  for (size_t index = 0; index < facts.size(); ++index) {
    if (!call.inputs[index]) continue;
    stored[index] = *call.inputs[index];
    if (channels_last != is_relayout && follows_step_layout(call, rule, index)) {
      stored[index] = relaid(stored[index], types[0].rank(), Layout::kChannelsLast);
    }
    if (facts[index].data) facts[index].data = stored[index];
    data[index] = &stored[index];
  }
  std::vector<const TensorType*> outputs;
  outputs.reserve(types.size());
  for (const TensorType& type : types) outputs.push_back(&type);

  const cpu::Binding binding(node, {inputs, outputs}, call.form, layout, nullptr);
  CUELIGHT_ASSIGN(std::vector<Tensor> results, cpu::run_alone(binding, data, call.stop_check));
  if (channels_last) {
    for (Tensor& result : results) result = relaid(result, result.type().rank(), Layout::kPlain);
  }
  return results;
}

void for_each_instruction_set(const std::function<void()>& body) {
  struct Restore {
    ~Restore() { std::ignore = cpu::cap_instruction_set(cpu::instruction_sets().back()); }
  } const restore;
  for (const std::string_view name : cpu::instruction_sets()) {
    SCOPED_TRACE(name);
    must(cpu::cap_instruction_set(name));
    body();
  }
}

}  // namespace cuelight::test
