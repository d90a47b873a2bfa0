#include "cuelight/actors/worker/watch_session.h"

#include "cuelight/actors/device/device_actor.h"
#include "cuelight/actors/worker/status_wire.h"
#include "cuelight/actors/worker/watch_channel.h"

namespace cuelight {
namespace {

// Counts go while reports are lost, as the watcher may not stay for the last one.
constexpr std::chrono::milliseconds kCountsInterval{100};

}  // namespace

void WatchSession::Watched::unsubscribe_all() const {
  for (const auto& [id, channel] : subscriptions.channels()) subscribers->remove(channel);
}

Status WatchSession::handle(const LinkMessage& incoming) {
  const wire::Message::Reader message = incoming.message;
  if (message.isUnwatch()) {
    leave();
    return {};
  }
  if (!message.isPartWatched() && !message.isSubscribe() && !message.isUnsubscribe() &&
      !message.isReportTaken())
    return incoming.unexpected();
  const auto found = parts_.find(message.getRemote().getPartId());
  if (found == parts_.end()) return {};  // It has gone meanwhile.
  Watched& part = found->second;
  if (message.isPartWatched()) {
    // All at once, so that they see the same runs.
    if (std::exchange(part.is_ready, true) || is_leaving_) return {};
    for (const auto& [id, channel] : part.subscriptions.channels()) part.subscribers->add(channel);
    return {};
  }
  if (message.isUnsubscribe()) {
    const auto channel = part.subscriptions.channels().find(message.getRemote().getSubscription());
    if (channel != part.subscriptions.channels().end()) part.subscribers->remove(channel->second);
  }
  return part.subscriptions.handle(incoming, *part.graph, budget_);
}

void WatchSession::leave() {
  if (std::exchange(is_leaving_, true)) return;
  for (auto& [part_id, part] : parts_) {
    part.unsubscribe_all();
    send_counts(part_id, part, false);
  }
}

void WatchSession::announce(const HostedModel& summary, const Model::State& model) {
  const uint64_t part_id = summary.id;
  if (is_leaving_ || parts_.contains(part_id)) return;
  Watched& watched = parts_[part_id];
  watched.graph = model.plan->graph;
  watched.subscribers = model.subscriber_list;
  watched.is_promised = has_begun_;

  // One that cannot be encoded comes without a payload, which the watcher reports.
  std::vector<Tensor> payload;
  if (Result<PlanSkeleton> skeleton = guarded([&] { return encode_skeleton(*model.plan); })) {
    payload = std::move(skeleton->weights);
    payload.insert(payload.begin(), skeleton->message);
  }
  const auto fill = [&](auto out) {
    auto added = out.initPartAdded();
    write_hosted_model(added.initModel(), summary);
    describe_device(added.initDevice(), *model.runtime->device);
    added.setVersion(to_wire(std::string(version())));
  };
  link_.send_tagged(part_id, fill, std::move(payload));
}

bool WatchSession::is_ready_for(uint64_t part_id) const {
  const auto found = parts_.find(part_id);
  return is_leaving_ || found == parts_.end() || found->second.is_ready;
}

void WatchSession::count_runs(uint64_t part_id, size_t runs) {
  if (!is_ready_for(part_id) && parts_.at(part_id).is_promised) parts_.at(part_id).missed_runs += runs;
}

void WatchSession::send_counts(uint64_t part_id, Watched& part, bool only_new_losses) const {
  std::map<uint64_t, WatchChannel::Counts> counts = {{0, {part.missed_runs, part.missed_runs}}};
  uint64_t losses = part.missed_runs;
  for (const auto& [id, channel] : part.subscriptions.channels())
    losses += (counts[id] = dynamic_cast<const WatchChannel&>(*channel).counts()).dropped;
  if (std::exchange(part.reported_losses, losses) == losses && only_new_losses) return;
  for (const auto& entry : counts) {
    link_.send_urgently([&](auto out) {
      out.initReportCounts().setMade(entry.second.made);
      out.getReportCounts().setDropped(entry.second.dropped);
      out.initRemote().setPartId(part_id);
      out.getRemote().setSubscription(entry.first);
    });
  }
}

void WatchSession::remove_part(uint64_t part_id) {
  const auto gone = parts_.extract(part_id);
  if (!gone) return;
  link_.withdraw(part_id);  // Its weights, if they are still on their way.
  send_counts(part_id, gone.mapped(), false);
  link_.send([&](auto out) {
    out.setPartRemoved();
    out.initRemote().setPartId(part_id);
  });
}

void WatchSession::advance(bool is_last) {
  if (const Instant now = std::chrono::steady_clock::now(); now >= next_counts_) {
    next_counts_ = now + kCountsInterval;
    for (auto& [part_id, part] : parts_) send_counts(part_id, part, true);
  }
  if (!has_begun_ && std::ranges::all_of(parts_, [](const auto& entry) { return entry.second.is_ready; })) {
    has_begun_ = true;
    link_.send([](auto out) { out.setWatching(); });
  }
  for (auto next = parts_.begin(); is_leaving_ && next != parts_.end();) {
    const auto& [part_id, part] = *next++;
    const auto has_runs = [](const auto& entry) { return entry.second->has_runs(); };
    if (std::ranges::none_of(part.subscriptions.channels(), has_runs)) remove_part(part_id);
  }
  if ((is_last || is_leaving_) && parts_.empty() && !std::exchange(has_ended_, true))
    link_.send([](auto out) { out.setDraining(); });
}

}  // namespace cuelight
