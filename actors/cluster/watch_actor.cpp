#include "cuelight/actors/cluster/watch_actor.h"

#include "cuelight/actors/cluster/report_merger.h"
#include "cuelight/actors/worker/status_wire.h"

namespace cuelight {
namespace {

class WatchActor final : public LinkedActor {
 public:
  WatchActor(Runtime::State& runtime, std::string address, std::shared_ptr<WatchEvents> events)
      : LinkedActor("watch", runtime.services),
        network_(*runtime.network),
        address_(std::move(address)),
        events_(std::move(events)) {}

 private:
  struct Recipient {
    uint64_t part_id = 0;
    std::shared_ptr<const Graph> graph;
    std::shared_ptr<ReportChannel> channel;
    ReportReader reader;
    std::optional<std::chrono::nanoseconds> clock_offset;
    uint64_t received = 0;
    uint64_t made = 0;  // These two are from the last `reportCounts`.
    uint64_t dropped = 0;
  };

  void handle_local(RunId, wire::Message::Reader message, const Frame& frame) override {
    // Without a link the watch has ended, and the thread that watches has yet to learn of it.
    switch (message.which()) {
      case wire::Message::WATCH:
        link_ = Link(network_.dial(address_, self()));
        [[fallthrough]];
      case wire::Message::UNWATCH:
        if (link_) link_.actor().send(frame);
        return;
      case wire::Message::PART_WATCHED:
        if (link_) subscribe(*PartWatchedMessage::read(message, frame));
        return;
      case wire::Message::CANCEL:
        if (link_) end({});
        return;
      case wire::Message::QUIT:
        link_ = {};
        return retire();
      default:
        throw UnexpectedMessage();
    }
  }

  template <class Fill>
  void send_about(uint64_t part_id, uint64_t subscription, Fill fill) const {
    link_.send([&](auto out) {
      out.initRemote().setPartId(part_id);
      out.getRemote().setSubscription(subscription);
      fill(out);
    });
  }

  void subscribe(const WatchedPart& part) {
    if (!part_ids_.contains(part.part_id)) return;
    for (const std::shared_ptr<ReportChannel>& channel : part.channels) {
      recipients_.emplace(++last_subscription_, Recipient{part.part_id, part.graph, channel});
      send_about(part.part_id, last_subscription_,
                 [&](auto out) { write_interest(out.initSubscribe(), channel->interest()); });
    }
    send_about(part.part_id, 0, [](auto out) { out.setPartWatched(); });
  }

  Status handle_link_message(const LinkMessage& incoming) override {
    if (incoming.link != link_.actor()) return {};  // The watch has ended.
    switch (incoming.message.which()) {
      case wire::Message::LINK_UP:
        return {};
      case wire::Message::PART_ADDED:
        return add_part(incoming);
      case wire::Message::PART_REMOVED:
        remove_part(incoming.message.getRemote().getPartId());
        return {};
      case wire::Message::REPORT_COUNTS:
        handle_counts(incoming.message);
        return {};
      case wire::Message::WATCHING:
        events_->add(WatchEvents::Started{});
        return {};
      case wire::Message::DRAINING:
        end({});
        return {};
      case wire::Message::INPUT_IS_NOT_FINITE:
      case wire::Message::NODE_RAN:
      case wire::Message::RUN_ENDED:
      case wire::Message::OBSERVING_FAILED:
        return handle_report(incoming);
      default:
        return incoming.unexpected();
    }
  }

  Status add_part(const LinkMessage& incoming) {
    const auto added = incoming.message.getPartAdded();
    HostedModel model = read_hosted_model(added.getModel());
    if (incoming.payload().empty()) return unavailable("it could not send the plan of a model");
    if (!part_ids_.insert(model.id).second) return incoming.unexpected();
    ObservedModel observed{.file_stem = model.name,
                           .device = from_wire(added.getDevice().getName()),
                           .instruction_set = from_wire(added.getDevice().getInstructionSet()),
                           .version = from_wire(added.getVersion()),
                           .cores = added.getDevice().getCores(),
                           .is_watched = true};
    events_->add(WatchEvents::PartAdded{
        std::move(model), std::move(observed), {incoming.payload().begin(), incoming.payload().end()}});
    return {};
  }

