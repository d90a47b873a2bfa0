#include "cuelight/devices/cpu/kernels/ml/tree_table.h"

#include <unordered_map>

#include "cuelight/runtime/support/round_up.h"
#include "cuelight/runtime/support/work_limits.h"

namespace cuelight::cpu {
namespace {

constexpr int32_t kSeveralTreeTargets = -1;

// For each tree, the target of which each of its leaves has the one weight, or kSeveralTreeTargets.
std::vector<int32_t> targets_of_trees(const Forest& forest) {
  std::vector<int32_t> of_branches(forest.branches.size());
  const auto target_below = [&](Forest::Link link) {
    if (link >= 0) return of_branches[link];
    const std::span weights = forest.weights_of(forest.leaves[~link]);
    return weights.size() == 1 ? weights[0].target : kSeveralTreeTargets;
  };
  for (const Forest::Link link : forest.bottom_up) {
    const Forest::Branch& branch = forest.branches[link];
    const int32_t target = target_below(branch.if_true);
    of_branches[link] = target == target_below(branch.if_false) ? target : kSeveralTreeTargets;
  }
  std::vector<int32_t> targets(forest.roots.size());
  std::ranges::transform(forest.roots, targets.begin(), target_below);
  return targets;
}

// Whether a row for each leaf would hold its weights, in not much more room than they take.
bool leaves_suit_rows(const Forest& forest, int64_t row_length) {
  constexpr int64_t kMostPerWeight = 8;
  if (std::ssize(forest.leaves) * row_length > kMostPerWeight * std::ssize(forest.weights)) return false;
  return std::ranges::all_of(forest.leaves, [&](const Forest::Leaf& leaf) {
    const std::span weights = forest.weights_of(leaf);
    return std::ranges::adjacent_find(weights, std::greater_equal(), &Forest::Weight::target) ==
           weights.end();
  });
}

template <class Real>
class TreeCompiler {
 public:
  using Table = TreeTable<Real>;
  using Key = TreeKey<Real>;
  using Leaves = typename Table::Leaves;

  TreeCompiler(const Forest& forest, const TreeEnsemble& ensemble)
      : forest_(forest),
        row_length_(round_up(ensemble.targets, kTreeTargetsPerVector)),
        targets_(targets_of_trees(forest)),
        table_{.trees = std::ssize(forest.roots),
               .weighs_one_target = forest.weighs_one_target,
               .has_negative_weight = forest.has_negative_weight} {
    if (ensemble.aggregate != TreeAggregate::kSum && ensemble.aggregate != TreeAggregate::kAverage) return;
    if (std::ranges::count(targets_, kSeveralTreeTargets) == 0) {
      table_.leaves = Leaves::kOneWeight;
    } else if (leaves_suit_rows(forest, row_length_)) {
      table_.leaves = Leaves::kRows;
    }
  }

  Result<Table> compile(const Binding& binding, std::string_view recipe) {
    constexpr size_t kItemsPerStopCheck = 1 << 16;
    for (const Forest::Leaf& leaf : forest_.leaves) {
      if (leaf_values_.size() % kItemsPerStopCheck == 0) CUELIGHT_TRY(check_stop());
      leaf_values_.push_back(add_leaf(forest_.weights_of(leaf)));
    }
    branches_.resize(forest_.branches.size());
    for (size_t done = 0; done < forest_.bottom_up.size(); ++done) {
      if (done % kItemsPerStopCheck == 0) CUELIGHT_TRY(check_stop());
      const Forest::Link link = forest_.bottom_up[done];
      branches_[link] = add_branch(forest_.branches[link]);
    }
    add_groups();
    if (nodes_.size() > UINT32_MAX) return unsupported("the compiled trees would take more than 16 GiB");
    CUELIGHT_TRY(pack(binding, recipe));
    return table_;
  }

 private:
  static constexpr Key kGreatestKey = std::numeric_limits<Key>::max();

