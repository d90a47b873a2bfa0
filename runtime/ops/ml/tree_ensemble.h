#pragma once

#include "cuelight/runtime/ops/ml/post_transform.h"
#include "cuelight/runtime/ops/rule.h"

namespace cuelight {

// Numbered as TreeEnsemble's attribute is.
enum class TreeAggregate : uint8_t { kAverage, kSum, kMin, kMax };

// What a node of any of the three operators says beside its trees. It is cheap to read for each schedule.
struct TreeEnsemble {
  enum class Kind : uint8_t { kRegressor, kClassifier, kVersion5 };

  Kind kind = Kind::kRegressor;
  int64_t rows = 0, features = 0;
  int64_t targets = 0;  // Or classes.
  TreeAggregate aggregate = TreeAggregate::kSum;
  PostTransform transform = PostTransform::kNone;
  bool in_doubles = false;  // Else it compares and sums in float32.
};

Result<TreeEnsemble> tree_ensemble_of(const NodeFacts& node);

}  // namespace cuelight
