#include "cuelight/runtime/compiler/lower.h"

namespace cuelight {
namespace {

// Whether a tensor's bytes differ between the layouts, when it is broadcast to `rank` axes.
bool layout_matters(const Shape& shape, int64_t rank) {
  const int64_t channel_axis = 1 - (rank - std::ssize(shape));
  if (rank < 3 || channel_axis < 0) return false;
  return shape[channel_axis] > 1 && element_count(std::span(shape).subspan(channel_axis + 1)) > 1;
}

const DividedRows* divided_rows_of(const Form& form) {
  if (const auto* send = std::get_if<SendForm>(&form)) return &send->exchange.divided;
  if (const auto* receive = std::get_if<ReceiveForm>(&form)) return &receive->exchange.divided;
  const auto* share = std::get_if<ShareForm>(&form);
  return share ? &share->divided : nullptr;
}

class Lowering {
 public:
  Lowering(std::shared_ptr<const Graph> graph, Facts facts, const RetypedValues& retyped,
           const Target& target)
      : program_{.graph = std::move(graph), .facts = std::move(facts), .device = target.kind},
        retyped_(retyped),
        target_(target),
        slots_(program_.facts.size()) {
    for (uint32_t port = 0; port < retyped.inputs.size(); ++port) {
      const ValueId input = retyped.inputs[port];
      if (!program_.facts[input].data)
        add_slot(input, Layout::kPlain, add_buffer(input, Buffer::Home::kInput, port));
    }
  }

  void add(Operation operation) {
    if (operation.expansion.empty()) {
      add_kernel(std::move(operation));
    } else {
      add_expansion(std::move(operation));
    }
  }

  Program finish() && {
    for (uint32_t port = 0; port < retyped_.outputs.size(); ++port) {
      const ValueId value = retyped_.outputs[port];
      SlotId slot = slot_in(value, Layout::kPlain);
      if (program_.buffers[program_.buffer_of(slot)].home != Buffer::Home::kArena) {
        const SlotId copy =
            program_.slots.add({value, Layout::kPlain, add_buffer(value), lookup(retyped_.originals, value)});
        add_step({.form = CopyForm{}, .inputs = {slot}, .outputs = {copy}});
        slot = copy;
      }
      Buffer& buffer = program_.buffers[program_.buffer_of(slot)];
      buffer.home = Buffer::Home::kOutput;
      buffer.port = port;
      program_.outputs.push_back(slot);
    }
    return std::move(program_);
  }

 private:
  // A tensor whose bytes are the same either way counts as plain.
  struct Slots {
    SlotId plain = kNoSlot;
    SlotId channels_last = kNoSlot;

    bool is_empty() const { return plain == kNoSlot && channels_last == kNoSlot; }
    SlotId& in(Layout layout) { return layout == Layout::kPlain ? plain : channels_last; }
  };

  void add_expansion(Operation operation) {
    std::vector<SlotId> inputs;
    for (const ValueId input : operation.inputs) {
      if (input != kNoValue && !program_.facts[input].data) inputs.push_back(present_slot(input));
    }
    const size_t first = program_.steps.size();
    for (Operation& inner : operation.expansion) add_kernel(std::move(inner));
    // Also those that only move data, as one of them may write an output.
    for (Step& step : std::span(program_.steps).subspan(first)) {
      step.main = operation.main;
      step.nodes = operation.nodes;
      step.node_inputs = inputs;
      if (!step.inner) step.inner = std::make_shared<const Node>();
    }
    for (const ValueId output : operation.outputs) {
      if (output != kNoValue) program_.steps.back().node_outputs.push_back(present_slot(output));
    }
  }

