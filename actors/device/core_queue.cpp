#include "cuelight/actors/device/core_queue.h"

namespace cuelight {
namespace {

auto find_ticket(std::list<CoreQueue::Ticket>& tickets, RunId run, LaunchId launch) {
  return std::ranges::find_if(
      tickets, [&](const auto& ticket) { return ticket.run == run && ticket.launch == launch; });
}

bool is_ready(const CoreQueue::Ticket& ticket) {
  const bool is_due =
      !ticket.work || ticket.work->launches_due.empty() || ticket.work->launches_due.back() == ticket.launch;
  return is_due && ticket.streams.size() == ticket.stream_count;
}

}  // namespace

void CoreQueue::arrive(Ticket ticket) {
  if (const auto known = find_ticket(waiting_, ticket.run, ticket.launch); known != waiting_.end()) {
    known->streams.push_back(ticket.streams.front());
    return;
  }
  // Runs that alternated evenly would all end together, and leave the next worker of a pipeline idle till
  // then.
  const auto stays_ahead = [&](const Ticket& other) {
    if (other.priority != ticket.priority) return other.priority > ticket.priority;
    return other.run <= ticket.run || other.nanoseconds_left < ticket.nanoseconds_left;
  };
  const auto place = std::find_if(waiting_.rbegin(), waiting_.rend(), stays_ahead).base();
  waiting_.insert(place, std::move(ticket));
}

const CoreQueue::Ticket* CoreQueue::start_next() {
  bool holds_back = false;
  for (auto ticket = waiting_.begin(); ticket != waiting_.end(); ++ticket) {
    if (!is_ready(*ticket)) continue;
    if (ticket->cores > free_cores_) {
      holds_back |= ticket->times_overtaken >= kMostTimesOvertaken;
      continue;
    }
    // A run that holds cores goes on: a super kernel of its own may be waiting for this very launch.
    if (holds_back && cores_held_by(ticket->run) == 0) continue;
    for (auto overtaken = waiting_.begin(); overtaken != ticket; ++overtaken) {
      if (is_ready(*overtaken) && overtaken->times_overtaken < kMostTimesOvertaken)
        ++overtaken->times_overtaken;
    }
    free_cores_ -= ticket->cores;
    running_.splice(running_.end(), waiting_, ticket);
    return &running_.back();
  }
  return nullptr;
}

CoreQueue::Ticket CoreQueue::end(RunId run, LaunchId launch) {
  const auto found = find_ticket(running_, run, launch);
  Ticket ticket = std::move(*found);
  running_.erase(found);
  free_cores_ += ticket.cores;
  return ticket;
}

std::list<CoreQueue::Ticket> CoreQueue::withdraw(RunId run) {
  std::list<Ticket> withdrawn;
  for (auto next = waiting_.begin(); next != waiting_.end();) {
    const auto ticket = next++;
    if (ticket->run == run) withdrawn.splice(withdrawn.end(), waiting_, ticket);
  }
  return withdrawn;
}

int CoreQueue::cores_held_by(RunId run) const {
  int cores = 0;
  for (const Ticket& ticket : running_) cores += ticket.run == run ? ticket.cores : 0;
  return cores;
}

}  // namespace cuelight
