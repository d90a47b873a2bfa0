#include "cuelight/runtime/compiler/shards/insert_exchanges.h"

#include <xxhash.h>

#include <unordered_set>

#include "cuelight/runtime/compiler/shards/distribution.h"
#include "cuelight/runtime/stages/slices.h"
#include "cuelight/runtime/support/work_limits.h"

namespace cuelight {
namespace {

class ExchangeInserter {
 public:
  ExchangeInserter(FusedFlow& fused, const ShardPlace& place)
      : flow_(fused.flow),
        retyped_(fused.retyped),
        place_(place),
        distribution_(
            fused, [&](NodeId node) -> const NodeShares& { return fused.flow.graph().nodes[node].shares; },
            place) {}

  Status insert() {
    for (const OperationId id : distribution_.order()) {
      CUELIGHT_TRY(check_stop());
      const size_t first = made_.size();
      note_layout(flow_[id]);
      if (distribution_.runs_on(id, place_.index)) {
        if (const Status added = add_own_share(id); !added)
          return within(describe(flow_.node(id)), added.error());
      }
      for (const ValueId output : flow_[id].outputs) {
        if (output != kNoValue) send(output);
      }
      if (place_.gathers_each_step) show_as_one_step(id, first);
    }
    for (const ValueId output : retyped_.outputs) receive(output);
    flow_.operations() = std::move(made_);
    return {};
  }

 private:
  // Lowering decides the layouts. This only keeps an exchange from needing another.
  void note_layout(const Operation& operation) {
    const bool is_plain_node = std::holds_alternative<NodeForm>(operation.form);
    const LayoutUse use =
        is_plain_node ? rule_of(flow_.graph().nodes[operation.main]).layout : LayoutUse::kAny;
    const auto is_last = [&](ValueId input) { return channels_last_.contains(input); };
    if (use == LayoutUse::kChannelsLast ||
        (use == LayoutUse::kAny && std::ranges::any_of(operation.inputs, is_last))) {
      if (operation.outputs[0] != kNoValue && flow_.shape(operation.outputs[0]).size() >= 3)
        channels_last_.insert(operation.outputs[0]);
    }
  }

  DividedRows rows_of(ValueId value, const Division& division) const {
    const TensorType& type = flow_.fact(value).type;
    DividedRows divided{channels_last_.contains(value) ? Layout::kChannelsLast : Layout::kPlain, 1,
                        division.bounds, place_.index};
    if (division.axis != Division::kNoAxis) {
      const Shape stored = storage_shape(type.shape, divided.layout, type.rank());
      divided.rows =
          element_count(std::span(stored).first(storage_axis(division.axis, divided.layout, type.rank())));
    }
    const auto unit = static_cast<int64_t>(type.byte_size()) / divided.rows / division.bounds.back();
    for (int64_t& bound : divided.bounds) bound *= unit;
    return divided;
  }

  TensorType own_type(ValueId value, const Division& division) const {
    TensorType type = flow_.fact(value).type;
    type.shape[division.axis] = division.size_on(place_.index);
    return type;
  }

  // The graph's tensor that it holds.
  ValueId original_of(ValueId value) const {
    const auto found = retyped_.originals.find(value);
    return found == retyped_.originals.end() ? value : found->second;
  }

  bool is_weight_share(ValueId value) const {
    const Graph& graph = flow_.graph();
    return graph.values.has(original_of(value)) && graph.values[original_of(value)].share;
  }

  Result<ValueId> share_of_weight(ValueId value, const std::optional<Division>& division) {
    const std::optional<Tensor> data = flow_.fact(value).data;
    const TensorType type = division ? own_type(value, *division) : flow_.fact(value).type;
    if (!data || data->type() != type) return invalid("this shard lacks the weights for its share");
    if (!division) return value;
    const ValueId share = flow_.add_value({type, data});
    retyped_.originals.emplace(share, original_of(value));
    return share;
  }

