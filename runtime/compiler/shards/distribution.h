#pragma once

#include "cuelight/runtime/compiler/compile.h"
#include "cuelight/runtime/compiler/shards/division.h"

namespace cuelight {

// Which shards compute each operation of a model, and which tensors they must exchange for that. It follows
// from the nodes' shares and the shapes, so each shard arrives at the same.
class ShardDistribution {
 public:
  using SharesOf = std::function<const NodeShares&(NodeId)>;

  ShardDistribution(const FusedFlow& fused, const SharesOf& shares_of, const ShardPlace& place);

  // Those that fusion has left, in order.
  const std::vector<OperationId>& order() const { return order_; }
  // Empty if every shard computes all of it.
  const std::optional<DividedOperation>& operator[](OperationId id) const { return divided_[id]; }
  bool runs_on(OperationId id, uint32_t shard) const {
    return !divided_[id] || divided_[id]->output.size_on(shard) > 0;
  }

  // The value that an operation writes, and that this one is or is converted from.
  ValueId source_of(ValueId value) const;
  // Of its source. kNoOperation for an input or a constant.
  OperationId writer_of(ValueId value) const;
  // Null if every shard has it whole.
  const Division* division_of(ValueId value) const;
  // Whether the input is divided just as the operation reads it.
  bool reads_own_share(OperationId id, size_t slot) const;
  // For a source: the shards that need it whole and have only a share, or nothing.
  std::vector<uint32_t> receivers_of(ValueId value) const;

 private:
  std::optional<DividedOperation> divide(OperationId id, const NodeShares& shares) const;
  void need_whole(ValueId value, OperationId reader);

  const FusedFlow& fused_;
  ShardPlace place_;
  std::vector<OperationId> order_;
  Table<OperationId, std::optional<DividedOperation>> divided_;
  Table<ValueId, OperationId> writers_;
  Table<ValueId, uint32_t> reads_;
  std::unordered_map<ValueId, std::vector<bool>> receivers_;
};

}  // namespace cuelight
