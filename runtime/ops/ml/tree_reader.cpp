#include "cuelight/runtime/ops/ml/tree_reader.h"

#include <array>
#include <numeric>
#include <unordered_map>

#include "cuelight/runtime/support/printable.h"
#include "cuelight/runtime/support/work_limits.h"

namespace cuelight {
namespace {

// Places in the lists, and in a table of weights eight times as long, fit in 32 bits.
constexpr size_t kMostTreeItems = size_t{1} << 27;
constexpr size_t kTreeItemsPerStopCheck = 1 << 16;

// Numbered as TreeEnsemble's modes are. The older operators name the first six.
enum class BranchMode : uint8_t { kAtMost, kBelow, kAtLeast, kAbove, kEqual, kUnequal, kMember };
constexpr std::array<std::string_view, 6> kBranchModeNames = {"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE",
                                                              "BRANCH_GT",  "BRANCH_EQ", "BRANCH_NEQ"};

Status check_stop_at_item(size_t item) {
  return item % kTreeItemsPerStopCheck == 0 ? check_stop() : Status();
}

// The attributes that list one item each for the same things. The first one read gives their number.
class ParallelLists {
 public:
  explicit ParallelLists(const Attributes& attributes) : attributes_(attributes) {}

  template <class T = int64_t>
  Result<std::span<const T>> list(std::string_view name, bool may_be_empty = false) {
    const auto* found = attributes_.find<std::vector<T>>(name);
    const std::span<const T> items = found ? *found : std::span<const T>();
    if (!may_be_empty || !items.empty()) CUELIGHT_TRY(check_length(name, items.size()));
    return items;
  }

  // From a tensor, a list of floats, or the tensor that may stand in for that list.
  Result<std::vector<double>> numbers(const std::string& name) {
    const auto* floats = attributes_.find<std::vector<float>>(name);
    const auto* tensor = attributes_.find<Tensor>(name);
    if (!tensor) tensor = attributes_.find<Tensor>(name + "_as_tensor");
    if (floats && !floats->empty()) {
      if (tensor && tensor->size() > 0) return invalid("it has both {0} and {0}_as_tensor", name);
      CUELIGHT_TRY(check_length(name, floats->size()));
      return std::vector<double>(floats->begin(), floats->end());
    }
    if (tensor && tensor->dtype() == DType::kString)
      return invalid("{} must hold numbers, not strings", name);
    const int64_t count = tensor ? tensor->size() : 0;
    CUELIGHT_TRY(check_length(name, count));
    std::vector<double> values(count);
    for (int64_t index = 0; index < count; ++index) values[index] = tensor->as_double(index);
    return values;
  }

 private:
  Status check_length(std::string_view name, size_t length) {
    if (length > kMostTreeItems)
      return unsupported("{} has {} items, and the limit is {}", name, length, kMostTreeItems);
    if (first_.empty()) {
      first_ = name;
      length_ = length;
    }
    if (length == length_) return {};
    return invalid("{} has {} items, but {} has {}", name, length, first_, length_);
  }

