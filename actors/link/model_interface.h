#pragma once

#include "cuelight/actors/info.h"
#include "cuelight/actors/link/linked_actor.h"
#include "cuelight/runtime/plan/plan.h"

namespace cuelight {

// What a client is told of a named model.
struct ModelInterface {
  static Result<ModelInterface> of(const Plan& plan, const ModelInfo& info);
  // From a `modelOpened`.
  static Result<ModelInterface> read(wire::Message::Reader message, const Frame& frame);
  Frame answer() const;

  Plan plan;  // From read_interface().
  Tensor encoded;
  size_t nodes = 0;
  size_t weight_bytes = 0;
  bool has_stages = false;
};

Status check_model_name(std::string_view name);
Frame open_model_frame(const std::string& name, uint64_t client);

}  // namespace cuelight
