#include "cuelight/runtime/stages/string_nodes.h"

#include <map>
#include <numeric>

#include "cuelight/runtime/compiler/evaluate.h"
#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/indexing/on_host.h"
#include "cuelight/runtime/ops/text/number_text.h"
#include "cuelight/runtime/ops/text/string_output.h"

namespace cuelight {
namespace {

// Where an ordinary operator has strings.
struct StringOperands {
  std::vector<size_t> inputs{0};  // Empty for all of them.
  size_t outputs = 1;             // The first so many.
  bool compares = false;          // So equal strings need one id, and ids the order of their strings.

  bool has_input(size_t slot) const { return inputs.empty() || std::ranges::count(inputs, slot) > 0; }
};

const StringOperands* string_operands_of(const Node& node) {
  static const std::map<std::string_view, StringOperands> kOperators = {
      {"Compress", {}},
      {"Concat", {.inputs = {}}},
      {"DynamicSlice", {}},
      {"Equal", {.inputs = {0, 1}, .outputs = 0, .compares = true}},
      {"Expand", {}},
      {"Flatten", {}},
      {"Gather", {}},
      {"GatherElements", {}},
      {"GatherND", {}},
      {"Identity", {}},
      {"OneHot", {.inputs = {2}}},
      {"Pad", {.inputs = {0, 2}}},
      {"RandomNormalLike", {.outputs = 0}},
      {"RandomUniformLike", {.outputs = 0}},
      {"Reshape", {}},
      {"ReverseSequence", {}},
      {"Scatter", {.inputs = {0, 2}}},
      {"ScatterElements", {.inputs = {0, 2}}},
      {"ScatterND", {.inputs = {0, 2}}},
      {"Shape", {.outputs = 0}},
      {"Size", {.outputs = 0}},
      {"Slice", {}},
      {"Split", {.outputs = kVariadic}},
      {"Squeeze", {}},
      {"Tile", {}},
      {"Transpose", {}},
      {"Trilu", {}},
      {"Unique", {.compares = true}},
      {"Unsqueeze", {}},
      {"Where", {.inputs = {1, 2}}},
      {"ai.onnx.ml.ArrayFeatureExtractor", {}},
      {"com.microsoft.ExpandDims", {}},
      {"com.microsoft.GatherND", {}}};
  const auto found = kOperators.find(node.op);
  return found == kOperators.end() ? nullptr : &found->second;
}

// Numbers the elements of some tensors from 1. The empty string is 0, which is what kernels fill gaps with.
class StringIds {
 public:
  Result<Tensor> add(const Tensor& strings, WorkMeter& meter) {
    CUELIGHT_ASSIGN(Tensor ids, Tensor::allocate({DType::kInt64, strings.shape()}));
    int64_t* values = ids.mutable_values<int64_t>().data();
    CUELIGHT_TRY(meter.in_chunks(strings.size(), [&](int64_t begin, int64_t end) {
      std::iota(values + begin, values + end, end_ + begin);
    }));
    sources_.push_back({strings, ids, end_});
    end_ += strings.size();
    return ids;
  }

  // Changes the tensors that add() gave, so that ids compare as their strings do.
  Status sort(WorkMeter& meter) {
    CUELIGHT_ASSIGN(Tensor sorted, Tensor::allocate({DType::kInt64, {end_}}));
    CUELIGHT_ASSIGN(Tensor spare, Tensor::allocate(sorted.type()));
    const std::span<int64_t> order = sorted.mutable_values<int64_t>();
    CUELIGHT_TRY(meter.in_chunks(end_, [&](int64_t begin, int64_t end) {
      std::iota(order.begin() + begin, order.begin() + end, begin);
    }));
    int64_t bytes = 0;
    for (const Source& source : sources_) bytes += std::ssize(source.strings.bytes());
    const auto less = [this](int64_t a, int64_t b) { return unsorted_text(a) < unsorted_text(b); };
    CUELIGHT_TRY(
        metered_sort(order.subspan(1), spare.mutable_values<int64_t>(), less, 1 + bytes / end_, meter));
    for (int64_t at = 1, rank = 0; at < end_; ++at) {
      if (less(order[rank], order[at])) rank = at;
      Source& source = sources_[source_of(order[at])];
      source.ids.mutable_values<int64_t>()[order[at] - source.first] = rank;
      CUELIGHT_TRY(meter.spend(1 + bytes / end_));
    }
    order_ = std::move(sorted);
    return {};
  }

  Result<Tensor> strings(const Tensor& ids, WorkMeter& meter) const {
    const std::span<const int64_t> values = ids.values<int64_t>();
    const std::span<const int64_t> order = order_.values<int64_t>();
    return collected_strings(ids.shape(), meter, [&](int64_t index) {
      return unsorted_text(order.empty() ? values[index] : order[values[index]]);
    });
  }

 private:
  struct Source {
    Tensor strings;
    Tensor ids;
    int64_t first = 0;
  };

