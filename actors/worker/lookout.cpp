#include "cuelight/actors/worker/lookout.h"

#include "cuelight/actors/device_actor.h"
#include "cuelight/actors/worker/status_wire.h"

namespace cuelight {

void Lookout::Watched::leave_audience() const {
  for (const auto& [id, channel] : subscriptions.channels()) audience->remove(channel);
}

Status Lookout::take(const Letter& letter) {
  if (letter.message.isUnwatch()) {
    is_leaving_ = true;
    for (const auto& [berth, part] : parts_) part.leave_audience();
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
  return part.subscriptions.take(letter, *part.graph);
}

void Lookout::show(uint64_t berth, const HostedPart& part) {
  if (is_leaving_ || parts_.contains(berth)) return;
  const Model::State& model = *part.model();
  Watched& watched = parts_[berth];
  watched.graph = model.plan->graph;
  watched.audience = model.audience;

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
  link_.send(fill, std::move(cargo));
}

bool Lookout::is_ready_for(uint64_t berth) const {
  const auto found = parts_.find(berth);
  return is_leaving_ || found == parts_.end() || found->second.is_ready;
}

void Lookout::part_went(uint64_t berth) {
  if (parts_.erase(berth) == 0) return;
  link_.send([&](auto out) {
    out.setPartWent();
    out.initRemote().setBerth(berth);
  });
}

void Lookout::settle(bool is_last) {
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
