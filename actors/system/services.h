#pragma once

#include <atomic>
#include <functional>

#include "cuelight/actors/system/actor.h"
#include "cuelight/actors/system/typed_message.h"
#include "cuelight/runtime/plan/deadlock/find_splits.h"

namespace cuelight {

class Device;
class Log;
class DeviceMemory;
class MessageLog;
class Network;

// What tests may change in a runtime. The public API reaches none of it.
struct TestSeams {
  std::optional<uint64_t> seed;  // For the seeded scheduler.
  // Sees each message before its actor does.
  std::function<void(std::string_view actor, wire::Message::Reader)> tap;
  std::function<Result<std::vector<Split>>(const TaskGraph&)> check_graph = find_splits;
  std::function<std::unique_ptr<Device>(std::unique_ptr<Device>)> wrap_device;
  std::function<std::unique_ptr<Network>(ActorSystem&)> make_network;  // In place of TLS.
};

// What all actors of a runtime share. It outlives them.
struct Services {
  Device& device;
  ActorSystem& actors;
  Scheduler& scheduler;
  const Log& log;
  MessageLog& messages;
  DeviceMemory& memory;
  TestSeams seams;
  mutable std::atomic<uint64_t> last_run = 0;

  RunId new_run() const { return static_cast<RunId>(++last_run); }
};

// An actor that speaks the protocol.
class ProtocolActor : public Actor {
 public:
  ProtocolActor(std::string name, const Services& services) : services_(services), name_(std::move(name)) {}

  void receive(const Frame& frame) override;

 protected:
  const std::string& name() const { return name_; }

  const Services& services_;

 private:
  // Throws UnexpectedMessage at a message that has no place here.
  virtual void handle(RunId run, wire::Message::Reader message, const Frame& frame) = 0;

  std::string name_;
};

// With a question to a device. An actor that owns links takes each sender for a link, so neither the question
// nor the answer has one.
struct ReturnAddress final : Attachment {
  explicit ReturnAddress(ActorRef sender) : actor(std::move(sender)) {}
  ActorRef actor;
};

using CheckGraphMessage =
    TypedMessage<wire::Message::CHECK_GRAPH, &wire::Message::Builder::initCheckGraph, ReturnAddress>;
using AskStatusMessage =
    TypedMessage<wire::Message::ASK_STATUS, &wire::Message::Builder::setAskStatus, ReturnAddress>;
using WatchDeviceMessage =
    TypedMessage<wire::Message::WATCH_DEVICE, &wire::Message::Builder::setWatchDevice, ReturnAddress>;

inline Frame cancel_frame(RunId run = {}) {
  return make_frame(run, [](auto message) { message.setCancel(); });
}

inline Frame check_deadlines_frame() {
  return make_frame({}, [](auto message) { message.setCheckDeadlines(); });
}

inline Frame quit_frame() {
  return make_frame({}, [](auto message) { message.setQuit(); });
}

}  // namespace cuelight