  size_t source_of(int64_t id) const {
    return std::ranges::upper_bound(sources_, id, {}, &Source::first) - sources_.begin() - 1;
  }

  std::string_view unsorted_text(int64_t id) const {
    if (id <= 0 || id >= end_) return {};
    const Source& source = sources_[source_of(id)];
    return string_at(source.strings, id - source.first);
  }

  std::vector<Source> sources_;
  int64_t end_ = 1;
  Tensor order_;  // Once sorted: for each id, the one that add() had given its string.
};

// Another set of inputs for a node.
class ReplacedInputs {
 public:
  explicit ReplacedInputs(const NodeFacts& node)
      : node_(node), facts_(node.input_count()), inputs_(node.inputs().begin(), node.inputs().end()) {}

  void set(size_t slot, Fact fact) { inputs_[slot] = &(facts_[slot] = std::move(fact)); }
  void set(size_t slot, const Tensor& tensor) { set(slot, Fact{tensor.type(), tensor}); }
  NodeFacts node() const { return node_.with_inputs(inputs_); }

 private:
  const NodeFacts& node_;
  std::vector<Fact> facts_;
  std::vector<const Fact*> inputs_;
};

class HostComputation {
 public:
  HostComputation(Rounding rounding, const Evaluate& evaluate, const StopCheck& stop_check)
      : rounding_(rounding), evaluate_(evaluate), stop_check_(stop_check), meter_(stop_check) {}

  Result<std::vector<Tensor>> compute(const NodeFacts& node) {
    const std::string& op = node.node().op;
    bool reads_strings = false;
    for (size_t slot = 0; slot < node.input_count(); ++slot) {
      if (!node.has_input(slot)) continue;
      reads_strings |= node.input(slot).dtype == DType::kString;
      if (node.input(slot).dtype == DType::kMaps && op != "ai.onnx.ml.CastMap" &&
          op != "ai.onnx.ml.DictVectorizer")
        return invalid("input {} is a map, but must be a tensor", slot);
    }
    if (is_cast_to_strings(node.node()) || (reads_strings && (op == "Cast" || op == "CastLike")))
      return cast(node).map([](const Tensor& output) { return std::vector{output}; });
    const StringOperands* operands = reads_strings ? string_operands_of(node.node()) : nullptr;
    return operands ? compute_with_ids(node, *operands) : compute_as_given(node);
  }

 private:
  Result<std::vector<Tensor>> compute_as_given(const NodeFacts& node) const {
    const OpRule& rule = rule_of(node.node());
    if (!rule.on_host) {
      CUELIGHT_ASSIGN(const Typing typing, infer_types(rule, node, rounding_, evaluate_));
      return evaluate_typed(rule, node, typing, evaluate_);
    }
    DType float_type = DType::kFloat32;
    ReplacedInputs inputs(node);
    for (size_t slot = 0; slot < node.input_count(); ++slot) {
      if (!node.has_input(slot) || !is_unrounded(node.input(slot).dtype)) continue;
      float_type = node.input(slot).dtype;
      inputs.set(slot, node.constant(slot)->reinterpreted(DType::kFloat32));
    }
    CUELIGHT_ASSIGN(std::vector<Tensor> tensors, rule.on_host(inputs.node(), stop_check_));
    if (tensors.size() < node.node().outputs.size())
      return invalid("it has {} outputs, and gives {}", node.node().outputs.size(), tensors.size());
    for (Tensor& tensor : tensors) {
      if (tensor.dtype() == DType::kFloat32) tensor = tensor.reinterpreted(float_type);
    }
    return tensors;
  }

  static Status check_string_inputs(const NodeFacts& node, const StringOperands& operands) {
    for (size_t slot = 0; slot < node.input_count(); ++slot) {
      if (!node.has_input(slot)) continue;
      const bool is_strings = node.input(slot).dtype == DType::kString;
      if (is_strings && !operands.has_input(slot)) return invalid("input {} may not be strings", slot);
      if (!is_strings && operands.has_input(slot))
        return invalid("input {} is {}, but another is strings", slot,
                       name_of(rounded(node.input(slot).dtype)));
    }
    return {};
  }

