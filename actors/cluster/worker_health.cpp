#include "cuelight/actors/cluster/worker_health.h"

namespace cuelight {
namespace {

constexpr std::chrono::milliseconds kProbeInterval{500};
// A worker that answers and then fails its part costs the others a placing, so its interval doubles, up to 32
// s.
constexpr int kMostDoublings = 6;

}  // namespace

void WorkerHealth::note_loss(const Loss& loss) {
  // What this process sees itself outweighs what another worker said.
  if (!loss.accuser) members_[loss.worker].accuser.reset();
  const auto was_accused = [&](const Member& member) {
    return &member != &members_[loss.worker] && member.why_lost && member.accuser == loss.accuser;
  };
  if (!loss.accuser || (!members_[*loss.accuser].cannot_dial && std::ranges::none_of(members_, was_accused)))
    return mark_lost(loss);
  for (Member& member : members_) {
    if (!was_accused(member)) continue;
    member.why_lost.reset();
    member.probe = {};
  }
  members_[*loss.accuser].cannot_dial = true;
  mark_lost({*loss.accuser, unavailable("it cannot reach the other workers").value()});
}

void WorkerHealth::mark_lost(const Loss& loss) {
  Member& member = members_[loss.worker];
  if (member.why_lost) return;
  member.why_lost = loss.why;
  member.accuser = loss.accuser;
  member.due = Clock::now() + kProbeInterval * (1 << std::min(member.failures, kMostDoublings));
}

bool WorkerHealth::note_service(size_t worker) {
  members_[worker].failures = 0;
  members_[worker].cannot_dial = false;
  return std::exchange(members_[worker].is_told, false);
}

void WorkerHealth::forget_losses() {
  for (Member& member : members_) {
    member.why_lost.reset();
    member.probe = {};
  }
}

WorkerHealth::Clock::time_point WorkerHealth::probe() {
  Clock::time_point next = Clock::time_point::max();
  for (size_t worker = 0; worker < members_.size(); ++worker) {
    Member& member = members_[worker];
    if (!member.why_lost || member.probe) continue;
    if (member.due <= Clock::now()) {
      member.probe = Link(cluster_.network.dial(cluster_.workers[worker], actor_.self()));
    } else {
      next = std::min(next, member.due);
    }
  }
  return next;
}

WorkerHealth::Member* WorkerHealth::prober(const ActorRef& link) {
  const auto found =
      std::ranges::find_if(members_, [&](const Member& member) { return member.probe.actor() == link; });
  return found == members_.end() ? nullptr : &*found;
}

void WorkerHealth::take_answer(const ActorRef& link) {
  if (Member* member = prober(link)) {
    member->probe = {};
    member->why_lost.reset();
    ++member->failures;
  }
}

void WorkerHealth::take_silence(const ActorRef& link) {
  if (Member* member = prober(link)) {
    member->probe = {};
    member->accuser.reset();
    member->due = Clock::now() + kProbeInterval;
  }
}

std::string WorkerHealth::describe_loss(size_t worker) const {
  return fmt::format("worker {}: {}", cluster_.workers[worker], members_[worker].why_lost->message);
}

std::vector<std::string> WorkerHealth::losses() const {
  std::vector<std::string> texts;
  for (size_t worker = 0; worker < members_.size(); ++worker) {
    if (!is_there(worker)) texts.push_back(describe_loss(worker));
  }
  return texts;
}

std::vector<std::string> WorkerHealth::untold_losses() {
  std::vector<std::string> texts;
  for (size_t worker = 0; worker < members_.size(); ++worker) {
    if (!is_there(worker) && !std::exchange(members_[worker].is_told, true))
      texts.push_back(describe_loss(worker));
  }
  return texts;
}

}  // namespace cuelight