  const Attributes& attributes_;
  std::string first_;
  size_t length_ = 0;
};

// Restates a mode as one of the three tests. `branch` has the file's links, threshold and way for a NaN.
void set_branch_test(Forest::Branch& branch, BranchMode mode) {
  using Test = Forest::Branch::Test;
  using enum BranchMode;
  if (mode == kUnequal) branch.nan_is_true = true;
  const bool is_nan = std::isnan(branch.threshold);
  if (mode == kUnequal || (!is_nan && (mode == kAtLeast || mode == kAbove))) {
    std::swap(branch.if_true, branch.if_false);
    branch.nan_is_true = !branch.nan_is_true;
  }
  if (!is_nan && (mode == kEqual || mode == kUnequal)) branch.members = {branch.threshold};
  // No number compares true with a NaN, as none is among no members.
  branch.test = is_nan || mode >= kEqual            ? Test::kAmong
                : mode == kAtMost || mode == kAbove ? Test::kAtMost
                                                    : Test::kBelow;
}

Status check_tree_feature(int64_t feature) {
  if (feature >= 0 && feature < INT32_MAX) return {};
  return invalid("nodes_featureids has {}, which is no feature", feature);
}

Result<Forest::Weight> tree_weight(std::string_view list, int64_t target, double value, int64_t targets) {
  if (target >= 0 && target < targets) return Forest::Weight{static_cast<int32_t>(target), value};
  return invalid("{} has {}, but must be from 0 to {}", list, target, targets - 1);
}

// Fills `bottom_up`. Without recursion, as a tree may be as deep as it is large.
Status order_branches(Forest& forest, const std::function<std::string(Forest::Link)>& name_branch) {
  enum class Visit : uint8_t { kNotYet, kOnPath, kDone };
  std::vector<Visit> visits(forest.branches.size());
  const auto is_pending = [&](Forest::Link link) { return link >= 0 && visits[link] != Visit::kDone; };
  std::vector<Forest::Link> path;
  for (const Forest::Link root : forest.roots) {
    if (is_pending(root)) path.push_back(root);
    while (!path.empty()) {
      const Forest::Link at = path.back();
      visits[at] = Visit::kOnPath;
      const Forest::Branch& branch = forest.branches[at];
      const Forest::Link next = is_pending(branch.if_true) ? branch.if_true : branch.if_false;
      if (is_pending(next)) {
        if (visits[next] == Visit::kOnPath) return invalid("{} is on a cycle", name_branch(next));
        path.push_back(next);
        continue;
      }
      CUELIGHT_TRY(check_stop_at_item(forest.bottom_up.size()));
      visits[at] = Visit::kDone;
      forest.bottom_up.push_back(at);
      path.pop_back();
    }
  }
  return {};
}

// The older operators spell a set of categories as a chain of tests for equality.
void join_equality_chains(Forest& forest) {
  std::vector<int32_t> parents(forest.branches.size());
  const auto count_parent = [&](Forest::Link link) {
    if (link >= 0) ++parents[link];
  };
  std::ranges::for_each(forest.roots, count_parent);
  for (const Forest::Link link : forest.bottom_up) {
    count_parent(forest.branches[link].if_true);
    count_parent(forest.branches[link].if_false);
  }
  for (auto link = forest.bottom_up.rbegin(); link != forest.bottom_up.rend(); ++link) {
    Forest::Branch& branch = forest.branches[*link];
    if (parents[*link] == 0 || branch.test != Forest::Branch::Test::kAmong) continue;
    while (branch.if_false >= 0 && parents[branch.if_false] == 1) {
      const Forest::Branch& next = forest.branches[branch.if_false];
      if (next.test != branch.test || next.feature != branch.feature || next.if_true != branch.if_true) break;
      branch.members.insert(branch.members.end(), next.members.begin(), next.members.end());
      branch.nan_is_true |= next.nan_is_true;
      parents[branch.if_false] = 0;
      branch.if_false = next.if_false;
    }
  }
  std::erase_if(forest.bottom_up, [&](Forest::Link link) { return parents[link] == 0; });
}

// Finds a node of the older operators by its tree's id and its own.
class TreeNodeIndex {
 public:
  static Result<TreeNodeIndex> of(std::span<const int64_t> trees, std::span<const int64_t> ids) {
    TreeNodeIndex index;
    index.ids_ = ids;
    index.by_id_.resize(ids.size());
    std::iota(index.by_id_.begin(), index.by_id_.end(), 0);
    const auto id_at = [&](int32_t place) { return ids[place]; };
    for (size_t first = 0, end = 0; first < ids.size(); first = end) {
      while (end < ids.size() && trees[end] == trees[first]) ++end;
      if (!index.trees_.emplace(trees[first], std::pair(first, end - first)).second)
        return invalid("the nodes of tree {} are not listed together", trees[first]);
      const std::span places = std::span(index.by_id_).subspan(first, end - first);
      if (!std::ranges::is_sorted(places, {}, id_at)) std::ranges::sort(places, {}, id_at);
      if (const auto twice = std::ranges::adjacent_find(places, {}, id_at); twice != places.end())
        return invalid("tree {} has two nodes with the id {}", trees[first], ids[*twice]);
    }
    return index;
  }

