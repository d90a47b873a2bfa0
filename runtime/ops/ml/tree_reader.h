#pragma once

#include "cuelight/runtime/ops/ml/tree_ensemble.h"

namespace cuelight {

// The trees of any of the three operators, checked and in one form. Branches may share what is below them.
struct Forest {
  // A place in `branches`, or the complement of one in `leaves`.
  using Link = int32_t;

  struct Branch {
    enum class Test : uint8_t { kAtMost, kBelow, kAmong };

    int64_t feature = 0;
    Link if_true = 0, if_false = 0;
    Test test = Test::kAtMost;
    bool nan_is_true = false;
    double threshold = 0;
    std::vector<double> members;  // For kAmong. Neither these nor the threshold are NaN.
  };
  struct Weight {
    int32_t target = 0;
    double value = 0;
  };
  struct Leaf {
    int32_t first = 0, count = 0;  // In `weights`.
  };

  std::span<const Weight> weights_of(const Leaf& leaf) const {
    return std::span(weights).subspan(leaf.first, leaf.count);
  }

  std::vector<Link> roots;
  std::vector<Branch> branches;
  std::vector<Link> bottom_up;  // The branches that a root leads to, each after those below it.
  std::vector<Leaf> leaves;
  std::vector<Weight> weights;
  std::vector<double> base_values;
  // These decide how two classes are scored. They cover all weights in the file, whether a leaf has them or
  // not.
  bool weighs_one_target = false;
  bool has_negative_weight = false;
};

// It takes time in proportion to the trees.
Result<Forest> read_forest(const Attributes& attributes, const TreeEnsemble& ensemble);

}  // namespace cuelight
