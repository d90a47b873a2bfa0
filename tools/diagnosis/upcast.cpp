#include "diagnosis/upcast.h"

#include <deque>
#include <set>

#include "cuelight/runtime/graph/topology.h"
#include "cuelight/runtime/onnx/export.h"
#include "cuelight/runtime/support/printable.h"
#include "diagnosis/inspection.h"
#include "diagnosis/traced_runs.h"

namespace cuelight::diagnosis {
namespace {

constexpr std::string_view kWideSuffix = "/float32";
constexpr std::string_view kHalfSuffix = "/float16";

// Puts casts around some nodes. Each float16 tensor keeps its name, and gets a float32 twin where it needs
// one.
class Widening {
 public:
  Widening(const Graph& graph, const std::set<ValueId>& halves, const std::set<NodeId>& wide)
      : whole_(graph), halves_(halves), wide_(wide), result_(graph) {
    for (const GraphPort& output : graph.outputs) needed_as_half_.insert(output.value);
    const Table<ValueId, NodeId> makers = find_producers(graph);
    for (const NodeId id : graph.nodes.ids()) {
      const Node& node = graph.nodes[id];
      for (const ValueId input : node.inputs) {
        if (wide.contains(id) || input == kNoValue || makers[input] == kNoNode) continue;
        if (!node.bodies.empty() || graph.nodes[makers[input]].within == node.within)
          needed_as_half_.insert(input);
      }
    }
    for (const Value& value : graph.values) names_.insert(value.name);
  }

  Graph rewrite() && {
    result_.nodes.clear();
    for (const NodeId id : whole_.nodes.ids())
      wide_.contains(id) ? widen(whole_.nodes[id]) : keep(whole_.nodes[id]);
    return std::move(result_);
  }

 private:
  // A body has its own casts to float16, so that a branch which is not taken overflows nowhere.
  void keep(Node node) {
    for (ValueId& input : node.inputs) {
      if (!made_wide_.contains(input) || needed_as_half_.contains(input)) continue;
      const auto [cast, is_new] = cast_in_.try_emplace({node.within, input});
      if (is_new)
        add_cast(made_wide_.at(input), cast->second = add_twin(input, kHalfSuffix), DType::kFloat16, node);
      input = cast->second;
    }
    result_.nodes.add(std::move(node));
  }

  void widen(const Node& original) {
    Node node = original;
    for (ValueId& input : node.inputs) {
      if (halves_.contains(input)) input = read_wide(input, node);
    }
    for (ValueId& output : node.outputs) {
      if (!halves_.contains(output)) continue;
      const ValueId twin = add_twin(output);
      made_wide_[std::exchange(output, twin)] = twin;
    }
    for (Attribute& attribute : node.attributes.all) {
      auto* const type = std::get_if<int64_t>(&attribute.value);
      const bool names_a_type =
          attribute.name == "to" || attribute.name == "dtype" || attribute.name == "output_dtype";
      if (type && names_a_type && *type == static_cast<int64_t>(DType::kFloat16))
        *type = static_cast<int64_t>(DType::kFloat32);
    }
    result_.nodes.add(std::move(node));
    for (const ValueId output : original.outputs) {
      if (halves_.contains(output) && needed_as_half_.contains(output))
        add_cast(made_wide_.at(output), output, DType::kFloat16, original);
    }
  }

  ValueId read_wide(ValueId half, const Node& reader) {
    if (const auto made = made_wide_.find(half); made != made_wide_.end()) return made->second;
    const auto [cast, is_new] = cast_in_.try_emplace({reader.within, half});
    if (is_new) add_cast(half, cast->second = add_twin(half), DType::kFloat32, reader);
    return cast->second;
  }

  ValueId add_twin(ValueId half, std::string_view suffix = kWideSuffix) {
    std::string name = whole_.values[half].name;
    do name += suffix;
    while (!names_.insert(name).second);
    return result_.values.add({name});
  }

  void add_cast(ValueId from, ValueId to, DType dtype, const Node& beside) {
    constexpr int kAnyOpset = 21;  // The export takes that of the other nodes.
    result_.nodes.add({.name = fmt::format("{}/cast_to_{}", result_.values[to].name, name_of(dtype)),
                       .op = "Cast",
                       .opset = kAnyOpset,
                       .inputs = {from},
                       .outputs = {to},
                       .attributes = {{{"to", static_cast<int64_t>(dtype)}}},
                       .within = beside.within});
  }