  // Its top node has no place yet. Each parent stores a copy of that, and so they share all below it.
  struct Subtree {
    Key key = 0;
    uint32_t column = 0, children = 0;
    uint32_t depth = 0;
  };

  Status pack(const Binding& binding, std::string_view recipe) {
    const std::vector<Real> base_values(forest_.base_values.begin(), forest_.base_values.end());
    const std::vector<int64_t> labels = binding.attributes().integers("classlabels_int64s");
    // Calls visit(span, items, offset) for each part of the memory, and returns its size.
    const auto lay_out = [&](auto visit) {
      int64_t offset = 0;
      const auto add = [&](auto& span, const auto& items) {
        visit(span, std::span(items), offset);
        offset += round_up(std::span(items).size_bytes(), kTensorAlignment);
      };
      add(table_.nodes, nodes_);
      add(table_.columns, columns_);
      add(table_.groups, groups_);
      add(table_.rows, rows_);
      add(table_.lists, lists_);
      add(table_.base_values, base_values);
      add(table_.labels, labels);
      return offset;
    };
    const auto fill = [&](std::byte* memory) {
      lay_out([&](auto& /*span*/, auto items, int64_t offset) {
        if (!items.empty()) copy_in_chunks(memory + offset, std::as_bytes(items).data(), items.size_bytes());
      });
    };
    CUELIGHT_ASSIGN(table_.memory, binding.pack(recipe, {}, lay_out([](auto&&...) {}), fill));
    lay_out([&]<class T>(std::span<T>& span, auto items, int64_t offset) {
      span = {reinterpret_cast<T*>(table_.memory.get() + offset), items.size()};
    });
    return {};
  }

  static Real weight_value(const Forest::Weight& weight) { return static_cast<Real>(weight.value) + Real{0}; }

  Key add_leaf(std::span<const Forest::Weight> weights) {
    if (table_.leaves == Leaves::kOneWeight)
      return std::bit_cast<Key>(weights.empty() ? kUnscored<Real> : weight_value(weights[0]));
    if (table_.leaves == Leaves::kLists) {
      const Key start = lists_.size();
      for (const Forest::Weight& weight : weights) lists_.push_back({weight_value(weight), weight.target});
      lists_.push_back({0, -1});
      return start;
    }
    // Most leaves of a random forest have one of a few rows, which then stay in the cache.
    const Key start = rows_.size();
    rows_.resize(start + row_length_, kUnscored<Real>);
    for (const Forest::Weight& weight : weights) rows_[start + weight.target] = weight_value(weight);
    const auto [known, is_new] = row_starts_.try_emplace(
        std::string(reinterpret_cast<const char*>(&rows_[start]), row_length_ * sizeof(Real)), start);
    if (!is_new) rows_.resize(start);
    return known->second;
  }

  Subtree subtree(Forest::Link link) const {
    return link >= 0 ? branches_[link] : Subtree{.key = leaf_values_[~link]};
  }

  uint32_t add_pair(const Subtree& first, const Subtree& second) {
    const auto place = static_cast<uint32_t>(nodes_.size());
    nodes_.insert(nodes_.end(), {first.column, second.column, first.key, second.key,
                                 first.column == 0 ? place : first.children,
                                 second.column == 0 ? place + 1 : second.children});
    return place;
  }

  Subtree split(uint32_t column, Key key, const Subtree& up_to, const Subtree& above) {
    return {key, column, add_pair(up_to, above), std::max(up_to.depth, above.depth) + 1};
  }

  uint32_t column_of(int64_t feature, bool nan_is_least) {
    table_.features = std::max(table_.features, feature + 1);
    const auto [known, is_new] =
        column_numbers_.try_emplace(2 * feature + (nan_is_least ? 1 : 0), columns_.size() + 1);
    if (is_new) columns_.push_back({nan_is_least ? 0 : kGreatestKey, static_cast<uint32_t>(feature)});
    return known->second;
  }