  // Its place in the lists. An error names the `list` that has the id.
  Result<int32_t> find(std::string_view list, int64_t tree, int64_t id) const {
    if (const auto range = trees_.find(tree); range != trees_.end()) {
      const std::span places = std::span(by_id_).subspan(range->second.first, range->second.second);
      if (id >= 0 && id < std::ssize(places) && ids_[places[id]] == id) return places[id];
      const auto found = std::ranges::lower_bound(places, id, {}, [&](int32_t place) { return ids_[place]; });
      if (found != places.end() && ids_[*found] == id) return *found;
    }
    return invalid("{} names node {} of tree {}, which does not exist", list, id, tree);
  }

 private:
  std::span<const int64_t> ids_;
  std::vector<int32_t> by_id_;
  std::unordered_map<int64_t, std::pair<size_t, size_t>> trees_;  // The first place, and the count.
};

Status read_leaf_weights(const Attributes& attributes, const TreeEnsemble& ensemble,
                         const TreeNodeIndex& index, std::span<const Forest::Link> links, Forest& forest) {
  const std::string prefix = ensemble.kind == TreeEnsemble::Kind::kClassifier ? "class_" : "target_";
  const std::string ids_name = prefix + "nodeids", targets_name = prefix + "ids";
  ParallelLists lists(attributes);
  CUELIGHT_ASSIGN(const std::span targets, lists.list(targets_name));
  CUELIGHT_ASSIGN(const std::span trees, lists.list(prefix + "treeids"));
  CUELIGHT_ASSIGN(const std::span ids, lists.list(ids_name));
  CUELIGHT_ASSIGN(const std::vector<double> values, lists.numbers(prefix + "weights"));
  forest.weighs_one_target =
      !targets.empty() && std::ranges::count(targets, targets[0]) == std::ssize(targets);
  forest.has_negative_weight = std::ranges::any_of(values, [](double value) { return value < 0; });

  // Old converters also gave weights to branches, which count for nothing.
  std::vector<Forest::Link> owners(ids.size());
  for (size_t item = 0; item < ids.size(); ++item) {
    CUELIGHT_TRY(check_stop_at_item(item));
    CUELIGHT_ASSIGN(const int32_t place, index.find(ids_name, trees[item], ids[item]));
    owners[item] = links[place];
    if (owners[item] < 0) ++forest.leaves[~owners[item]].count;
  }
  // With one target, ONNX Runtime reads a leaf's first weight alone, and 0 if it has none.
  const bool has_one_each = ensemble.targets == 1;
  int32_t total = 0;
  for (Forest::Leaf& leaf : forest.leaves) {
    leaf.first = total;
    total += has_one_each ? 1 : leaf.count;
    leaf.count = 0;
  }
  forest.weights.resize(total);
  for (size_t item = 0; item < ids.size(); ++item) {
    if (owners[item] >= 0) continue;
    CUELIGHT_ASSIGN(const Forest::Weight weight,
                    tree_weight(targets_name, targets[item], values[item], ensemble.targets));
    Forest::Leaf& leaf = forest.leaves[~owners[item]];
    if (!has_one_each || leaf.count == 0) forest.weights[leaf.first + leaf.count++] = weight;
  }
  if (has_one_each) {
    for (Forest::Leaf& leaf : forest.leaves) leaf.count = 1;
  }
  return {};
}

Result<std::vector<double>> read_base_values(const Attributes& attributes, const TreeEnsemble& ensemble) {
  CUELIGHT_ASSIGN(std::vector<double> values, ParallelLists(attributes).numbers("base_values"));
  const bool is_binary = ensemble.kind == TreeEnsemble::Kind::kClassifier && ensemble.targets == 2;
  if (values.empty() || std::ssize(values) == ensemble.targets || (is_binary && values.size() == 1))
    return values;
  return invalid("base_values has {} items, but must have {} or none", values.size(), ensemble.targets);
}

// TreeEnsembleRegressor and TreeEnsembleClassifier list branches and leaves together, and link them by ids.
Result<Forest> read_forest_by_ids(const Attributes& attributes, const TreeEnsemble& ensemble) {
  ParallelLists lists(attributes);
  CUELIGHT_ASSIGN(const std::span ids, lists.list("nodes_nodeids"));
  CUELIGHT_ASSIGN(const std::span trees, lists.list("nodes_treeids"));
  CUELIGHT_ASSIGN(const std::span modes, lists.list<std::string>("nodes_modes"));
  CUELIGHT_ASSIGN(const std::span features, lists.list("nodes_featureids"));
  CUELIGHT_ASSIGN(const std::span true_ids, lists.list("nodes_truenodeids"));
  CUELIGHT_ASSIGN(const std::span false_ids, lists.list("nodes_falsenodeids"));
  CUELIGHT_ASSIGN(const std::span tracks, lists.list("nodes_missing_value_tracks_true", true));
  CUELIGHT_ASSIGN(const std::vector<double> thresholds, lists.numbers("nodes_values"));
  CUELIGHT_ASSIGN(const TreeNodeIndex index, TreeNodeIndex::of(trees, ids));

  Forest forest;
  std::vector<Forest::Link> links(ids.size());
  Forest::Link branches = 0, leaves = 0;
  for (size_t place = 0; place < ids.size(); ++place) {
    links[place] = modes[place] == "LEAF" ? ~leaves++ : branches++;
    // A tree's root is the node that is listed first, whatever its id.
    if (place == 0 || trees[place] != trees[place - 1]) forest.roots.push_back(links[place]);
  }
  forest.leaves.resize(leaves);
  forest.branches.resize(branches);
  for (size_t place = 0; place < ids.size(); ++place) {
    CUELIGHT_TRY(check_stop_at_item(place));
    if (links[place] < 0) continue;
    const auto* mode = std::ranges::find(kBranchModeNames, modes[place]);
    if (mode == kBranchModeNames.end())
      return invalid("nodes_modes has '{}', which is no mode of a node", printable(modes[place]));
    CUELIGHT_TRY(check_tree_feature(features[place]));
    CUELIGHT_ASSIGN(const int32_t if_true, index.find("nodes_truenodeids", trees[place], true_ids[place]));
    CUELIGHT_ASSIGN(const int32_t if_false, index.find("nodes_falsenodeids", trees[place], false_ids[place]));
    Forest::Branch& branch = forest.branches[links[place]];
    branch = {.feature = features[place],
              .if_true = links[if_true],
              .if_false = links[if_false],
              .nan_is_true = !tracks.empty() && tracks[place] == 1,
              .threshold = thresholds[place]};
    set_branch_test(branch, static_cast<BranchMode>(mode - kBranchModeNames.begin()));
  }
  CUELIGHT_TRY(read_leaf_weights(attributes, ensemble, index, links, forest));
  CUELIGHT_ASSIGN(forest.base_values, read_base_values(attributes, ensemble));
  CUELIGHT_TRY(order_branches(forest, [&](Forest::Link link) {
    const size_t place = std::ranges::find(links, link) - links.begin();
    return fmt::format("node {} of tree {}", ids[place], trees[place]);
  }));
  return forest;
}

// TreeEnsemble lists branches and leaves apart, and links them by their places.
Result<Forest> read_forest_by_places(const Attributes& attributes, const TreeEnsemble& ensemble) {
  Forest forest;
  ParallelLists leaf_lists(attributes);
  CUELIGHT_ASSIGN(const std::span targets, leaf_lists.list("leaf_targetids"));
  CUELIGHT_ASSIGN(const std::vector<double> values, leaf_lists.numbers("leaf_weights"));
  for (int32_t leaf = 0; leaf < std::ssize(targets); ++leaf) {
    CUELIGHT_ASSIGN(const Forest::Weight weight,
                    tree_weight("leaf_targetids", targets[leaf], values[leaf], ensemble.targets));
    forest.weights.push_back(weight);
    forest.leaves.push_back({leaf, 1});
  }

  ParallelLists lists(attributes);
  CUELIGHT_ASSIGN(const std::span features, lists.list("nodes_featureids"));
  CUELIGHT_ASSIGN(const std::span true_ids, lists.list("nodes_truenodeids"));
  CUELIGHT_ASSIGN(const std::span false_ids, lists.list("nodes_falsenodeids"));
  CUELIGHT_ASSIGN(const std::span true_leaves, lists.list("nodes_trueleafs"));
  CUELIGHT_ASSIGN(const std::span false_leaves, lists.list("nodes_falseleafs"));
  CUELIGHT_ASSIGN(const std::span tracks, lists.list("nodes_missing_value_tracks_true", true));
  CUELIGHT_ASSIGN(const std::vector<double> modes, lists.numbers("nodes_modes"));
  CUELIGHT_ASSIGN(const std::vector<double> thresholds, lists.numbers("nodes_splits"));
  CUELIGHT_ASSIGN(const std::vector<double> members, ParallelLists(attributes).numbers("membership_values"));
  const auto link_to = [&](std::string_view list, int64_t id, bool is_leaf) -> Result<Forest::Link> {
    const int64_t count = std::ssize(is_leaf ? targets : features);
    if (id >= 0 && id < count) return static_cast<Forest::Link>(is_leaf ? ~id : id);
    return invalid("{} names {} {}, but there are {}", list, is_leaf ? "leaf" : "node", id, count);
  };

  auto next_member = members.begin();
  forest.branches.resize(features.size());
  for (size_t place = 0; place < features.size(); ++place) {
    CUELIGHT_TRY(check_stop_at_item(place));
    CUELIGHT_TRY(check_tree_feature(features[place]));
    const bool is_mode = modes[place] >= 0 && modes[place] <= static_cast<int>(BranchMode::kMember);
    if (!is_mode) return invalid("nodes_modes has {}, but must be from 0 to 6", modes[place]);
    const auto mode = static_cast<BranchMode>(static_cast<int>(modes[place]));
    Forest::Branch& branch = forest.branches[place];
    branch = {.feature = features[place],
              .nan_is_true = !tracks.empty() && tracks[place] == 1,
              .threshold = thresholds[place]};
    CUELIGHT_ASSIGN(branch.if_true, link_to("nodes_truenodeids", true_ids[place], true_leaves[place] != 0));
    CUELIGHT_ASSIGN(branch.if_false,
                    link_to("nodes_falsenodeids", false_ids[place], false_leaves[place] != 0));
    set_branch_test(branch, mode);
    if (mode != BranchMode::kMember) continue;
    if (next_member == members.end()) return invalid("membership_values has no set for node {}", place);
    const auto end = std::find_if(next_member, members.end(), [](double value) { return std::isnan(value); });
    branch.members.assign(next_member, end);
    next_member = end == members.end() ? end : end + 1;
  }

  CUELIGHT_ASSIGN(const std::span roots, ParallelLists(attributes).list("tree_roots"));
  for (const int64_t root : roots) {
    CUELIGHT_ASSIGN(const Forest::Link link, link_to("tree_roots", root, false));
    forest.roots.push_back(link);
  }
  CUELIGHT_TRY(order_branches(forest, [](Forest::Link link) { return fmt::format("node {}", link); }));
  return forest;
}

}  // namespace

Result<Forest> read_forest(const Attributes& attributes, const TreeEnsemble& ensemble) {
  Result<Forest> forest = ensemble.kind == TreeEnsemble::Kind::kVersion5
                              ? read_forest_by_places(attributes, ensemble)
                              : read_forest_by_ids(attributes, ensemble);
  if (forest) join_equality_chains(*forest);
  return forest;
}

}  // namespace cuelight
