#pragma once

#include "cuelight/runtime/compiler/fusion/dataflow.h"

// The ways in which one operation can be divided among shards without changing a bit.

namespace cuelight {

// Which shards have which elements of a tensor.
struct Division {
  static constexpr int64_t kNoAxis = -1;  // One shard has all of it.

  int64_t axis = kNoAxis;
  Bounds bounds;

  static Division owned_by(uint32_t owner, uint32_t shards);
  int64_t size_on(uint32_t shard) const { return bounds[shard + 1] - bounds[shard]; }
  double fraction_on(uint32_t shard) const {
    return static_cast<double>(size_on(shard)) / static_cast<double>(bounds.back());
  }
  bool operator==(const Division&) const = default;
};

struct DividedOperation {
  Division output;
  std::vector<std::optional<Division>> inputs;  // Empty for one that it reads whole.
};

// A divisible product by its columns, or an attention by its heads. Empty if the bounds do not fit.
std::optional<DividedOperation> divide_at(const Dataflow& flow, OperationId id, const Bounds& bounds);
// So that it reads one input as that is divided, if its operator allows that.
std::optional<DividedOperation> divide_like(const Dataflow& flow, OperationId id, size_t slot,
                                            const Division& input);

struct AttentionHeads {
  int64_t count = 0;
  int64_t size = 0;
};
// Empty unless it is an attention that can be divided.
std::optional<AttentionHeads> attention_heads(const Dataflow& flow, OperationId id);

}  // namespace cuelight
