#pragma once

#include "cuelight/runtime/compiler/infer.h"
#include "cuelight/runtime/ops/forms.h"

namespace cuelight {

// One node, or several that were fused: a step whose operands have no place in memory yet.
struct Operation {
  Form form;
  NodeId main = kNoNode;
  std::vector<NodeId> nodes;  // Empty once it has been fused into another.
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  bool may_fuse = true;               // Not if its result is rounded to 16 bits.
  std::vector<Operation> expansion;   // What computes it in place of a kernel, if anything.
  std::shared_ptr<const Node> inner;  // For one of those, in place of `main`.
};

enum class OperationId : uint32_t {};
constexpr OperationId kNoOperation = kNone<OperationId>;

// What is left for a run to compute, as the fusions see and rewrite it.
class Dataflow {
 public:
  Dataflow(const Graph& graph, Facts facts);

  const Graph& graph() const { return graph_; }
  Facts& facts() { return facts_; }
  const Facts& facts() const { return facts_; }
  Table<OperationId, Operation>& operations() { return operations_; }
  const Table<OperationId, Operation>& operations() const { return operations_; }
  const Operation& operator[](OperationId id) const { return operations_[id]; }
  const Node& node(OperationId id) const { return graph_.nodes[operations_[id].main]; }
  const Fact& fact(ValueId value) const { return facts_[value]; }
  const Shape& shape(ValueId value) const { return facts_[value].type.shape; }

  // Whether `id` is a lone node with this operator and one float32 output, which is all that fusions take.
  bool is(OperationId id, std::string_view op) const;
  OperationId producer(ValueId value) const { return producers_[value]; }
  // The one operation that reads a value, if it does so once and the value is no model output.
  OperationId sole_user(ValueId value) const;
  // Of an operation with two inputs.
  ValueId other_input(OperationId id, ValueId one) const;
  // Of a float32 constant with one element.
  std::optional<float> scalar(ValueId value) const;

  bool is_read(ValueId value) const { return readers_[value].count > 0; }
  // For a value that something other than an operation reads, so that no fusion removes it.
  void keep(ValueId value);

  ValueId add_value(Fact fact);
  void replace(OperationId id, Operation operation);
  // As float32.
  Result<ValueId> add_constant(const std::vector<double>& values);
  // Replaces `members` by `fused`, unless something else reads a tensor that this would remove.
  // Fills in fused.nodes.
  bool fuse(std::vector<OperationId> members, Operation fused);
  // Puts `fused` in the place of `id`, where its inputs are there. It takes over each of `others` whose
  // output it writes or nothing reads any more. The rest stay, and it repeats their work.
  void absorb(OperationId id, std::vector<OperationId> others, Operation fused);

 private:
  // The sum of the readers' ids is the reader's id when there is one, and needs no list.
  struct Readers {
    uint32_t count = 0;
    uint64_t id_sum = 0;
  };
  void count_reads(OperationId id, int change);

  const Graph& graph_;
  Facts facts_;
  Table<OperationId, Operation> operations_;
  Table<ValueId, OperationId> producers_;
  Table<ValueId, Readers> readers_;
};

}  // namespace cuelight
