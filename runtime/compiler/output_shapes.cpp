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

// The types of a graph's values, for one choice of its open sizes.
class Trial {
 public:
  Trial(const Graph& graph, TrialSizes sizes)
      : facts(constant_facts(graph)), is_typed(graph.values.size()), sizes_(sizes) {
    for (const ValueId value : graph.values.ids()) is_typed[value] = graph.values[value].constant.has_value();
    for (const GraphPort& input : graph.inputs) assume(input);
  }

  const Shape& shape(ValueId value) const { return facts[value].type.shape; }

  Facts facts;
  Table<ValueId, bool> is_typed;
  std::vector<std::pair<std::string, int64_t>> open_sizes;  // Each symbol once, and each size that has none.

 private:
  void assume(const GraphPort& input) {
    const Port& port = input.port;
    facts[input.value] = {};  // A run may override a default.
    is_typed[input.value] = false;
    if (!port.is_tensor() || !port.dtype || !port.dims) return;
    TensorType type{*port.dtype, {}};
    for (const Dim& dim : *port.dims) type.shape.push_back(size_for(dim));
    is_typed[input.value] = check_limits(type).has_value();
    facts[input.value].type = std::move(type);
  }

  int64_t size_for(const Dim& dim) {
    if (dim.is_fixed()) return dim.min;
    const auto [place, is_new] = places_.try_emplace(dim.symbol, open_sizes.size());
    if (!is_new && !dim.symbol.empty()) return open_sizes[place->second].second;
    const int64_t size = std::clamp(sizes_.first + sizes_.step * std::ssize(open_sizes), dim.min, dim.max);
    return open_sizes.emplace_back(dim.symbol, size).second;
  }

  TrialSizes sizes_;
  std::map<std::string, size_t> places_;
};

using Trials = std::vector<Trial*>;

template <class Read>
bool varies(const Trials& trials, Read read) {
  return std::ranges::any_of(trials,
                             [&](const Trial* trial) { return read(*trial) != read(*trials.front()); });
}

bool data_varies(const Trials& trials, ValueId value) {
  return value != kNoValue && std::ranges::any_of(trials, [&](const Trial* trial) {
           const std::optional<Tensor>& one = trial->facts[value].data;
           const std::optional<Tensor>& other = trials.front()->facts[value].data;
           return one && other && !std::ranges::equal(one->bytes(), other->bytes());
         });
}

// Whether the node may have held a size at a bound in all trials, as Min(n, 10) does where the model refuses
// the small ones.
bool may_hide_a_change(const Node& node, const Trials& trials) {
  constexpr std::array<std::string_view, 10> kBounding = {
      "Clip", "Div", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max", "Min", "Mod", "ReduceMin"};
  const ValueId output = node.outputs[0];
  const bool numbers_vary =
      std::ranges::any_of(node.inputs, [&](ValueId input) { return data_varies(trials, input); });
  if (std::ranges::count(kBounding, node.op))
    return numbers_vary && (node.op != "Div" || !data_varies(trials, output));
  if (node.op != "Slice") return false;
  const auto rank = [&](const Trial& trial) { return trial.shape(output).size(); };
  if (varies(trials, rank)) return true;
  const bool bounds_vary = std::any_of(node.inputs.begin() + 1, node.inputs.end(),
                                       [&](ValueId input) { return data_varies(trials, input); });
  if (bounds_vary && !varies(trials, [&](const Trial& trial) { return trial.shape(output); })) return true;
  for (size_t axis = 0; axis < rank(*trials.front()); ++axis) {
    const auto size_of_axis = [&](ValueId value) {
      return [=](const Trial& trial) { return trial.shape(value)[axis]; };
    };
    if (trials.front()->shape(output)[axis] != 1 && !varies(trials, size_of_axis(output)) &&
        varies(trials, size_of_axis(node.inputs[0])))
      return true;
  }
  return false;
}

void refine_dim(Dim& dim, const Trials& trials, ValueId value, size_t axis) {
  if (dim.is_fixed()) return;
  const auto size_in = [&](const Trial& trial) { return trial.shape(value)[axis]; };
  if (!varies(trials, size_in)) {
    dim = {size_in(*trials.front()), size_in(*trials.front())};
    return;
  }
  std::vector<std::string> equal;
  for (size_t place = 0; dim.symbol.empty() && place < trials.front()->open_sizes.size(); ++place) {
    if (std::ranges::all_of(
            trials, [&](const Trial* trial) { return size_in(*trial) == trial->open_sizes[place].second; }))
      equal.push_back(trials.front()->open_sizes[place].first);
  }
  if (equal.size() == 1) dim.symbol = equal.front();
}

Port refined(const GraphPort& output, std::span<Trial> all) {
  Port port = output.port;
  Trials trials;
  for (Trial& trial : all) {
    if (trial.is_typed[output.value]) trials.push_back(&trial);
  }
  const auto rank_in = [&](const Trial& trial) { return trial.shape(output.value).size(); };
  // One trial would make every size look fixed.
  if (!port.is_tensor() || trials.size() < 2 || varies(trials, rank_in)) return port;
  const size_t rank = rank_in(*trials.front());
  if (!port.dims || port.dims->empty()) port.dims.emplace(rank);
  for (size_t axis = 0; port.dims->size() == rank && axis < rank; ++axis)
    refine_dim((*port.dims)[axis], trials, output.value, axis);
  return port;
}

}  // namespace

std::vector<Port> infer_output_ports(const Graph& graph, Rounding rounding, const Evaluate& evaluate) {
  std::vector<Trial> trials;
  trials.reserve(kTrials.size());
  for (const TrialSizes sizes : kTrials) trials.emplace_back(graph, sizes);
  // What a node refuses, or decides from data, leaves all that follows from it unknown.
  for (const Node& node : graph.nodes) {
    if (node.within != kMainGraph || rule_of(node).custom) continue;
    Trials passed;
    for (Trial& trial : trials) {
      const auto is_known = [&](ValueId value) { return value == kNoValue || trial.is_typed[value]; };
      if (std::ranges::all_of(node.inputs, is_known) &&
          infer_node(graph, node, trial.facts, kTrialFoldBytes, rounding, evaluate))
        passed.push_back(&trial);
    }
    if (passed.empty() || may_hide_a_change(node, passed)) continue;
    for (Trial* trial : passed) {
      for (const ValueId value : node.outputs) {
        if (value != kNoValue) trial->is_typed[value] = true;
      }
    }
  }
  std::vector<Port> ports;
  ports.reserve(graph.outputs.size());
  for (const GraphPort& output : graph.outputs) ports.push_back(refined(output, trials));
  return ports;
}

}  // namespace cuelight
