#include "cuelight/actors/cluster/remote_states.h"

namespace cuelight {
namespace {

struct Keeping {
  uint64_t id;
  uint32_t port;
  bool is_known;
};

void write_keepings(capnp::List<wire::Keeping>::Builder out, std::span<const Keeping> keepings) {
  for (unsigned index = 0; index < out.size(); ++index) {
    out[index].setId(keepings[index].id);
    out[index].setPort(keepings[index].port);
    out[index].setIsKnown(keepings[index].is_known);
  }
}

}  // namespace

RemoteStates::RemoteStates(const Partition& partition, const std::vector<PartLink>& stations,
                           std::span<const StatePorts> states, ActorRef model, const Services& services)
    : stations_(stations),
      states_(states.begin(), states.end()),
      model_(std::move(model)),
      services_(services) {
  for (const auto& [input, output] : states) {
    std::vector<Terminal> readers;
    uint32_t maker = 0;
    for (const auto& [from, to] : partition.crossings) {
      if (from.part == Terminal::kCaller && from.port == input) readers.push_back(to);
      if (to.part == Terminal::kCaller && to.port == output) maker = from.part;
    }
    seats_.push_back(readers.size() == 1 && readers[0].part == maker ? Seat(readers[0]) : std::nullopt);
  }
}

std::vector<std::shared_ptr<RemoteValue>> RemoteStates::prepare(const Request& request) {
  std::vector<std::shared_ptr<RemoteValue>> made(request.kept.size());
  for (size_t state = 0; state < made.size(); ++state) {
    if (!seats_[state]) continue;
    made[state] = std::make_shared<RemoteValue>(model_, static_cast<uint64_t>(services_.new_run()));
    entries_[made[state]->id()] = {seats_[state]->part, made[state]};
  }
  return made;
}

void RemoteStates::write(wire::Message::Remote::Builder out, size_t part, const Request& request,
                         std::span<const std::shared_ptr<RemoteValue>> made) const {
  if (made.empty()) return;
  std::vector<Keeping> keeps;
  std::vector<Keeping> reuses;
  for (size_t state = 0; state < made.size(); ++state) {
    if (!made[state] || seats_[state]->part != part) continue;
    keeps.push_back({made[state]->id(), states_[state].output, false});
    if (request.kept[state])
      reuses.push_back({request.kept[state]->id(), seats_[state]->port, request.known[states_[state].input]});
  }
  write_keepings(out.initKeeps(keeps.size()), keeps);
  write_keepings(out.initReuses(reuses.size()), reuses);
}

void RemoteStates::fetch(Entries::value_type& entry) {
  if (std::exchange(entry.second.is_asked_for, true)) return;
  stations_[entry.second.part].link.send([&](auto out) { out.setFetchKept(entry.first); });
}

void RemoteStates::forget(Entries::iterator entry) {
  stations_[entry->second.part].link.send([&](auto out) { out.setForgetKept(entry->first); });
  entries_.erase(entry);
}

void RemoteStates::pass_on(wire::Message::Reader message) {
  const auto found = entries_.find(message.isFetchKept() ? message.getFetchKept() : message.getForgetKept());
  if (found != entries_.end()) message.isFetchKept() ? fetch(*found) : forget(found);
}

bool RemoteStates::fetch_all() {
  std::erase_if(entries_, [](const auto& entry) { return entry.second.kept.expired(); });
  for (auto& entry : entries_) fetch(entry);
  return entries_.empty();
}

Status RemoteStates::take(const LinkMessage& letter) {
  const auto found = entries_.find(letter.message.getKept());
  if (found == entries_.end()) return {};  // It was forgotten meanwhile.
  if (letter.cargo().size() != 1) return letter.unexpected();
  const std::shared_ptr<RemoteValue> kept = found->second.kept.lock();
  forget(found);
  if (kept) kept->arrive(letter.cargo().front());
  return {};
}

void RemoteStates::lose(size_t part, const Error& why) {
  std::vector<std::shared_ptr<RemoteValue>> lost;
  std::erase_if(entries_, [&](const auto& entry) {
    if (entry.second.part == part) lost.push_back(entry.second.kept.lock());
    return entry.second.part == part;
  });
  for (const std::shared_ptr<RemoteValue>& kept : lost) {
    if (kept) {
      kept->arrive(unavailable("it was lost with worker {}: {}; write or reset it to go on",
                               stations_[part].offer.host.name, why.message));
    }
  }
}

}  // namespace cuelight
