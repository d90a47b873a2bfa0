#pragma once

#include <functional>
#include <stop_token>

#include "cuelight/actors/device/launch.h"

// What travels by reference with the messages of a run.

namespace cuelight {

class RemoteValue;
class MemoryAccount;

using StopCallback = std::optional<std::stop_callback<std::function<void()>>>;
// For as long as `callback` lasts, a stop of `token` sends `actor` a `cancel` of the run.
void cancel_on_stop(StopCallback& callback, const std::stop_token& token, ActorRef actor, RunId run);

struct Answer {
  SharedSchedule schedule;  // Null from a model on workers.
  std::vector<Tensor> outputs;
  std::shared_ptr<const ScheduleInfo> outline;  // From workers, to a request for the schedule only.
  std::chrono::nanoseconds time_on_subscribers{};
  // Beside the request's, and null where the output has come.
  std::vector<std::shared_ptr<RemoteValue>> remote_states;
  // Beside the outputs of a model that has stages, which has no one schedule to tell that.
  std::vector<bool> known;
};

struct Request final : Reply<Answer> {
  uint32_t stage = 0;  // In a model that has stages, the one that these inputs are for.
  Feeds inputs;
  std::vector<bool> known;               // Beside the inputs of a part: whether its schedule has their data.
  SharedSchedule schedule;               // If the caller has asked for it already.
  std::chrono::nanoseconds time_used{};  // Of its timeout, for that or by earlier parts.
  Observation* observation = nullptr;    // The caller's, until it is answered.
  std::vector<LaunchId> launch_order;    // For a replay: these start first, and in this order.
  std::vector<std::span<std::byte>> buffers;  // Beside the outputs, or empty. The caller's, unless null.
  // Likewise, those that are the memory of a cache's past. Only a run in place writes to them.
  std::vector<std::span<std::byte>> shared_buffers;
  // Beside the outputs, or empty: whether one may stay in a form that only Device::on_host() reads.
  std::vector<bool> keep_on_device;
  // Beside the plan's states, if their new values may stay on workers: each present one that has stayed
  // there.
  std::vector<std::shared_ptr<RemoteValue>> remote_states;
  std::vector<uint64_t> resources;         // For the run order: the streams and state tensors that it needs.
  size_t capacity = 1;                     // How many runs may hold each of those at once.
  size_t input_bytes = 0;                  // Of those that this process holds for it, as a worker does.
  std::shared_ptr<MemoryAccount> account;  // For a pass through a stage under a memory cap: its run's.
  std::shared_ptr<ShardRun> shard;         // Of a run that several workers compute together.
  StopCallback on_cancel;

  bool can_wait() const { return !shard || shard->has_turn; }
};

using SubmitMessage = TypedMessage<wire::Message::SUBMIT, &wire::Message::Builder::initSubmit, Request>;
// To a model, which answers once it has freed its memory.
using QuitModelMessage = TypedMessage<wire::Message::QUIT, &wire::Message::Builder::setQuit, Reply<void>>;

// The fields of a `submit`, and its cancel.
struct RunSettings {
  std::chrono::nanoseconds timeout{};
  int priority = 0;
  uint64_t own_stream = 0;
  bool schedule_only = false;
  std::stop_token cancel;
};
void write_settings(wire::Message::Submit::Builder out, const RunSettings& settings);
std::chrono::nanoseconds read_duration(uint64_t nanoseconds);
RunSettings read_settings(wire::Message::Submit::Reader in);

// It is answered in any case, perhaps before this returns.
void send_request(const ActorRef& actor, RunId run, const std::shared_ptr<Request>& request,
                  const RunSettings& settings);
Error past_deadline(std::chrono::nanoseconds timeout);
// Views the caller's buffer as that output of the graph, which takes `bytes`.
Result<Tensor> tensor_in_buffer(std::span<std::byte> buffer, const Port& output, const TensorType& type,
                                size_t bytes);

struct MadeSchedule final : Attachment {
  Result<SharedSchedule> schedule;
};
using ScheduledMessage =
    TypedMessage<wire::Message::SCHEDULED, &wire::Message::Builder::setScheduled, MadeSchedule>;

}  // namespace cuelight
