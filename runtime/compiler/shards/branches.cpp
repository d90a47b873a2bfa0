#include "cuelight/runtime/compiler/shards/branches.h"

namespace cuelight {
namespace {

constexpr double kLeastBranchGain = 1.1;  // The estimates are rough.
// A branch that only joins others stands for them if they do this much of its work.
constexpr double kMostOfABranch = 0.9;
constexpr size_t kMostBranches = 256;  // As many as a cluster has workers.

// The tree of post-dominators, whose root stands for the model's outputs. A subtree is a branch.
class BranchTree {
 public:
  BranchTree(const Dataflow& flow, std::span<const ValueId> outputs, const ShardDistribution& distribution,
             const Costs& costs, const ShardCosts& shards)
      : flow_(flow), shards_(shards), items_(flow.operations().size() + 1) {
    const auto root = static_cast<OperationId>(items_.size() - 1);
    for (const ValueId output : outputs) add_reader(distribution.writer_of(output), root);
    for (auto id = distribution.order().rbegin(); id != distribution.order().rend(); ++id) {
      if (items_[*id].parent == kNoOperation) items_[*id].parent = root;
      for (const ValueId input : flow[*id].inputs) add_reader(distribution.writer_of(input), *id);
    }
    for (const OperationId id : distribution.order()) {
      Item& item = items_[id];
      const double work = costs.nanoseconds[flow[id].main];
      item.work += work;
      item.time_so_far +=
          distribution[id] ? shards.divided(work, distribution[id]->output.bounds) : shards.repeated(work);
      if (!distribution.receivers_of(flow[id].outputs[0]).empty()) item.time_so_far += gather_time(id);
      Item& parent = items_[item.parent];
      parent.children.push_back(id);
      parent.work += item.work;
      parent.time_so_far += item.time_so_far;
    }
  }

  void assign(Table<NodeId, NodeShares>& shares) {
    for (size_t index = items_.size(); index-- > 0;) {
      const auto id = static_cast<OperationId>(index);
      Item& item = items_[id];
      if (!item.owner && item.parent != kNoOperation) item.owner = items_[item.parent].owner;
      if (!item.owner) {
        share_out(branches_into(id));
        continue;
      }
      for (const NodeId node : flow_[id].nodes) shares[node] = {.owner = item.owner};
    }
  }

 private:
  struct Item {
    OperationId parent = kNoOperation;
    bool has_one_reader = true;
    std::vector<OperationId> children;
    // Of its subtree.
    double work = 0;
    double time_so_far = 0;
    std::optional<uint32_t> owner;
  };

  void add_reader(OperationId writer, OperationId reader) {
    if (writer == kNoOperation) return;
    Item& item = items_[writer];
    if (item.parent == kNoOperation) item.parent = reader;
    item.has_one_reader &= item.parent == reader;
    while (item.parent != reader) {
      OperationId& earlier = item.parent < reader ? item.parent : reader;
      earlier = items_[earlier].parent;
    }
  }

  double gather_time(OperationId id) const {
    size_t bytes = 0;
    for (const ValueId output : flow_[id].outputs)
      bytes += output == kNoValue ? 0 : flow_.fact(output).type.byte_size();
    return shards_.all_gather(bytes);
  }

  std::vector<OperationId> direct_branches(OperationId join) const {
    std::vector<OperationId> branches;
    std::ranges::copy_if(items_[join].children, std::back_inserter(branches), [&](OperationId child) {
      return items_[child].has_one_reader && items_[child].work > gather_time(child);
    });
    return branches;
  }

  std::vector<OperationId> branches_into(OperationId join) const {
    std::vector<OperationId> branches = direct_branches(join);
    for (size_t next = 0; branches.size() > 1 && next < branches.size() && branches.size() < kMostBranches;) {
      const std::vector<OperationId> inner = direct_branches(branches[next]);
      double work = 0;
      for (const OperationId branch : inner) work += items_[branch].work;
      if (inner.size() < 2 || work < kMostOfABranch * items_[branches[next]].work) {
        ++next;
        continue;
      }
      branches.erase(branches.begin() + static_cast<ptrdiff_t>(next));
      branches.insert(branches.end(), inner.begin(), inner.end());
    }
    return branches;
  }

  // The longest first, each to the shard that would end it soonest.
  void share_out(std::vector<OperationId> branches) {
    if (branches.size() < 2) return;
    std::ranges::stable_sort(branches, std::greater(), [&](OperationId id) { return items_[id].work; });
    std::vector<double> ends(shards_.count());
    std::vector<uint32_t> owners;
    double time_so_far = 0, gathering = 0;
    for (const OperationId branch : branches) {
      const auto end_on = [&](uint32_t shard) {
        return ends[shard] + items_[branch].work / shards_.cores_of(shard);
      };
      uint32_t best = 0;
      for (uint32_t shard = 1; shard < shards_.count(); ++shard)
        best = end_on(shard) < end_on(best) ? shard : best;
      ends[best] = end_on(best);
      owners.push_back(best);
      time_so_far += items_[branch].time_so_far;
      gathering += gather_time(branch);
    }
    if (kLeastBranchGain * (std::ranges::max(ends) + gathering) > time_so_far) return;
    for (size_t index = 0; index < branches.size(); ++index) items_[branches[index]].owner = owners[index];
  }

  const Dataflow& flow_;
  const ShardCosts& shards_;
  Table<OperationId, Item> items_;
};

}  // namespace

void assign_branches(const Dataflow& flow, std::span<const ValueId> outputs,
                     const ShardDistribution& distribution, const Costs& costs, const ShardCosts& shards,
                     Table<NodeId, NodeShares>& shares) {
  BranchTree(flow, outputs, distribution, costs, shards).assign(shares);
}

}  // namespace cuelight