  // A binary search among `bounds`. The keys up to the first lead to `first`, and from each on they swap.
  Subtree search(uint32_t column, std::span<const Key> bounds, const Subtree& first, const Subtree& second) {
    if (bounds.empty()) return first;
    const size_t middle = bounds.size() / 2;
    const bool swaps = middle % 2 == 0;
    const Subtree up_to = search(column, bounds.first(middle), first, second);
    const Subtree above =
        search(column, bounds.subspan(middle + 1), swaps ? second : first, swaps ? first : second);
    return split(column, bounds[middle], up_to, above);
  }

  Subtree add_branch(const Forest::Branch& branch) {
    using Test = Forest::Branch::Test;
    const Subtree if_true = subtree(branch.if_true), if_false = subtree(branch.if_false);
    const auto key_of = [](double value) { return tree_key(static_cast<Real>(value)); };
    if (branch.test != Test::kAmong) {
      const Key key = key_of(branch.threshold) - (branch.test == Test::kBelow ? 1 : 0);
      return split(column_of(branch.feature, branch.nan_is_true), key, if_true, if_false);
    }
    std::vector<Key> members(branch.members.size());
    std::ranges::transform(branch.members, members.begin(), key_of);
    std::ranges::sort(members);
    members.erase(std::unique(members.begin(), members.end()), members.end());
    std::vector<Key> bounds;
    for (const Key member : members) bounds.insert(bounds.end(), {member - 1, member});
    if (branch.nan_is_true) bounds.push_back(kGreatestKey - 1);
    return search(column_of(branch.feature, false), bounds, if_false, if_true);
  }

  void add_groups() {
    std::vector<std::pair<uint32_t, Forest::Link>> trees;  // A target, and a root.
    for (size_t tree = 0; tree < targets_.size(); ++tree)
      trees.emplace_back(table_.leaves == Leaves::kOneWeight ? targets_[tree] : 0, forest_.roots[tree]);
    std::ranges::stable_sort(trees, {}, [](const auto& tree) { return tree.first; });
    const Subtree spare{.key = add_leaf({})};
    for (auto tree = trees.begin(); tree != trees.end();) {
      typename Table::Group group{.roots = static_cast<uint32_t>(nodes_.size()), .target = tree->first};
      const auto next_root = [&] {
        return tree != trees.end() && tree->first == group.target ? subtree((tree++)->second) : spare;
      };
      for (int lane = 0; lane < kTreeLanes; lane += 2) {
        const Subtree first = next_root(), second = next_root();
        add_pair(first, second);
        group.depth = std::max({group.depth, first.depth, second.depth});
      }
      groups_.push_back(group);
    }
  }

  const Forest& forest_;
  int64_t row_length_;
  std::vector<int32_t> targets_;
  Table table_;
  std::vector<Key> leaf_values_;
  std::vector<Subtree> branches_;
  std::unordered_map<std::string, Key> row_starts_;
  std::unordered_map<int64_t, uint32_t> column_numbers_;
  // What the table's spans will hold.
  std::vector<Key> nodes_;
  std::vector<typename Table::Column> columns_;
  std::vector<typename Table::Group> groups_;
  std::vector<Real> rows_;
  std::vector<typename Table::Weight> lists_;
};

}  // namespace

template <class Real>
Result<TreeTable<Real>> compile_trees(const Binding& binding, const TreeEnsemble& ensemble,
                                      std::string_view recipe) {
  CUELIGHT_ASSIGN(const Forest forest, read_forest(binding.attributes(), ensemble));
  return TreeCompiler<Real>(forest, ensemble).compile(binding, recipe);
}

template Result<TreeTable<float>> compile_trees(const Binding&, const TreeEnsemble&, std::string_view);
template Result<TreeTable<double>> compile_trees(const Binding&, const TreeEnsemble&, std::string_view);

}  // namespace cuelight::cpu
