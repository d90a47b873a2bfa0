#pragma once

// A model as an actor of a CAF program's own system. Link cuelight::caf.
//
// Messages carry their tensors by reference, and CAF never serialises them. So they have no type ids, which
// could clash with the program's, and need no entry in its configuration. To reach another process, a handle
// is published over cuelight's own links.

#include <caf/actor.hpp>
#include <caf/allowed_unsafe_message_type.hpp>
#include <caf/error.hpp>
#include <caf/typed_actor.hpp>

#include "cuelight/actors/workers.h"
#include "cuelight/dump/report_wire.h"

namespace cuelight {

// Like Model::submit(). The options have its timeout and its cancel token.
struct RunRequest {
  std::vector<NamedTensor> inputs;
  RunOptions options;
};

struct InfoRequest {};

// The subscriber sees the runs that are asked for after this. It gets each report as a request, and the next
// once it has answered; runs wait when they are some 32 MiB ahead. After an error or a late answer it gets no
// more. Its death detaches it. In each case runs go on.
struct AttachRequest {
  enum class Form : bool {
    kStructs,  // InputReport, NodeReport and RunReport
    kFrames,   // ReportFrame
  };

  caf::actor subscriber;
  // Called on no scheduler's thread. Without it, the subscriber is told only of the ends of runs.
  std::function<Result<Interest>(const ObservedModel&)> interest;
  Form form = Form::kStructs;
  std::chrono::milliseconds patience = std::chrono::minutes(1);  // For each answer.
};

// Answered when the subscriber has had all its reports, or with the reason why it has not.
struct DetachRequest {
  caf::actor subscriber;
};

// Like Model::unload().
struct UnloadRequest {
  Model::Runs runs = Model::Runs::kAwait;
};

// Like Publication::start(). The model stays published until the handle goes down.
struct PublishRequest {
  Publication::Options options;
};

struct Published {
  std::string address;
};

// The root of `frame` is a Report of report.capnp. ReportReader reads it.
struct ReportFrame {
  Frame frame;
  std::vector<Tensor> cargo;
};

}  // namespace cuelight

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(cuelight::RunRequest)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(cuelight::Outputs)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(cuelight::InfoRequest)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(cuelight::ModelInfo)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(cuelight::AttachRequest)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(cuelight::ObservedModel)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(cuelight::DetachRequest)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(cuelight::UnloadRequest)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(cuelight::PublishRequest)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(cuelight::Published)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(cuelight::InputReport)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(cuelight::NodeReport)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(cuelight::RunReport)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(cuelight::ReportFrame)

namespace cuelight {

// Requests begin in the order that they arrive. None computes or waits on the system's scheduler.
//
// It goes down once it has answered all that it has taken on: when the model fails to load or is unloaded, by
// whoever; or at an exit message, which cancels its runs. It then lets go of the model, as it does when the
// last handle is dropped.
using ModelHandle =
    caf::typed_actor<caf::replies_to<RunRequest>::with<Outputs>,
                     caf::replies_to<InfoRequest>::with<ModelInfo>,
                     caf::replies_to<AttachRequest>::with<ObservedModel>, caf::reacts_to<DetachRequest>,
                     caf::reacts_to<UnloadRequest>, caf::replies_to<PublishRequest>::with<Published>>;

// Both return at once. `load` is called on a thread of the handle's own, and requests wait for it.
ModelHandle spawn_model(caf::actor_system& system, std::function<Result<Model>()> load);
ModelHandle spawn_model(caf::actor_system& system, Model model);
// A handle to the model of that name which another program has published at one of `cluster.workers`, or
// which those workers keep. It takes no subscriber, and an UnloadRequest ends only this handle.
ModelHandle connect_model(caf::actor_system& system, std::string name, ClusterOptions cluster);

// In the category "cuelight", with the message as its context.
caf::error to_caf_error(const Error& error);
// The reverse. One of CAF's own becomes kTimedOut or kUnavailable.
Error from_caf_error(const caf::error& error);

}  // namespace cuelight
