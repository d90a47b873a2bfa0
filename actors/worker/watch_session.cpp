#include "cuelight/actors/worker/watch_session.h"

#include "cuelight/actors/device/device_actor.h"
#include "cuelight/actors/worker/status_wire.h"
#include "cuelight/actors/worker/watch_channel.h"

namespace cuelight {
namespace {

// Tallies go while reports are lost, as the watcher may not stay for the last one.
constexpr std::chrono::milliseconds kTallyInterval{100};

}  // namespace

void WatchSession::Watched::leave_audience() const {
  for (const auto& [id, channel] : subscriptions.channels()) audience->remove(channel);
}

Status WatchSession::take(const LinkMessage& letter) {
  if (letter.message.isUnwatch()) {
    is_leaving_ = true;
    for (auto& [berth, part] : parts_) {
      part.leave_audience();
      send_tallies(berth, part, false);
    }
    return {};
  }
  const auto found = parts_.find(letter.message.getRemote().getBerth());
  if (found == parts_.end()) return {};  // It has gone meanwhile.
  Watched& part = found->second;
  if (letter.message.isPartWatched()) {
    // All at once, so that they see the same runs.
    if (std::exchange(part.is_ready, true) || is_leaving_) return {};
    for (const auto& [id, channel] : part.subscriptions.channels()) part.audience->add(channel);
    return {};
  }
  if (letter.message.isUnsubscribe()) {
    const auto channel = part.subscriptions.channels().find(letter.message.getRemote().getSubscription());
    if (channel != part.subscriptions.channels().end()) part.audience->remove(channel->second);
  }
  return part.subscriptions.take(letter, *part.graph, budget_);
}

void WatchSession::show(uint64_t berth, const HostedPart& part) {
  if (is_leaving_ || parts_.contains(berth)) return;
  const Model::State& model = *part.model();
  Watched& watched = parts_[berth];
  watched.graph = model.plan->graph;
  watched.audience = model.audience;
  watched.is_promised = has_begun_;

  // One that cannot be encoded comes without a cargo, which the watcher reports.
  std::vector<Tensor> cargo;
  if (Result<PlanSkeleton> skeleton = guarded([&] { return encode_skeleton(*model.plan); })) {
    cargo = std::move(skeleton->weights);
    cargo.insert(cargo.begin(), skeleton->message);
  }
  const auto fill = [&](auto out) {
    auto came = out.initPartCame();
    write_hosted_model(came.initModel(), *part.summary());
    describe_device(came.initDevice(), *model.runtime->device);
    came.setVersion(to_wire(std::string(version())));
  };
  link_.send_tagged(berth, fill, std::move(cargo));
}

bool WatchSession::is_ready_for(uint64_t berth) const {
  const auto found = parts_.find(berth);
  return is_leaving_ || found == parts_.end() || found->second.is_ready;
}

void WatchSession::count_runs(uint64_t berth, size_t runs) {
  if (!is_ready_for(berth) && parts_.at(berth).is_promised) parts_.at(berth).missed_runs += runs;
}

void WatchSession::send_tallies(uint64_t berth, Watched& part, bool only_new_losses) const {
  std::map<uint64_t, WatchChannel::Tally> tallies = {{0, {part.missed_runs, part.missed_runs}}};
  uint64_t losses = part.missed_runs;
  for (const auto& [id, channel] : part.subscriptions.channels())
    losses += (tallies[id] = dynamic_cast<const WatchChannel&>(*channel).tally()).dropped;
  if (std::exchange(part.told_losses, losses) == losses && only_new_losses) return;
  for (const auto& entry : tallies) {
    link_.send_urgently([&](auto out) {
      out.initTally().setMade(entry.second.made);
      out.getTally().setDropped(entry.second.dropped);
      out.initRemote().setBerth(berth);
      out.getRemote().setSubscription(entry.first);
    });
  }
}

void WatchSession::part_went(uint64_t berth) {
  const auto gone = parts_.extract(berth);
  if (!gone) return;
  link_.withdraw(berth);  // Its weights, if they are still on their way.
  send_tallies(berth, gone.mapped(), false);
  link_.send([&](auto out) {
    out.setPartWent();
    out.initRemote().setBerth(berth);
  });
}

void WatchSession::settle(bool is_last) {
  if (const Instant now = std::chrono::steady_clock::now(); now >= next_tally_) {
    next_tally_ = now + kTallyInterval;
    for (auto& [berth, part] : parts_) send_tallies(berth, part, true);
  }
  if (!has_begun_ && std::ranges::all_of(parts_, [](const auto& entry) { return entry.second.is_ready; })) {
    has_begun_ = true;
    link_.send([](auto out) { out.setWatching(); });
  }
  for (auto next = parts_.begin(); is_leaving_ && next != parts_.end();) {
    const auto& [berth, part] = *next++;
    const auto has_runs = [](const auto& entry) { return entry.second->has_runs(); };
    if (std::ranges::none_of(part.subscriptions.channels(), has_runs)) part_went(berth);
  }
  if ((is_last || is_leaving_) && parts_.empty() && !std::exchange(has_ended_, true))
    link_.send([](auto out) { out.setDraining(); });
}

}  // namespace cuelight