  Result<ValueId> own_input(OperationId id, size_t slot) {
    const ValueId value = flow_[id].inputs[slot];
    const std::optional<Division> division =
        distribution_[id] ? distribution_[id]->inputs[slot] : std::nullopt;
    if (is_weight_share(value)) return share_of_weight(value, division);
    if (distribution_.reads_own_share(id, slot)) return shares_.at(value);
    receive(value);
    if (!division) return value;
    Fact share{own_type(value, *division)};
    if (const std::optional<Tensor>& data = flow_.fact(value).data) {
      CUELIGHT_ASSIGN(share.data, slice_of(*data, division->axis, division->bounds[place_.index],
                                           division->size_on(place_.index), check_stop));
      return flow_.add_value(std::move(share));
    }
    const ValueId copy = flow_.add_value(std::move(share));
    made_.add({.form = ShareForm{rows_of(value, *division)},
               .main = flow_[id].main,
               .inputs = {value},
               .outputs = {copy}});
    return copy;
  }

  Status add_own_share(OperationId id) {
    Operation operation = flow_[id];
    for (size_t slot = 0; slot < operation.inputs.size(); ++slot) {
      if (operation.inputs[slot] == kNoValue) continue;
      CUELIGHT_ASSIGN(operation.inputs[slot], own_input(id, slot));
    }
    if (distribution_[id] && distribution_[id]->output.axis != Division::kNoAxis) {
      ValueId& output = operation.outputs[0];
      const ValueId share = flow_.add_value({own_type(output, distribution_[id]->output)});
      shares_.emplace(std::exchange(output, share), share);
    }
    made_.add(std::move(operation));
    return {};
  }

  uint64_t digest_of(ValueId value, const DividedRows& divided) const {
    std::vector<int64_t> words = divided.bounds;
    const ValueId original = original_of(value);
    words.insert(words.end(), {divided.rows, static_cast<int64_t>(divided.layout),
                               flow_.graph().values.has(original) ? int64_t{index_of(original)} : -1});
    return XXH3_64bits(words.data(), words.size() * sizeof(int64_t));
  }

  void send(ValueId value) {
    std::vector<uint32_t> receivers = distribution_.receivers_of(value);
    if (receivers.empty()) return;
    const Division& division = *distribution_.division_of(value);
    Exchange exchange{.number = exchanges_++, .divided = rows_of(value, division)};
    exchange.digest = digest_of(value, exchange.divided);
    if (std::erase(receivers, place_.index) > 0) awaited_.emplace(value, exchange);
    if (receivers.empty() || exchange.divided.width_of(place_.index) == 0) return;
    made_.add({.form = SendForm{std::move(exchange), std::move(receivers)},
               .main = flow_[distribution_.writer_of(value)].main,
               .inputs = {division.axis == Division::kNoAxis ? value : shares_.at(value)}});
  }

  void receive(ValueId value) {
    const auto entry = awaited_.extract(distribution_.source_of(value));
    if (!entry) return;
    Operation operation{.form = ReceiveForm{std::move(entry.mapped())},
                        .main = flow_[distribution_.writer_of(value)].main,
                        .outputs = {entry.key()}};
    if (const auto own = shares_.find(entry.key()); own != shares_.end()) operation.inputs = {own->second};
    made_.add(std::move(operation));
  }

  // Observers see an expansion as one step, which has the whole operands.
  void show_as_one_step(OperationId id, size_t first) {
    const std::optional<DividedOperation>& divided = distribution_[id];
    if (!divided || (divided->output.axis == Division::kNoAxis && distribution_.runs_on(id, place_.index)))
      return;
    for (const ValueId output : flow_[id].outputs) {
      if (output != kNoValue) receive(output);
    }
    Operation whole = flow_[id];
    whole.expansion.assign(made_.begin() + static_cast<ptrdiff_t>(first), made_.end());
    for (Operation& inner : whole.expansion) {
      // It owns nothing, as the program keeps its graph.
      inner.inner = std::shared_ptr<const Node>(std::shared_ptr<void>(), &flow_.node(id));
    }
    made_.resize(first);
    made_.add(std::move(whole));
  }

  Dataflow& flow_;
  RetypedValues& retyped_;
  ShardPlace place_;
  const ShardDistribution distribution_;
  Table<OperationId, Operation> made_;
  std::unordered_set<ValueId> channels_last_;
  std::unordered_map<ValueId, ValueId> shares_;  // This shard's, by the whole tensor.
  std::unordered_map<ValueId, Exchange> awaited_;
  uint32_t exchanges_ = 0;
};

}  // namespace

Status insert_exchanges(FusedFlow& fused, const ShardPlace& place) {
  return ExchangeInserter(fused, place).insert();
}

}  // namespace cuelight
