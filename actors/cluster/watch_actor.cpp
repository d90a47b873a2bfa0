#include "cuelight/actors/cluster/watch_actor.h"

#include "cuelight/actors/cluster/report_merger.h"
#include "cuelight/actors/worker/status_wire.h"

namespace cuelight {
namespace {

class WatchActor final : public LinkedActor {
 public:
  WatchActor(Runtime::State& runtime, std::string address, std::shared_ptr<WatchNews> news)
      : LinkedActor("watch", runtime.services),
        network_(*runtime.network),
        address_(std::move(address)),
        news_(std::move(news)) {}

 private:
  struct Recipient {
    uint64_t berth = 0;
    std::shared_ptr<const Graph> graph;
    std::shared_ptr<ReportChannel> channel;
    ReportReader reader;
    std::optional<std::chrono::nanoseconds> clock_offset;
    uint64_t received = 0;
    uint64_t made = 0;  // These two are from the last tally.
    uint64_t dropped = 0;
  };

  void take_own(RunId, wire::Message::Reader message, const Frame& frame) override {
    if (message.isWatch()) link_ = Link(network_.dial(address_, self()));
    if (message.isQuit()) {
      link_ = {};
      return retire();
    }
    if (!link_) return;
    if (message.isCancel()) return end({});
    message.isPartWatched() ? subscribe(*frame.attached<WatchedPart>()) : link_.actor().send(frame);
  }

  template <class Fill>
  void tell_of(uint64_t berth, uint64_t subscription, Fill fill) const {
    link_.send([&](auto out) {
      out.initRemote().setBerth(berth);
      out.getRemote().setSubscription(subscription);
      fill(out);
    });
  }

  void subscribe(const WatchedPart& part) {
    if (!berths_.contains(part.berth)) return;
    for (const std::shared_ptr<ReportChannel>& channel : part.channels) {
      ears_.emplace(++last_ear_, Recipient{part.berth, part.graph, channel});
      tell_of(part.berth, last_ear_,
              [&](auto out) { write_interest(out.initSubscribe(), channel->interest()); });
    }
    tell_of(part.berth, 0, [](auto out) { out.setPartWatched(); });
  }

  Status take(const LinkMessage& letter) override {
    if (letter.link != link_.actor()) return {};
    switch (letter.message.which()) {
      case wire::Message::LINK_UP:
        return {};
      case wire::Message::PART_CAME:
        return take_part(letter);
      case wire::Message::PART_WENT:
        end_part(letter.message.getRemote().getBerth());
        return {};
      case wire::Message::TALLY:
        take_tally(letter.message);
        return {};
      case wire::Message::WATCHING:
        news_->add(WatchNews::Began{});
        return {};
      case wire::Message::DRAINING:
        end({});
        return {};
      default:
        return take_report(letter);
    }
  }

  Status take_part(const LinkMessage& letter) {
    const auto came = letter.message.getPartCame();
    HostedModel model = read_hosted_model(came.getModel());
    if (letter.cargo().empty()) return unavailable("it could not send the plan of a model");
    if (!berths_.insert(model.id).second) return letter.unexpected();
    ObservedModel observed{.file_stem = model.name,
                           .device = from_wire(came.getDevice().getName()),
                           .instruction_set = from_wire(came.getDevice().getInstructionSet()),
                           .version = from_wire(came.getVersion()),
                           .cores = came.getDevice().getCores(),
                           .is_watched = true};
    news_->add(WatchNews::Came{
        std::move(model), std::move(observed), {letter.cargo().begin(), letter.cargo().end()}});
    return {};
  }

  void take_tally(wire::Message::Reader message) {
    const wire::Message::Remote::Reader remote = message.getRemote();
    if (remote.getSubscription() == 0) {
      missed_runs_[remote.getBerth()] = message.getTally().getDropped();
    } else if (const auto found = ears_.find(remote.getSubscription()); found != ears_.end()) {
      found->second.made = message.getTally().getMade();
      found->second.dropped = message.getTally().getDropped();
    }
  }

  void end_part(uint64_t berth) {
    const auto missed = missed_runs_.extract(berth);
    uint64_t lost = missed ? missed.mapped() : 0;
    std::erase_if(ears_, [&](const auto& entry) {
      const Recipient& ear = entry.second;
      // If the watch ends early, those that are still on their way are lost too.
      if (ear.berth == berth) lost += std::max(ear.dropped, ear.made - std::min(ear.made, ear.received));
      return ear.berth == berth;
    });
    berths_.erase(berth);
    news_->add(WatchNews::Went{berth, lost});
  }

  Status take_report(const LinkMessage& letter) {
    const auto found = ears_.find(letter.message.getRemote().getSubscription());
    if (found == ears_.end()) return {};
    Recipient& ear = found->second;
    if (letter.message.isObservingFailed()) {
      const Status status = read_status(letter.message.getObservingFailed());
      if (!status) ear.channel->fail(status.error());
    } else {
      CUELIGHT_ASSIGN(Report report,
                      ear.reader.read(letter.message.getRemote().getReport(), letter.cargo(), *ear.graph));
      ++ear.received;
      if (auto* run = std::get_if<RunReport>(&report)) use_own_clock(ear, *run);
      ear.channel->pass_on(std::move(report), receipt_for(letter, ear.berth));
    }
    if (ear.channel->has_failed() || ear.channel->is_closed()) {
      tell_of(ear.berth, found->first, [](auto out) { out.setUnsubscribe(); });
      ears_.erase(found);
    }
    return {};
  }

  // All by the same amount, so that the runs keep their distances.
  static void use_own_clock(Recipient& ear, RunReport& report) {
    if (!ear.clock_offset) ear.clock_offset = std::chrono::steady_clock::now() - report.end;
    report.begin += *ear.clock_offset;
    report.end += *ear.clock_offset;
    for (PartReport& part : report.parts) shift_times(part, *ear.clock_offset);
  }

  void lose(const ActorRef& link, const Error& why) override {
    if (link == link_.actor()) end(within("worker " + address_, why));
  }

  void end(const Status& status) {
    link_ = {};
    while (!berths_.empty()) end_part(*berths_.begin());
    while (!missed_runs_.empty()) end_part(missed_runs_.begin()->first);
    news_->add(status);
  }

  Network& network_;
  std::string address_;
  std::shared_ptr<WatchNews> news_;
  Link link_;
  std::set<uint64_t> berths_;
  std::map<uint64_t, Recipient> ears_;        // By subscription.
  std::map<uint64_t, uint64_t> missed_runs_;  // By berth.
  uint64_t last_ear_ = 0;
};

}  // namespace

void WatchNews::add(Item item) {
  const std::lock_guard lock(mutex);
  items.push_back(std::move(item));
  changed.notify_all();
}

std::unique_ptr<Actor> make_watch_actor(Runtime::State& runtime, const std::string& address,
                                        std::shared_ptr<WatchNews> news) {
  return std::make_unique<WatchActor>(runtime, address, std::move(news));
}

}  // namespace cuelight