  Result<std::vector<Tensor>> compute_with_ids(const NodeFacts& node, const StringOperands& operands) {
    CUELIGHT_TRY(check_string_inputs(node, operands));
    const OpRule& rule = rule_of(node.node());
    ReplacedInputs inputs(node);
    if (rule.is_view || rule.from_types) {
      inputs.set(0, Fact{{DType::kInt64, node.input(0).shape}});
      CUELIGHT_ASSIGN(const Typing typing, infer_types(rule, inputs.node(), rounding_, evaluate_));
      if (rule.from_types) return evaluate_typed(rule, inputs.node(), typing, evaluate_);
      return std::vector{node.constant(0)->reshaped(typing.outputs[0].shape)};
    }
    if (node.attributes().real("value", 0) != 0) return invalid("strings cannot be padded with a number");
    StringIds ids;
    for (size_t slot = 0; slot < node.input_count(); ++slot) {
      if (!node.has_input(slot) || !operands.has_input(slot)) continue;
      CUELIGHT_ASSIGN(const Tensor own, ids.add(*node.constant(slot), meter_));
      inputs.set(slot, own);
    }
    if (operands.compares) CUELIGHT_TRY(ids.sort(meter_));
    CUELIGHT_ASSIGN(std::vector<Tensor> outputs, compute_as_given(inputs.node()));
    // By now the node's shapes and indices have been checked.
    if (const std::string reduction = node.attributes().text("reduction", "none"); reduction != "none") {
      if (reduction != "add") return invalid("strings cannot be scattered with reduction '{}'", reduction);
      CUELIGHT_ASSIGN(outputs[0], append_updates(node, inputs.node()));
      return outputs;
    }
    for (size_t slot = 0; slot < std::min(outputs.size(), operands.outputs); ++slot) {
      if (!node.has_output(slot)) continue;
      CUELIGHT_ASSIGN(outputs[slot], ids.strings(outputs[slot], meter_));
    }
    return outputs;
  }

  // A scatter that adds. Gathering the data's ids by the same indices tells where each update goes.
  Result<Tensor> append_updates(const NodeFacts& node, const NodeFacts& with_ids) {
    Node gather = node.node();
    gather.op = gather.op == "ScatterND" ? "GatherND" : "GatherElements";
    gather.inputs.pop_back();
    CUELIGHT_ASSIGN(const std::vector<Tensor> gathered,
                    compute_as_given({gather, with_ids.inputs().first(2)}));
    const std::span<const int64_t> targets = gathered[0].values<int64_t>();
    const Tensor& data = *node.constant(0);
    const Tensor& updates = *node.constant(2);

    // The updates of each element form a list, from `firsts` through `nexts`.
    constexpr int64_t kEnd = -1;
    CUELIGHT_ASSIGN(Tensor links, Tensor::allocate({DType::kInt64, {data.size() + std::ssize(targets)}}));
    const std::span<int64_t> firsts = links.mutable_values<int64_t>().first(data.size());
    const std::span<int64_t> nexts = links.mutable_values<int64_t>().subspan(data.size());
    CUELIGHT_TRY(meter_.in_chunks(data.size(), [&](int64_t begin, int64_t end) {
      std::ranges::fill(firsts.subspan(begin, end - begin), int64_t{kEnd});
    }));
    for (int64_t update = std::ssize(targets); update-- > 0;) {
      nexts[update] = std::exchange(firsts[targets[update] - 1], update);
      CUELIGHT_TRY(meter_.spend(1));
    }
    const auto size_at = [&](int64_t index) {
      size_t size = string_at(data, index).size();
      for (int64_t update = firsts[index]; update != kEnd; update = nexts[update])
        size += string_at(updates, update).size();
      return size;
    };
    return written_strings(data.shape(), meter_, size_at, [&](int64_t index, char* to) {
      to = std::ranges::copy(string_at(data, index), to).out;
      for (int64_t update = firsts[index]; update != kEnd; update = nexts[update])
        to = std::ranges::copy(string_at(updates, update), to).out;
      return to;
    });
  }

  Result<Tensor> cast(const NodeFacts& node) {
    Tensor input = *node.constant(0);
    CUELIGHT_ASSIGN(const DType to, node.has_input(1) ? rounded(node.input(1).dtype)
                                                      : element_type_attribute(node, "to", DType::kString));
    if (input.dtype() == to) return input;
    if (to == DType::kString) {
      CUELIGHT_ASSIGN(input, cast_tensor(input, widest_of_its_kind(rounded(input.dtype())), evaluate_));
      return numbers_to_strings(input, meter_);
    }
    CUELIGHT_ASSIGN(input, strings_to_numbers(input, widest_of_its_kind(to), meter_));
    // ONNX Runtime comes to the narrower floats by way of float32.
    if (is_floating(to) && to != DType::kFloat64) {
      CUELIGHT_ASSIGN(input, cast_tensor(input, DType::kFloat32, evaluate_));
    }
    ReplacedInputs inputs(node);
    inputs.set(0, input);
    CUELIGHT_ASSIGN(std::vector<Tensor> outputs, compute_as_given(inputs.node()));
    return std::move(outputs[0]);
  }

  Rounding rounding_;
  const Evaluate& evaluate_;
  const StopCheck& stop_check_;
  WorkMeter meter_;
};

}  // namespace

bool passes_strings_on(const Node& node, size_t output) {
  const StringOperands* operands = string_operands_of(node);
  return operands && output < operands->outputs;
}

bool is_cast_to_strings(const Node& node) {
  return node.op == "Cast" && node.attributes.integer("to", 0) == static_cast<int64_t>(DType::kString);
}

Result<std::vector<Tensor>> compute_between_stages(const NodeFacts& node, Rounding rounding,
                                                   const Evaluate& evaluate, const StopCheck& stop_check) {
  return HostComputation(rounding, evaluate, stop_check).compute(node);
}

}  // namespace cuelight
