#pragma once

#include "cuelight/runtime/compiler/target.h"
#include "cuelight/runtime/plan/plan.h"

// Arithmetic on float16 and bfloat16, the halves, has no rules or kernels of its own. Its kernels read and
// write float32, and the result is either rounded at once or passed on in an unrounded DType.

namespace cuelight {

enum class Rounding : bool {
  kAtOutputs,  // Of the model, and where a Cast asks for it.
  kEachNode,
};

// A GPU computes in float16, and so always rounds.
Rounding rounding_of(const PlanOptions& options, const Target& target);

struct Typing {
  Types outputs;  // One for each of the node's, within the limits.
  // The element types that the kernel reads and writes. Both are empty if they are those of the operands.
  std::vector<DType> reads;
  std::vector<DType> writes;
};

bool has_half_input(const NodeFacts& node);

// The node has the data of its rule's shape_inputs.
Result<Typing> infer_types(const OpRule& rule, const NodeFacts& node, Rounding rounding,
                           const Evaluate& evaluate);

// A node's inputs in other element types.
class RetypedInputs {
 public:
  // An input whose type changes loses its data, unless `with_data` asks for that to be converted.
  static Result<RetypedInputs> of(const NodeFacts& node, std::span<const DType> dtypes,
                                  const std::function<bool(size_t)>& with_data, const Evaluate& evaluate);

  NodeFacts node() const { return {*node_, inputs_}; }

 private:
  const Node* node_ = nullptr;
  std::vector<std::unique_ptr<Fact>> retyped_;
  std::vector<const Fact*> inputs_;
};

}  // namespace cuelight
