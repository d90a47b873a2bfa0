#pragma once

#include "cuelight/runtime/graph/graph.h"

namespace cuelight {

// How a tensor of a joined run stands to the same tensor of a lone run.
struct RowRelation {
  enum class Kind : uint8_t {
    kOther,  // Such as a list of sizes that has the number of rows.
    kSame,
    kRows,  // Cut evenly along `axis`, its pieces are those of the lone runs.
  };
  Kind kind = Kind::kOther;
  int64_t axis = 0;
};

struct RowOperand {
  RowRelation relation;
  const Shape* shape = nullptr;  // In the joined run. Null if it is omitted.
  const Tensor* data = nullptr;  // If that is known ahead.
};

// Whether a node keeps its inputs' rows apart, in their order, along `axis` of this output. That is the only
// axis whose size follows the rows. An operator is here only if its kernel sums a row alike in any batch.
bool keeps_rows_apart(const Node& node, std::span<const RowOperand> inputs, const Shape& output,
                      int64_t axis);

}  // namespace cuelight
