#pragma once

#include <array>
#include <bit>

#include "cuelight/devices/cpu/kernel.h"
#include "cuelight/runtime/ops/ml/tree_reader.h"

// Trees compiled so that a step down one is the same few instructions, with no jump, whatever the node's
// mode: each feature becomes an integer key, and each node asks only whether a key is above its own.

namespace cuelight::cpu {

template <class Real>
using TreeKey = std::conditional_t<std::is_same_v<Real, float>, uint32_t, uint64_t>;

// Keys order as the numbers do, and both zeros have the same. That leaves the least and the greatest for NaN.
template <class Real>
TreeKey<Real> tree_key(Real value) {
  using Key = TreeKey<Real>;
  constexpr int kSignBit = 8 * sizeof(Key) - 1;
  const auto bits = std::bit_cast<Key>(value + Real{0});
  return bits ^ (-(bits >> kSignBit) | Key{1} << kSignBit);
}

// A score starts as -0, and no weight is that. So it stays -0 just if no tree has scored it.
template <class Real>
constexpr Real kUnscored = -Real{0};
template <class Real>
bool is_unscored(Real score) {
  return std::bit_cast<TreeKey<Real>>(score) == std::bit_cast<TreeKey<Real>>(kUnscored<Real>);
}

// Trees that a row goes down side by side, so that the loads of one hide the latency of the others'. With
// more, their places would not fit in registers.
constexpr int kTreeLanes = 12;
// A row of weights is a whole number of these.
constexpr int64_t kTreeTargetsPerVector = 4;

template <class Real>
struct TreeTable {
  using Key = TreeKey<Real>;

  // The next node is `children`, or its sibling if the row's key in `column` is above `key`. Column 0 is 0 in
  // every row, so a leaf, which reads that and is its own child, is never left. Its `key` is its value.
  //
  // The fields of two siblings alternate in `nodes`, so the second's place is the first's plus 1.
  enum Field : uint8_t { kColumn = 0, kKey = 2, kChildren = 4, kPairLength = 6 };
  // One for each feature that is read, or two if nodes send its NaNs both ways. They are numbered from 1.
  struct Column {
    Key nan_key;
    uint32_t feature;
  };
  struct Group {
    uint32_t roots;  // The first pair of its kTreeLanes roots. Spare ones are leaves that score nothing.
    uint32_t depth;
    uint32_t target;  // For Leaves::kOneWeight.
  };
  struct Weight {
    Real value;
    int32_t target;  // Negative at the end of a list.
  };
  // What a leaf's value is. The first two are only for sums.
  enum class Leaves : uint8_t {
    kOneWeight,  // Its weight's bits, where each tree has one target: as in boosting.
    kRows,       // The start in `rows` of a weight for each target: as in a random forest.
    kLists,      // The start of its list in `lists`.
  };

  PackedWeights memory;  // Of all the spans.
  std::span<const Key> nodes;
  std::span<const Column> columns;
  std::span<const Group> groups;  // Each target's trees keep the file's order, and so does its sum.
  std::span<const Real> rows;
  std::span<const Weight> lists;
  std::span<const Real> base_values;
  std::span<const int64_t> labels;
  Leaves leaves = Leaves::kLists;
  int64_t trees = 0;
  int64_t features = 0;                                         // One more than the last that is read.
  bool weighs_one_target = false, has_negative_weight = false;  // As in Forest.
};

// `recipe` is for Binding::pack().
template <class Real>
Result<TreeTable<Real>> compile_trees(const Binding& binding, const TreeEnsemble& ensemble,
                                      std::string_view recipe);

// Takes a row down the trees of a group, and gives the leaves' values.
template <class Real>
[[gnu::always_inline]] inline std::array<TreeKey<Real>, kTreeLanes> find_leaves(
    const TreeKey<Real>* nodes, const typename TreeTable<Real>::Group& group, const TreeKey<Real>* keys) {
  using Table = TreeTable<Real>;
  std::array<size_t, kTreeLanes> at;
#pragma GCC unroll 16
  for (int lane = 0; lane < kTreeLanes; ++lane)
    at[lane] = size_t{group.roots} + lane / 2 * Table::kPairLength + lane % 2;
  for (uint32_t level = group.depth; level > 0; --level) {
    TreeKey<Real> columns = 0;
#pragma GCC unroll 16
    for (int lane = 0; lane < kTreeLanes; ++lane) {
      const TreeKey<Real>* node = nodes + at[lane];
      columns |= node[Table::kColumn];
      at[lane] = node[Table::kChildren] + (keys[node[Table::kColumn]] > node[Table::kKey] ? 1U : 0U);
    }
    if (columns == 0) break;
  }
  std::array<TreeKey<Real>, kTreeLanes> values;
#pragma GCC unroll 16
  for (int lane = 0; lane < kTreeLanes; ++lane) values[lane] = nodes[at[lane] + Table::kKey];
  return values;
}

}  // namespace cuelight::cpu
