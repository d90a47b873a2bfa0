#include "cuelight/actors/model_memory.h"

#include "cuelight/runtime/compiler/parts/partition.h"

namespace cuelight {

Result<std::shared_ptr<ModelMemory>> ModelMemory::create(Memory& shared, Device& device, const Graph& graph,
                                                         bool claims) {
  CUELIGHT_ASSIGN(Memory::Claim weights, shared.claim_weights(claims ? resident_weight_bytes(graph) : 0));
  return std::make_shared<ModelMemory>(shared, device, std::move(weights));
}

}  // namespace cuelight
