#pragma once

#include "cuelight/actors/model/request.h"

namespace cuelight {

// The memory in which one run's loops update their carried tensors. The first update copies a tensor into a
// block. Later ones write over it, if the pass's input is all that still refers to the block.
class CarriedBlocks {
 public:
  // Whether a pass has enough to copy for this to pay.
  static bool suit(const Feeds& inputs);

  // Sets the request's buffers. Beside the outputs, it returns the tensors that lie in those.
  Result<std::vector<std::optional<Tensor>>> place_outputs(const Schedule& schedule, Request& request);

 private:
  std::shared_ptr<Tensor> block_held_only_by(const Tensor& input) const;

  std::vector<std::weak_ptr<Tensor>> blocks_;
};

}  // namespace cuelight
