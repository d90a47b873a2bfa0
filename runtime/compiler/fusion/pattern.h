#pragma once

#include <array>

#include "cuelight/runtime/compiler/fusion/cut_constraints.h"
#include "cuelight/runtime/compiler/fusion/dataflow.h"

namespace cuelight {

// An expression to look for, from its result backwards. Add and Mul match in either order.
struct Pattern {
  enum class Kind : uint8_t { kCapture, kNumber, kOperator, kOneOf };
  Kind kind = Kind::kOneOf;
  std::string_view op;
  std::vector<Pattern> parts;
  size_t capture = 0;
  double number = 0;
};

// Any value, and the same one wherever the index recurs.
Pattern capture(size_t index);
// A one-element constant that equals this as far as its type can tell.
Pattern number(double value);
// Further inputs of the node are left for the caller to check.
Pattern op_of(std::string_view op, std::vector<Pattern> inputs);
Pattern one_of(std::vector<Pattern> choices);

struct Match {
  std::array<ValueId, 2> captures = {kNoValue, kNoValue};
  std::vector<OperationId> members;
};

std::optional<Match> match(const Dataflow& flow, const Pattern& pattern, ValueId result);

// Joins, and returns, every node that a match ending in `last` could have. It goes by the operators alone.
std::vector<NodeId> keep_together_matches(CutConstraints& constraints, const Pattern& pattern, NodeId last);

}  // namespace cuelight
