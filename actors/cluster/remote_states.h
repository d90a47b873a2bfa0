#pragma once

#include "cuelight/actors/cluster/deployment.h"
#include "cuelight/actors/cluster/remote_value.h"

namespace cuelight {

// The values of state tensors that stay on one pipeline's workers. A run makes new ones beside the old, so
// one that fails or is retried finds those as they were.
class RemoteStates {
 public:
  RemoteStates(const Partition& partition, const std::vector<PartLink>& links,
               std::span<const StatePorts> states, ActorRef model, const Services& services);

  const std::vector<StatePorts>& states() const { return states_; }
  bool has(const RemoteValue& value) const { return entries_.contains(value.id()); }

  // Beside the request's remote values: the values that its run is to leave, where one part both reads and
  // makes a state.
  std::vector<std::shared_ptr<RemoteValue>> prepare(const Request& request);
  void write(wire::Message::Remote::Builder out, size_t part, const Request& request,
             std::span<const std::shared_ptr<RemoteValue>> made) const;

  // `fetchState` or `forgetState`, if it is about one of these.
  void pass_on(wire::Message::Reader message);
  // Whether none is left on a worker. If some are, they are on their way.
  bool fetch_all();
  Status handle(const LinkMessage& incoming);
  void handle_part_loss(size_t part, const Error& why);

 private:
  // The parts that a state stays on, with its input there: none, one, or every shard.
  using Slot = std::vector<Terminal>;
  struct Entry {
    std::vector<size_t> parts;  // The first is asked for it.
    std::weak_ptr<RemoteValue> value;
    bool is_asked_for = false;
  };
  using Entries = std::map<uint64_t, Entry>;

  void fetch(Entries::value_type& entry);
  void forget(Entries::iterator entry);

  const std::vector<PartLink>& links_;
  std::vector<StatePorts> states_;
  std::vector<Slot> slots_;
  ActorRef model_;
  const Services& services_;
  Entries entries_;
};

}  // namespace cuelight
