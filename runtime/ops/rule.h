#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "cuelight/runtime/graph/graph.h"

namespace cuelight {

// What is known of a tensor before a run.
struct Fact {
  TensorType type;
  std::optional<Tensor> data;  // For weights, and for what follows from weights and shapes.
};

// The base of what a rule's `prepare` makes of a node's attributes. Runs read it at the same time. It does
// not outlive the node, so it may hold views of the attributes.
struct Prepared {
  virtual ~Prepared() = default;
};
using PreparedPtr = std::unique_ptr<const Prepared>;

// A node with the facts of its inputs. Rules and kernels read attributes through the same functions of it.
class NodeFacts {
 public:
  NodeFacts(const Node& node, std::span<const Fact* const> inputs, const Prepared* prepared = nullptr)
      : node_(node), inputs_(inputs), prepared_(prepared) {}

  const Node& node() const { return node_; }
  int opset() const { return node_.opset; }
  const Attributes& attributes() const { return node_.attributes; }

  std::span<const Fact* const> inputs() const { return inputs_; }
  size_t input_count() const { return inputs_.size(); }
  bool has_input(size_t index) const { return index < inputs_.size() && inputs_[index]; }
  const TensorType& input(size_t index) const { return inputs_[index]->type; }
  // Null unless the input is there and its data is known.
  const Tensor* constant(size_t index) const {
    return has_input(index) && inputs_[index]->data ? &*inputs_[index]->data : nullptr;
  }
  bool has_output(size_t index) const {
    return index < node_.outputs.size() && node_.outputs[index] != kNoValue;
  }
  NodeFacts with_inputs(std::span<const Fact* const> inputs) const { return {node_, inputs, prepared_}; }
  // In `on_host`: what the rule's `prepare` returned, which is a T.
  template <class T>
  const T& prepared() const {
    return static_cast<const T&>(*prepared_);
  }

 private:
  const Node& node_;
  std::span<const Fact* const> inputs_;
  const Prepared* prepared_;
};

using Types = std::vector<TensorType>;

// How an operator takes part in keeping feature maps channels-last.
enum class LayoutUse : uint8_t {
  kPlain,         // All operands are in ONNX's layout.
  kChannelsLast,  // The first input and all outputs are channels-last; other inputs are plain.
  kAny,           // All operands are in one layout, whichever the compiler picks: see storage_shape().
};

struct AttributeRule {
  std::string_view name;
  AttributeKind kind;
  bool required = false;
};

constexpr int kVariadic = 1 << 20;
struct Arity {
  int min = 1;  // The first `min` may not be omitted; nor may any of a variadic list.
  int max = 1;
};

// Fails once the run is cancelled or past its deadline. Long work calls it every millisecond or so.
using StopCheck = std::function<Status()>;

class Expansion;

struct CustomOperator;

// All that the compiler knows of an operator.
struct OpRule {
  std::string_view name;
  int since = 1;  // The oldest opset whose meaning the rule and the kernels implement.
  Arity inputs;
  Arity outputs;
  std::vector<AttributeRule> attributes;  // Of all opsets. Any other attribute is an error.
  // What a user registered, which then lists the attributes. Such a node is never folded: it may have state.
  const CustomOperator* custom = nullptr;

  // Checks the inputs' types and shapes, so that no kernel has to, and gives a type for each output of the
  // node. The caller names the node in errors, and applies check_limits to the types.
  Result<Types> (*infer)(const NodeFacts&) = nullptr;
  // The inputs whose data `infer` reads. It is only called once constant() has them.
  std::vector<size_t> shape_inputs;
  // For an operator that reads only its input's type, such as Shape: its one output. It has no kernel.
  Result<Tensor> (*from_types)(const NodeFacts&) = nullptr;
  // The first output is the first input's bytes. A node with no other output needs no kernel.
  bool is_view = false;
  // Its output is the bytes of this input of the graph, which its kernel changes and nothing else reads.
  std::optional<size_t> overwritten_input;
  LayoutUse layout = LayoutUse::kPlain;
  // Multiply-adds, where they far outnumber the elements read and written.
  double (*multiply_adds)(const NodeFacts&, const TensorType& output) = nullptr;
  // In place of a kernel: spells out a node that `infer` has passed in other operators. See expansion.h.
  Status (*expand)(const NodeFacts&, Expansion&) = nullptr;

  // In place of `infer` and a kernel, where the size of an output is known only once it is computed, as for
  // NonZero. It runs between two stages, has the data of all inputs, and gives a tensor for each output.
  Result<std::vector<Tensor>> (*on_host)(const NodeFacts&, const StopCheck&) = nullptr;
  // For `on_host`: checks the attributes and builds tables from them, once when the model is loaded.
  Result<PreparedPtr> (*prepare)(const Node&) = nullptr;
  // For `on_host`: whether an output holds strings, or maps of any type. Its readers then run between stages.
  bool (*gives_strings)(const Node&, size_t output) = nullptr;
  // Control flow, sequences and optionals, which runtime/stages/ carries out itself.
  bool is_interpreted = false;
  std::vector<std::string_view> bodies;  // The attributes that hold its subgraphs, all required.
  // After its own inputs it has int64 scalars that its numbers follow from: see add_random_keys().
  bool is_random = false;

  bool runs_between_stages() const { return on_host || is_interpreted; }
};

using Rules = std::vector<OpRule>;

// The domain of operators that only cuelight itself puts in a graph or an expansion.
constexpr std::string_view kInternalDomain = "cuelight.";

// Of a built-in operator, or null.
const OpRule* find_rule(std::string_view op);
// Null for a node whose operator is not supported.
inline const OpRule* find_rule(const Node& node) {
  return node.custom_rule ? node.custom_rule.get() : find_rule(node.op);
}
// Of a node that has passed check_graph.
inline const OpRule& rule_of(const Node& node) { return *find_rule(node); }
// The built-in ones, sorted by name.
std::span<const OpRule> all_rules();

}  // namespace cuelight
