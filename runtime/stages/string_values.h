#pragma once

#include "cuelight/runtime/graph/graph.h"

namespace cuelight {

bool has_strings_or_maps(const Port& port);

// The values that hold strings or maps, also inside a sequence or an optional. No arena can hold them.
class StringValues {
 public:
  explicit StringValues(const Graph& graph);

  bool contains(ValueId value) const { return value != kNoValue && is_member_[value]; }
  // Such a node runs between stages, and is not folded.
  bool are_used_by(const Node& node) const;

 private:
  Table<ValueId, bool> is_member_;
};

}  // namespace cuelight