  const Graph& whole_;
  const std::set<ValueId>& halves_;
  const std::set<NodeId>& wide_;
  Graph result_;
  std::set<ValueId> needed_as_half_;
  std::set<std::string> names_;
  std::map<ValueId, ValueId> made_wide_;
  std::map<std::pair<BodyId, ValueId>, ValueId> cast_in_;
};

// Grows the set of float32 nodes until a run has no overflow.
class UpcastSearch {
 public:
  UpcastSearch(const Runtime& runtime, Model recorded, const Graph& graph, const Work& work)
      : runtime_(runtime), recorded_(std::move(recorded)), graph_(without_random_keys(graph)), work_(work) {
    for (const ValueId id : graph_.values.ids()) {
      const Value& value = graph_.values[id];
      ids_.emplace(value.name, id);
      if (value.constant && rounded(value.constant->dtype()) == DType::kFloat16) halves_.insert(id);
    }
    for (const GraphPort& input : graph_.inputs) {
      if (input.port.is_tensor() && input.port.dtype == DType::kFloat16) halves_.insert(input.value);
    }
  }

  Graph rewritten() const { return Widening(graph_, halves_, wide_).rewrite(); }
  const std::set<NodeId>& wide() const { return wide_; }
  const Graph& graph() const { return graph_; }

  // Empty if it has none any more. Otherwise why float32 is no cure, and then nothing has changed.
  Result<std::string> mend(const Inputs& inputs) {
    CUELIGHT_ASSIGN(std::vector<Overflow> origins, overflows(inputs));
    if (origins.empty()) return "";
    CUELIGHT_TRY(learn_types(inputs));
    const std::set<NodeId> before = wide_;
    for (bool has_guessed = false;;) {
      const size_t size = wide_.size();
      // The later ones may only follow from the first.
      const std::string why = widen_for(origins.front(), has_guessed);
      if (wide_.size() == size) {
        wide_ = before;
        return why;
      }
      CUELIGHT_ASSIGN(origins, overflows(inputs));
      if (origins.empty()) return has_guessed ? drop_needless(before, inputs) : "";
    }
  }

  Result<std::vector<Overflow>> overflows(const Inputs& inputs) {
    if (!trial_ || wide_ != wide_of_trial_) {
      trial_.reset();
      CUELIGHT_ASSIGN(const auto folder, ScratchFolder::create());
      CUELIGHT_TRY(export_onnx(rewritten(), folder->path() / "model.onnx"));
      CUELIGHT_ASSIGN(Model model, runtime_.load(folder->path() / "model.onnx",
                                                 {.round_each_node = true, .cancel = work_.cancel}));
      trial_.emplace(std::move(model));
      wide_of_trial_ = wide_;
    }
    CUELIGHT_ASSIGN(std::vector<Overflow> origins, trial_->find(inputs, work_));
    // A run that was cut short verifies nothing.
    if (origins.empty()) CUELIGHT_TRY(trial_->last_outputs().map([](const Outputs&) {}));
    return origins;
  }

  // What the run that has just been mended leaves. The recorded states may have the overflow in them.
  Result<Inputs> last_states(std::span<const TracedState> states) const {
    CUELIGHT_ASSIGN(const Outputs outputs, trial_->last_outputs());
    Inputs next;
    for (const TracedState& state : states) {
      if (state.output_index < outputs.size()) next.push_back({state.input, outputs[state.output_index]});
    }
    return next;
  }

 private:
  Status learn_types(const Inputs& inputs) {
    CUELIGHT_TRY(visit_outputs(recorded_, inputs, work_, [this](const NodeReport& report) {
      have_run_.insert(report.node);
      for (const Operand& output : report.outputs) {
        if (output.tensor.dtype() == DType::kFloat16) halves_.insert(output.value);
      }
    }));
    // What a loop carries has the type that it starts with.
    for (size_t index = graph_.nodes.size(); index-- > 0;) {
      const Node& node = graph_.nodes[static_cast<NodeId>(index)];
      const std::span<const ValueId> own = node.own_inputs();
      for (size_t slot = 0; !node.bodies.empty() && slot < own.size(); ++slot) {
        const std::vector<ValueId>& carried = node.bodies[0].inputs;
        if (halves_.contains(own[slot]) && carried.size() >= own.size())
          halves_.insert(carried[carried.size() - own.size() + slot]);
      }
    }
    return {};
  }

  bool can_widen(NodeId id) const {
    const Node& node = graph_.nodes[id];
    const auto is_half = [this](ValueId value) { return halves_.contains(value); };
    return have_run_.contains(id) && node.bodies.empty() && !wide_.contains(id) &&
           !node.op.starts_with("Sequence") && !node.attributes.find<Tensor>("value") &&
           (std::ranges::any_of(node.inputs, is_half) || std::ranges::any_of(node.outputs, is_half));
  }

  // Gives the reason, for the case that it adds no node.
  std::string widen_for(const Overflow& origin, bool& has_guessed) {
    if (origin.op == kModelInputOp || origin.op == kWeightOp)
      return fmt::format("the {} '{}' is not finite", origin.op == kWeightOp ? "weight" : "input",
                         printable(origin.tensor));
    std::string_view name = origin.tensor;
    while (!ids_.contains(name) && (name.ends_with(kWideSuffix) || name.ends_with(kHalfSuffix)))
      name = name.substr(0, name.rfind('/'));
    const auto value = ids_.find(name);
    const NodeId maker = value == ids_.end() ? kNoNode : producers_[value->second];
    if (maker != kNoNode && can_widen(maker)) {
      wide_.insert(maker);
    } else if (maker != kNoNode && wide_.contains(maker) && origin.dtype == DType::kFloat16) {
      if (std::ranges::count(graph_.outputs, value->second, &GraphPort::value) == 0)
        widen_readers(value->second);
      return fmt::format("'{}' is too large for float16, and leaves the model or a body in that type",
                         printable(name));
    } else if (maker != kNoNode) {
      has_guessed = true;
      widen_ancestors(maker);
    }
    return fmt::format("node '{}' ({}) overflows in float32 too", printable(origin.node), origin.op);
  }