  void handle_counts(wire::Message::Reader message) {
    const wire::Message::Remote::Reader remote = message.getRemote();
    if (remote.getSubscription() == 0) {
      missed_runs_[remote.getPartId()] = message.getReportCounts().getDropped();
    } else if (const auto found = recipients_.find(remote.getSubscription()); found != recipients_.end()) {
      found->second.made = message.getReportCounts().getMade();
      found->second.dropped = message.getReportCounts().getDropped();
    }
  }

  void remove_part(uint64_t part_id) {
    const auto missed = missed_runs_.extract(part_id);
    uint64_t lost = missed ? missed.mapped() : 0;
    std::erase_if(recipients_, [&](const auto& entry) {
      const Recipient& recipient = entry.second;
      // If the watch ends early, those that are still on their way are lost too.
      if (recipient.part_id == part_id)
        lost += std::max(recipient.dropped, recipient.made - std::min(recipient.made, recipient.received));
      return recipient.part_id == part_id;
    });
    part_ids_.erase(part_id);
    events_->add(WatchEvents::PartRemoved{part_id, lost});
  }

  Status handle_report(const LinkMessage& incoming) {
    const auto found = recipients_.find(incoming.message.getRemote().getSubscription());
    if (found == recipients_.end()) return {};  // It has been unsubscribed, or its part removed.
    Recipient& recipient = found->second;
    if (incoming.message.isObservingFailed()) {
      const Status status = read_status(incoming.message.getObservingFailed());
      if (!status) recipient.channel->fail(status.error());
    } else {
      CUELIGHT_ASSIGN(Report report, recipient.reader.read(incoming.message.getRemote().getReport(),
                                                           incoming.payload(), *recipient.graph));
      ++recipient.received;
      if (auto* run = std::get_if<RunReport>(&report)) use_own_clock(recipient, *run);
      recipient.channel->forward(std::move(report), acknowledger_for(incoming, recipient.part_id));
    }
    if (recipient.channel->has_failed() || recipient.channel->is_closed()) {
      send_about(recipient.part_id, found->first, [](auto out) { out.setUnsubscribe(); });
      recipients_.erase(found);
    }
    return {};
  }

  // All by the same amount, so that the runs keep their distances.
  static void use_own_clock(Recipient& recipient, RunReport& report) {
    if (!recipient.clock_offset) recipient.clock_offset = std::chrono::steady_clock::now() - report.end;
    report.begin += *recipient.clock_offset;
    report.end += *recipient.clock_offset;
    for (PartReport& part : report.parts) shift_times(part, *recipient.clock_offset);
  }

  void handle_link_loss(const ActorRef& link, const Error& why) override {
    if (link == link_.actor()) end(within("worker " + address_, why));
  }

  void end(const Status& status) {
    link_ = {};
    while (!part_ids_.empty()) remove_part(*part_ids_.begin());
    while (!missed_runs_.empty()) remove_part(missed_runs_.begin()->first);
    events_->add(status);
  }

  Network& network_;
  std::string address_;
  std::shared_ptr<WatchEvents> events_;
  Link link_;
  std::set<uint64_t> part_ids_;
  std::map<uint64_t, Recipient> recipients_;  // By subscription.
  std::map<uint64_t, uint64_t> missed_runs_;  // By part id.
  uint64_t last_subscription_ = 0;
};

}  // namespace

void WatchEvents::add(Item item) {
  const std::lock_guard lock(mutex);
  items.push_back(std::move(item));
  changed.notify_all();
}

std::unique_ptr<Actor> make_watch_actor(Runtime::State& runtime, const std::string& address,
                                        std::shared_ptr<WatchEvents> events) {
  return std::make_unique<WatchActor>(runtime, address, std::move(events));
}

}  // namespace cuelight
