#include "cuelight/actors/cluster/remote_states.h"

namespace cuelight {
namespace {

struct StateSlot {
  uint64_t id;
  uint32_t port;
  bool is_known;
};

void write_state_slots(capnp::List<wire::StateSlot>::Builder out, std::span<const StateSlot> slots) {
  for (unsigned index = 0; index < out.size(); ++index) {
    out[index].setId(slots[index].id);
    out[index].setPort(slots[index].port);
    out[index].setIsKnown(slots[index].is_known);
  }
}

}  // namespace

RemoteStates::RemoteStates(const Partition& partition, const std::vector<PartLink>& links,
                           std::span<const StatePorts> states, ActorRef model, const Services& services)
    : links_(links), states_(states.begin(), states.end()), model_(std::move(model)), services_(services) {
  for (const auto& [input, output] : states) {
    std::vector<Terminal> readers;
    uint32_t maker = 0;
    for (const auto& [from, to] : partition.crossings) {
      if (from.part == Terminal::kCaller && from.port == input) readers.push_back(to);
      if (to.part == Terminal::kCaller && to.port == output) maker = from.part;
    }
    const bool stays = partition.is_sharded() || (readers.size() == 1 && readers[0].part == maker);
    slots_.push_back(stays ? std::move(readers) : Slot());
  }
}

std::vector<std::shared_ptr<RemoteValue>> RemoteStates::prepare(const Request& request) {
  std::vector<std::shared_ptr<RemoteValue>> made(request.remote_states.size());
  for (size_t state = 0; state < made.size(); ++state) {
    if (slots_[state].empty()) continue;
    made[state] = std::make_shared<RemoteValue>(model_, static_cast<uint64_t>(services_.new_run()));
    Entry& entry = entries_[made[state]->id()] = {.value = made[state]};
    std::ranges::transform(slots_[state], std::back_inserter(entry.parts), &Terminal::part);
  }
  return made;
}

void RemoteStates::write(wire::Message::Remote::Builder out, size_t part, const Request& request,
                         std::span<const std::shared_ptr<RemoteValue>> made) const {
  if (made.empty()) return;
  std::vector<StateSlot> keeps;
  std::vector<StateSlot> reuses;
  for (size_t state = 0; state < made.size(); ++state) {
    const auto slot = std::ranges::find(slots_[state], part, &Terminal::part);
    if (!made[state] || slot == slots_[state].end()) continue;
    keeps.push_back({made[state]->id(), states_[state].output, false});
    if (request.remote_states[state])
      reuses.push_back({request.remote_states[state]->id(), slot->port, request.known[states_[state].input]});
  }
  write_state_slots(out.initKeeps(keeps.size()), keeps);
  write_state_slots(out.initReuses(reuses.size()), reuses);
}

void RemoteStates::fetch(Entries::value_type& entry) {
  if (std::exchange(entry.second.is_asked_for, true)) return;
  links_[entry.second.parts.front()].link.send([&](auto out) { out.setFetchState(entry.first); });
}

void RemoteStates::forget(Entries::iterator entry) {
  for (const size_t part : entry->second.parts)
    links_[part].link.send([&](auto out) { out.setForgetState(entry->first); });
  entries_.erase(entry);
}

void RemoteStates::pass_on(wire::Message::Reader message) {
  const auto found =
      entries_.find(message.isFetchState() ? message.getFetchState() : message.getForgetState());
  if (found != entries_.end()) message.isFetchState() ? fetch(*found) : forget(found);
}

bool RemoteStates::fetch_all() {
  std::erase_if(entries_, [](const auto& entry) { return entry.second.value.expired(); });
  for (auto& entry : entries_) fetch(entry);
  return entries_.empty();
}

Status RemoteStates::handle(const LinkMessage& incoming) {
  const auto found = entries_.find(incoming.message.getStateValue());
  if (found == entries_.end()) return {};  // It was forgotten meanwhile.
  if (incoming.payload().size() != 1) return incoming.unexpected();
  const std::shared_ptr<RemoteValue> value = found->second.value.lock();
  forget(found);
  if (value) value->arrive(incoming.payload().front());
  return {};
}

void RemoteStates::handle_part_loss(size_t part, const Error& why) {
  std::vector<std::shared_ptr<RemoteValue>> lost;
  for (auto next = entries_.begin(); next != entries_.end();) {
    const auto entry = next++;
    auto& [parts, value, is_asked_for] = entry->second;
    const bool was_first = parts.front() == part;
    std::erase(parts, part);
    if (parts.empty()) {
      lost.push_back(value.lock());
      entries_.erase(entry);
    } else if (was_first && std::exchange(is_asked_for, false)) {
      fetch(*entry);
    }
  }
  for (const std::shared_ptr<RemoteValue>& value : lost) {
    if (value) {
      value->arrive(unavailable("it was lost with worker {}: {}; write or reset it to go on",
                                links_[part].offer.host.name, why.message));
    }
  }
}

}  // namespace cuelight