  void add_kernel(Operation operation) {
    const Node& node = operation.inner ? *operation.inner : program_.graph->nodes[operation.main];
    const OpRule* rule = std::holds_alternative<NodeForm>(operation.form) ? &rule_of(node) : nullptr;
    const LayoutUse use = rule ? rule->layout : layout_use(operation.form);
    const int64_t rank =
        operation.outputs.empty() ? std::ssize(shape(operation.inputs[0])) : first_output(operation).rank();
    const Layout layout = choose_layout(operation, use, rank);

    if (rule && rule->is_view && operation.outputs.size() == 1) {
      add_slot(operation.outputs[0], layout, program_.buffer_of(slot_in(operation.inputs[0], layout)));
      return;
    }
    Step step{.form = std::move(operation.form),
              .main = operation.main,
              .nodes = std::move(operation.nodes),
              .layout = layout,
              .inner = operation.inner};
    for (size_t index = 0; index < operation.inputs.size(); ++index) {
      constexpr size_t kConvResidual = 4;
      const ValueId input = operation.inputs[index];
      const bool follows =
          use == LayoutUse::kAny || index == 0 || (node.op == "Conv" && index == kConvResidual);
      const bool last = layout == Layout::kChannelsLast && follows && input != kNoValue &&
                        layout_matters(shape(input), rank);
      step.inputs.push_back(input == kNoValue ? kNoSlot : slot_in(input, last ? layout : Layout::kPlain));
    }
    for (const ValueId output : operation.outputs)
      step.outputs.push_back(output == kNoValue ? kNoSlot : add_slot(output, layout, add_buffer(output)));
    if (rule && rule->overwritten_input) {
      const Buffer& input = program_.buffers[program_.buffer_of(step.inputs[*rule->overwritten_input])];
      Buffer& output = program_.buffers[program_.buffer_of(step.outputs[0])];
      output.home = input.home;
      output.port = input.port;
    }
    step.nanoseconds = multiply_adds(operation, step, rule) / target_.multiply_adds_per_nanosecond;
    const std::vector<SlotId> results = step.outputs;
    add_step(std::move(step));
    for (const SlotId result : results) {
      const ValueId tensor = result == kNoSlot ? kNoValue : program_.slots[result].original;
      if (tensor != kNoValue && is_half(program_.facts[tensor].type.dtype)) convert(result, tensor);
    }
  }

  static LayoutUse layout_use(const Form& form) {
    if (const DividedRows* divided = divided_rows_of(form))
      return divided->layout == Layout::kPlain ? LayoutUse::kPlain : LayoutUse::kChannelsLast;
    const bool takes_either = std::holds_alternative<ActivationForm>(form) ||
                              std::holds_alternative<ChannelAffineForm>(form) ||
                              std::holds_alternative<ChannelShuffleForm>(form);
    return takes_either ? LayoutUse::kAny : LayoutUse::kPlain;
  }

  static ValueId lookup(const std::unordered_map<ValueId, ValueId>& values, ValueId value) {
    const auto found = values.find(value);
    return found == values.end() ? kNoValue : found->second;
  }

  // A retyped value that is yet to be converted comes in the layout of its source.
  bool has_channels_last(ValueId value) const {
    const ValueId source = slots_[value].is_empty() ? lookup(retyped_.sources, value) : kNoValue;
    return slots_[source == kNoValue ? value : source].channels_last != kNoSlot;
  }

  const Shape& shape(ValueId value) const { return program_.facts[value].type.shape; }

  const TensorType& first_output(const Operation& operation) const {
    return program_
        .facts[*std::ranges::find_if(operation.outputs, [](ValueId value) { return value != kNoValue; })]
        .type;
  }

  // An operation that takes either layout stays channels-last if an input came that way.
  Layout choose_layout(const Operation& operation, LayoutUse use, int64_t rank) const {
    if (use != LayoutUse::kAny) return use == LayoutUse::kPlain ? Layout::kPlain : Layout::kChannelsLast;
    Layout layout = Layout::kPlain;
    for (const ValueId input : operation.inputs) {
      if (input == kNoValue) continue;
      const int64_t input_rank = std::ssize(shape(input));
      if (input_rank > rank || (input_rank < rank && layout_matters(shape(input), rank)))
        return Layout::kPlain;
      if (input_rank == rank && has_channels_last(input)) layout = Layout::kChannelsLast;
    }
    return layout;
  }

  Layout effective(ValueId value, Layout layout) const {
    return layout_matters(shape(value), std::ssize(shape(value))) ? layout : Layout::kPlain;
  }

  BufferId add_buffer(ValueId value, Buffer::Home home = Buffer::Home::kArena, uint32_t port = 0) {
    return program_.buffers.add({home, port, program_.facts[value].type.byte_size(), value});
  }