  void widen_readers(ValueId value) {
    for (const NodeId id : graph_.nodes.ids()) {
      if (std::ranges::count(graph_.nodes[id].inputs, value) > 0 && can_widen(id)) wide_.insert(id);
    }
  }

  // A division by what has underflowed is cured only further up. It doubles the set, nearest first.
  void widen_ancestors(NodeId from) {
    const size_t wanted = 2 * wide_.size() + 1;
    std::set<NodeId> seen;
    for (std::deque<NodeId> open = {from}; !open.empty() && wide_.size() < wanted; open.pop_front()) {
      for (const ValueId input : graph_.nodes[open.front()].inputs) {
        const NodeId maker = input == kNoValue ? kNoNode : producers_[input];
        if (maker == kNoNode || !seen.insert(maker).second) continue;
        if (can_widen(maker)) wide_.insert(maker);
        open.push_back(maker);
      }
    }
  }

  Result<std::string> drop_needless(const std::set<NodeId>& before, const Inputs& inputs) {
    for (const NodeId id : std::set(wide_)) {
      if (before.contains(id)) continue;
      wide_.erase(id);
      CUELIGHT_ASSIGN(const std::vector<Overflow> origins, overflows(inputs));
      if (!origins.empty()) wide_.insert(id);
    }
    CUELIGHT_TRY(overflows(inputs));  // So that the last run is one of the set that stays.
    return "";
  }

  const Runtime& runtime_;
  const Model recorded_;
  const Graph graph_;
  const Work& work_;
  const Table<ValueId, NodeId> producers_ = find_producers(graph_);
  std::map<std::string, ValueId, std::less<>> ids_;
  std::set<ValueId> halves_;   // Known to be float16.
  std::set<NodeId> have_run_;  // Only their types are known.
  std::set<NodeId> wide_;
  std::optional<OverflowFinder> trial_;
  std::set<NodeId> wide_of_trial_;
};

}  // namespace

Result<Upcast> upcast(const Runtime& runtime, const Trace& trace, const std::filesystem::path& path,
                      const Work& work) {
  for (const std::string& file : {path.string(), path.string() + ".data"}) {
    if (std::error_code absent; std::filesystem::exists(file, absent))
      return invalid("'{}' exists already; name a new file", file);
  }
  CUELIGHT_ASSIGN(const std::vector<ModelRuns> groups, runs_by_model(trace, work));
  if (groups.size() > 1)
    return invalid("the trace holds {} different models; record the one to change by itself", groups.size());
  CUELIGHT_ASSIGN(const Model recorded, runtime.load(trace, groups[0].model, {.round_each_node = true}));
  CUELIGHT_ASSIGN(const auto graph, graph_of(recorded));
  UpcastSearch search(runtime, recorded, *graph, work);
  CUELIGHT_ASSIGN(const Conversations conversations, Conversations::find(trace, groups[0].runs, work));
  CarriedStates states;
  Upcast result{.node_count = graph->nodes.size()};
  // A node that is widened for one run changes the others, so only a pass that changes nothing verifies.
  for (std::optional<size_t> size; std::exchange(size, search.wide().size()) != search.wide().size();) {
    result = {.node_count = result.node_count};
    for (const size_t index : groups[0].runs) {
      CUELIGHT_TRY(work.advance(result.runs++, groups[0].runs.size()));
      CUELIGHT_ASSIGN(TracedRun run, trace.run(index, Trace::Detail::kInputs));
      feed_states(states, index, run.inputs);
      Result<std::string> why = search.mend(run.inputs);
      if (!why && !run.outcome && !work.cancel.stop_requested())
        why = "it fails, as it did then: " + why.error().message;
      if (!why) return Failure(why.error());
      if (const std::optional<size_t> next = conversations.next(index); next && why->empty()) {
        CUELIGHT_ASSIGN(states[*next], search.last_states(trace.models()[run.model].states));
      }
      result.verified_runs += why->empty();
      if (!why->empty() && !result.remaining) result.remaining = {index, std::move(*why)};
    }
  }
  for (const NodeId id : search.wide())
    result.nodes.push_back({search.graph().nodes[id].name, search.graph().nodes[id].op});
  if (!result.nodes.empty()) CUELIGHT_TRY(export_onnx(search.rewritten(), path));
  return result;
}

}  // namespace cuelight::diagnosis
