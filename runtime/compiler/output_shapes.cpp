#include "cuelight/runtime/compiler/output_shapes.h"

#include "cuelight/runtime/compiler/infer.h"

namespace cuelight {
namespace {

// The k-th open size of a trial is first + k * step.
struct TrialSizes {
  int64_t first;
  int64_t step;
};
// Multiples of 32 survive an image's usual halvings. With no step, sizes agree that must but are not named
// so.
constexpr std::array<TrialSizes, 7> kTrials = {
    {{2, 1}, {96, 32}, {2048, 64}, {1 << 20, 256}, {1, 0}, {64, 0}, {320, 0}}};
// For the sizes, indices and positions that shapes are computed from.
constexpr size_t kTrialFoldBytes = size_t{16} << 10;

struct Trial {
  std::map<std::string, int64_t> symbols;
  std::vector<std::optional<TensorType>> outputs;
};

class TrialRun {
 public:
  TrialRun(const Graph& graph, TrialSizes sizes)
      : graph_(graph), sizes_(sizes), facts_(constant_facts(graph)), is_typed_(graph.values.size()) {
    for (const ValueId value : graph.values.ids())
      is_typed_[value] = graph.values[value].constant.has_value();
    for (const GraphPort& input : graph.inputs) assume(input);
  }

  // What a node refuses, or decides from data, leaves all that follows from it unknown.
  Trial infer(Rounding rounding, const Evaluate& evaluate) && {
    for (const Node& node : graph_.nodes) {
      const bool is_inferred =
          node.within == kMainGraph && !rule_of(node).custom &&
          std::ranges::all_of(node.inputs,
                              [&](ValueId value) { return value == kNoValue || is_typed_[value]; }) &&
          infer_node(graph_, node, facts_, kTrialFoldBytes, rounding, evaluate);
      for (const ValueId value : node.outputs) {
        if (value != kNoValue) is_typed_[value] = is_inferred;
      }
    }
    for (const GraphPort& output : graph_.outputs) {
      const bool is_known = is_typed_[output.value] && output.port.is_tensor();
      trial_.outputs.push_back(is_known ? std::optional(facts_[output.value].type) : std::nullopt);
    }
    return std::move(trial_);
  }

 private:
  void assume(const GraphPort& input) {
    const Port& port = input.port;
    facts_[input.value] = {};  // A run may override a default.
    is_typed_[input.value] = false;
    if (!port.is_tensor() || !port.dtype || !port.dims) return;
    TensorType type{*port.dtype, {}};
    for (const Dim& dim : *port.dims) type.shape.push_back(size_for(dim));
    is_typed_[input.value] = check_limits(type).has_value();
    facts_[input.value].type = std::move(type);
  }

  int64_t size_for(const Dim& dim) {
    if (dim.is_fixed()) return dim.min;
    const int64_t size = std::clamp(sizes_.first + sizes_.step * open_sizes_++, dim.min, dim.max);
    return dim.symbol.empty() ? size : trial_.symbols.try_emplace(dim.symbol, size).first->second;
  }

  const Graph& graph_;
  TrialSizes sizes_;
  int64_t open_sizes_ = 0;
  Facts facts_;
  Table<ValueId, bool> is_typed_;
  Trial trial_;
};

void refine_dim(Dim& dim, std::span<const Trial* const> trials, size_t output, size_t axis) {
  if (dim.is_fixed()) return;
  const auto size_in = [&](const Trial* trial) { return trial->outputs[output]->shape[axis]; };
  const int64_t first = size_in(trials.front());
  if (std::ranges::all_of(trials, [&](const Trial* trial) { return size_in(trial) == first; })) {
    dim = {first, first};
    return;
  }
  if (!dim.symbol.empty()) return;
  std::vector<std::string> equal;
  for (const auto& entry : trials.front()->symbols) {
    const std::string& symbol = entry.first;
    if (std::ranges::all_of(trials,
                            [&](const Trial* trial) { return size_in(trial) == trial->symbols.at(symbol); }))
      equal.push_back(symbol);
  }
  if (equal.size() == 1) dim.symbol = equal.front();
}

void refine_port(Port& port, std::span<const Trial> all, size_t output) {
  std::vector<const Trial*> trials;
  for (const Trial& trial : all) {
    if (trial.outputs[output]) trials.push_back(&trial);
  }
  if (trials.size() < 2) return;  // One would make every size look fixed.
  const size_t rank = trials.front()->outputs[output]->shape.size();
  if (!std::ranges::all_of(trials,
                           [&](const Trial* trial) { return trial->outputs[output]->shape.size() == rank; }))
    return;
  if (!port.dims || port.dims->empty()) port.dims.emplace(rank);
  for (size_t axis = 0; port.dims->size() == rank && axis < rank; ++axis)
    refine_dim((*port.dims)[axis], trials, output, axis);
}

}  // namespace

std::vector<Port> infer_output_ports(const Graph& graph, Rounding rounding, const Evaluate& evaluate) {
  std::vector<Trial> trials;
  trials.reserve(kTrials.size());
  for (const TrialSizes sizes : kTrials) trials.push_back(TrialRun(graph, sizes).infer(rounding, evaluate));
  std::vector<Port> ports;
  for (const GraphPort& output : graph.outputs) {
    ports.push_back(output.port);
    refine_port(ports.back(), trials, ports.size() - 1);
  }
  return ports;
}

}  // namespace cuelight