  SlotId add_slot(ValueId value, Layout layout, BufferId buffer) {
    layout = effective(value, layout);
    return slots_[value].in(layout) =
               program_.slots.add({value, layout, buffer, lookup(retyped_.originals, value)});
  }

  SlotId slot_in(ValueId value, Layout layout) {
    layout = effective(value, layout);
    Slots& slots = slots_[value];
    if (slots.is_empty()) add_first_slot(value, layout);
    if (slots.in(layout) == kNoSlot) {
      const SlotId from = layout == Layout::kPlain ? slots.channels_last : slots.plain;
      const SlotId to = add_slot(value, layout, add_buffer(value));
      add_step({.form = RelayoutForm{}, .inputs = {from}, .outputs = {to}, .layout = layout});
    }
    return slots.in(layout);
  }

  // In a layout that it has already.
  SlotId present_slot(ValueId value) {
    return slot_in(value, has_channels_last(value) ? Layout::kChannelsLast : Layout::kPlain);
  }

  // For a value that no step has written.
  void add_first_slot(ValueId value, Layout wanted) {
    const ValueId source = lookup(retyped_.sources, value);
    if (source == kNoValue || program_.facts[value].data) {
      add_slot(value, Layout::kPlain, add_buffer(value, Buffer::Home::kConstant));
    } else if (is_unrounded(program_.facts[value].type.dtype)) {
      add_slot(value, wanted, program_.buffer_of(slot_in(source, wanted)));
    } else {
      // A change of layout is quickest on elements of four bytes.
      const Layout present = slots_[source].channels_last != kNoSlot ? Layout::kChannelsLast : Layout::kPlain;
      const bool takes_wanted =
          slots_[source].in(wanted) != kNoSlot || is_half(program_.facts[value].type.dtype);
      convert(slot_in(source, takes_wanted ? wanted : present), value);
    }
  }

  void convert(SlotId from, ValueId value) {
    const Layout layout = program_.slots[from].layout;
    const SlotId to = add_slot(value, layout, add_buffer(value));
    add_step({.form = ConvertForm{}, .inputs = {from}, .outputs = {to}, .layout = layout});
  }

  double multiply_adds(const Operation& operation, const Step& step, const OpRule* rule) const {
    const auto size = [&](size_t input) {
      return static_cast<double>(element_count(shape(operation.inputs[input])));
    };
    if (const auto* attention = std::get_if<AttentionForm>(&step.form)) {
      const int64_t queries = shape(operation.inputs[0])[attention->query.end()[-2]];
      return static_cast<double>(queries) * (size(1) + size(2));
    }
    if (!rule || !rule->multiply_adds) return 0;
    const std::vector<const Fact*> inputs = facts_of(operation.inputs, program_.facts);
    return rule->multiply_adds({program_.node_of(step), inputs}, first_output(operation));
  }

  void add_step(Step step) {
    const auto id = static_cast<StepId>(program_.steps.size());
    size_t written = 0;
    program_.for_each_buffer(step.outputs, [&](BufferId buffer) {
      written += program_.buffers[buffer].bytes;
      program_.buffers[buffer].writer = id;
    });
    size_t traffic = written;
    program_.for_each_buffer(step.inputs, [&](BufferId input) {
      const Buffer& buffer = program_.buffers[input];
      // A weight that is not multiplied by is a table, of which a step reads about as much as it writes.
      const bool is_table = buffer.home == Buffer::Home::kConstant && step.nanoseconds == 0;
      traffic += is_table ? std::min(buffer.bytes, written) : buffer.bytes;
    });
    step.nanoseconds +=
        target_.nanoseconds_per_step + static_cast<double>(traffic) / target_.bytes_per_nanosecond;
    program_.steps.add(std::move(step));
  }

  Program program_;
  const RetypedValues& retyped_;
  const Target& target_;
  Table<ValueId, Slots> slots_;
};

}  // namespace

Program lower(std::shared_ptr<const Graph> graph, Dataflow flow, const RetypedValues& retyped,
              const Target& target) {
  Lowering lowering(std::move(graph), std::move(flow.facts()), retyped, target);
  for (Operation& operation : flow.operations()) {
    if (operation.main != kNoNode) lowering.add(std::move(operation));
  }
  return std::move(lowering).finish();
}

}  // namespace cuelight
