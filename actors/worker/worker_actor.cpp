#include "cuelight/actors/worker/worker_actor.h"

#include <malloc.h>

#include "cuelight/actors/worker/process_memory.h"
#include "cuelight/actors/worker/status_wire.h"
#include "cuelight/actors/worker/watch_session.h"

namespace cuelight {
namespace {

using Phase = HostedPart::Phase;

// In a link's ticks, which are seconds. A client or watcher that is paused comes back to what it had, and one
// whose machine has gone does not hold memory for long. A client that dies closes its links at once.
constexpr uint32_t kGraceTicks = 120;

constexpr std::chrono::milliseconds kDeadlineNoteInterval{100};

// Calls a function when it ends.
class Farewell {
 public:
  explicit Farewell(std::function<void()> call) : call_(std::move(call)) {}
  Farewell(const Farewell&) = delete;
  Farewell& operator=(const Farewell&) = delete;
  ~Farewell() { call_(); }

 private:
  std::function<void()> call_;
};

class WorkerActor final : public LinkedActor {
 public:
  WorkerActor(const std::shared_ptr<Runtime::State>& runtime, size_t cache_bytes, WorkerMilestones milestones)
      : LinkedActor("worker", runtime->services),
        farewell_(std::move(milestones.ended)),
        broken_(std::move(milestones.broken)),
        drained_(std::move(milestones.drained)),
        premises_(*this, runtime, cache_bytes) {}

 private:
  // The other end of a link that it has accepted. The first message gives it a role, unless that is a
  // question.
  struct Visitor {
    enum class Role : uint8_t { kNone, kClient, kFeeder, kWatcher };
    Role role = Role::kNone;
    ActorRef actor;
    Link link;  // Unless its part or its lookout has it.
    std::string address;
    uint64_t berth = 0;
  };
  struct Question {
    ActorRef link;
    RunId run;  // As the asker calls it.
  };
  using LinkKey = const caf::actor_control_block*;

  void take_own(RunId run, wire::Message::Reader message, const Frame&) override {
    if (message.isGraphChecked() || message.isDeviceStatus()) return pass_answer(run, message);
    if (message.isDraining()) return drain();
    if (message.isRestarted()) return give_up(read_status(message.getRestarted()).error());
    if (!message.isQuit()) return;
    for (auto& [berth, part] : parts_) part.close();
    lookouts_.clear();
    visitors_.clear();
    retire();
  }

  void drain() {
    is_draining_ = true;
    for (const auto& [key, visitor] : visitors_) set_grace(visitor);
    for (const auto& [berth, part] : parts_) part.drain();
  }

  // A worker that has been told to end does not wait for those that are paused.
  void set_grace(const Visitor& visitor) const {
    visitor.actor.send(make_frame({}, [&](auto out) { out.setSetGrace(is_draining_ ? 0 : kGraceTicks); }));
  }

  void give_up(const Error& why) {
    if (!broken_) return;
    for (auto& [berth, part] : parts_) part.give_up(why);
    drain();
    std::exchange(broken_, nullptr)(why);
  }

  HostedPart* part_with_route(const ActorRef& link) {
    const auto found =
        std::ranges::find_if(parts_, [&](const auto& entry) { return entry.second.has_route(link); });
    return found == parts_.end() ? nullptr : &found->second;
  }

  Status take(const LinkMessage& letter) override {
    const auto found = visitors_.find(letter.link.native());
    if (found == visitors_.end()) {
      if (HostedPart* part = part_with_route(letter.link)) return part->take_on_route(letter);
      if (letter.message.isLinkUp()) {
        visitors_[letter.link.native()] = {.actor = letter.link,
                                           .link = Link(letter.link),
                                           .address = from_wire(letter.message.getLinkUp())};
      }
      return {};
    }
    Visitor& visitor = found->second;
    if (letter.message.isLinkSilent()) {
      PartRuns* runs = visitor.role == Visitor::Role::kClient ? parts_.at(visitor.berth).runs() : nullptr;
      if (runs) runs->stop_waiting_for_subscribers();
      return {};
    }
    switch (visitor.role) {
      case Visitor::Role::kClient:
        return parts_.at(visitor.berth).take(letter);
      case Visitor::Role::kFeeder:
        return parts_.at(visitor.berth).take_notify(letter);
      case Visitor::Role::kWatcher:
        return lookouts_.at(found->first).take(letter);
      default:
        return receive_visitor(visitor, letter);
    }
  }

  Status receive_visitor(Visitor& visitor, const LinkMessage& letter) {
    switch (letter.message.which()) {
      case wire::Message::HELLO:
        is_draining_ ? visitor.link.send([](auto out) { out.setDraining(); })
                     : offer(visitor, letter.message.getHello());
        return {};
      case wire::Message::FEED:
        take_feeder(visitor, letter.message.getFeed());
        return {};
      case wire::Message::WATCH:
        visitor.role = Visitor::Role::kWatcher;
        set_grace(visitor);
        lookouts_.try_emplace(letter.link.native(), std::move(visitor.link), premises_.watch_budget);
        return {};
      case wire::Message::CHECK_GRAPH:
        ask_device(letter, [&](auto out) { out.setCheckGraph(letter.message.getCheckGraph()); });
        return {};
      case wire::Message::ASK_STATUS:
        ask_device(letter, [](auto out) { out.setAskStatus(); });
        return {};
      default:
        return letter.unexpected();
    }
  }

  void offer(Visitor& visitor, uint64_t token) {
    std::vector<const DeviceMemory::Share*> replaced;
    for (const auto& [berth, part] : parts_) {
      if (part.token() == token && part.share()) replaced.push_back(part.share());
    }
    const size_t room = services_.memory.room(replaced);
    visitor.role = Visitor::Role::kClient;
    visitor.berth = ++last_berth_;
    set_grace(visitor);
    visitor.link.send([&](auto out) {
      auto fields = out.initOffer();
      fields.setEpoch(epoch_);
      fields.setBerth(visitor.berth);
      fields.setCores(services_.device.target().cores);
      fields.setRoomBytes(room);
      fields.setDevice(to_wire(services_.device.name()));
      fields.setInstructionSet(to_wire(services_.device.instruction_set()));
      fields.setClockNanos(
          std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count());
    });
    parts_.try_emplace(visitor.berth, premises_, visitor.berth, token, std::move(visitor.link),
                       visitor.address);
  }

  void take_feeder(Visitor& visitor, wire::Message::Feed::Reader feed) {
    Status status;
    if (feed.getEpoch() != epoch_) {
      status = invalid("another worker answers there; list the workers by addresses that they can all reach");
    } else if (!parts_.contains(feed.getBerth())) {
      status = unavailable("it has lost its link to the client");
    } else {
      visitor.role = Visitor::Role::kFeeder;
      visitor.berth = feed.getBerth();
    }
    visitor.link.send([&](auto out) { write_status(out.initFeedAnswered(), status); });
  }

  template <class Fill>
  void ask_device(const LinkMessage& letter, Fill fill) {
    const RunId run = services_.new_run();
    premises_.runtime->device_actor.send(make_frame(run, fill, std::make_shared<ReturnAddress>(self())));
    questions_.emplace(run, Question{letter.link, static_cast<RunId>(letter.message.getRun())});
  }

  void pass_answer(RunId run, wire::Message::Reader answer) {
    const Question question = questions_.extract(run).mapped();
    question.link.send(make_frame(question.run, [&](wire::Message::Builder out) {
      if (answer.isDeviceStatus())
        return write_worker_status(out.initWorkerStatus(), answer.getDeviceStatus());
      auto checked = out.initGraphChecked();
      checked.setSplits(answer.getGraphChecked().getSplits());
      write_status(checked, read_status(answer.getGraphChecked()));
    }));
  }

  void write_worker_status(wire::WorkerStatus::Builder out, wire::DeviceStatus::Reader device) const {
    std::vector<HostedModel> models;
    size_t links = visitors_.size();
    for (const auto& [berth, part] : parts_) {
      if (const std::optional<HostedModel> summary = part.summary()) models.push_back(*summary);
      links += part.route_count();
    }
    auto listed = out.initModels(models.size());
    for (unsigned index = 0; index < listed.size(); ++index) write_hosted_model(listed[index], models[index]);
    out.setVersion(to_wire(std::string(version())));
    out.setIsDraining(is_draining_);
    out.setLinks(links);
    out.setDevice(device);
    out.setMemoryCap(services_.memory.cap());
    out.setMemoryUsed(services_.memory.used());
    out.setResidentBytes(resident_memory());
    out.setCachedBytes(premises_.weights.cached_bytes());
    out.setReceivedWeightBytes(premises_.weights.received_bytes());
  }

  void lose(const ActorRef& link, const Error& why) override {
    const auto lost = visitors_.extract(link.native());
    if (!lost) {
      if (HostedPart* part = part_with_route(link)) part->lose_route(link, why);
      return;
    }
    const Visitor& visitor = lost.mapped();
    services_.log.write(LogLevel::kInfo, "the link from {} has ended: {}", visitor.address, why.message);
    // A feeder's loss is for the feeder to report, or for the client to see.
    if (visitor.role == Visitor::Role::kClient) parts_.at(visitor.berth).close();
    lookouts_.erase(lost.key());
  }

  void settle() override {
    for (auto& [berth, part] : parts_) {
      if (part.phase() == Phase::kAwaitingRoom) close_predecessors(berth, part.token());
    }
    for (auto& [berth, part] : parts_) part.advance();
    remove_parts_that_have_gone();
    for (auto& [berth, part] : parts_) {
      if (part.phase() == Phase::kAwaitingRoom && !has_predecessor(berth, part.token())) part.load();
      if (part.phase() == Phase::kServing) begin_runs(berth, part);
    }
    keep_deadlines();
    const bool has_drained = is_draining_ && parts_.empty();
    for (auto& [key, lookout] : lookouts_) lookout.settle(has_drained);
    // Watchers leave once they have all their reports.
    if (has_drained && lookouts_.empty() && drained_) std::exchange(drained_, nullptr)();
  }

  void begin_runs(uint64_t berth, HostedPart& part) {
    bool is_watched = true;
    for (auto& [key, lookout] : lookouts_) {
      lookout.show(berth, part);
      is_watched &= lookout.is_ready_for(berth);
    }
    const PartRuns::Begun begun = part.runs()->begin_ready_runs(is_watched);
    for (auto& [key, lookout] : lookouts_) lookout.count_runs(berth, begun.runs);
    if (!begun.next_due ||
        (next_reminder_ > std::chrono::steady_clock::now() && next_reminder_ <= *begun.next_due))
      return;
    next_reminder_ = *begun.next_due;
    remind(next_reminder_, make_frame({}, [](auto out) { out.setCheckDeadlines(); }));
  }

  void keep_deadlines() {
    const auto is_observed = [](const auto& entry) {
      return entry.second.runs() && entry.second.runs()->has_observed_runs();
    };
    if (std::ranges::none_of(parts_, is_observed) || std::chrono::steady_clock::now() < next_note_) return;
    for (const auto& [berth, part] : parts_) {
      if (part.runs()) part.runs()->keep_deadlines();
    }
    next_note_ = std::chrono::steady_clock::now() + kDeadlineNoteInterval;
    remind(next_note_, make_frame({}, [](auto out) { out.setCheckDeadlines(); }));
  }

  // A link that was cut takes seconds to end, and the part behind it is in the way.
  void close_predecessors(uint64_t berth, uint64_t token) {
    for (auto older = parts_.begin(); older->first != berth; ++older) {
      HostedPart& part = older->second;
      if (part.token() != token || part.phase() == Phase::kClosed) continue;
      visitors_.erase(part.client().actor().native());
      part.close();
    }
  }

  bool has_predecessor(uint64_t berth, uint64_t token) const {
    return std::any_of(parts_.begin(), parts_.find(berth),
                       [&](const auto& older) { return older.second.token() == token; });
  }

  void remove_parts_that_have_gone() {
    bool had_model = false;
    const size_t removed = std::erase_if(parts_, [&](const auto& entry) {
      const uint64_t berth = entry.first;
      if (!entry.second.is_gone()) return false;
      had_model |= entry.second.summary().has_value();
      std::erase_if(visitors_, [&](const auto& visitor) { return visitor.second.berth == berth; });
      for (auto& [key, lookout] : lookouts_) lookout.part_went(berth);
      return true;
    });
    if (removed == 0 || !had_model) return;
    premises_.weights.trim();
    chore(
        {}, [] { return Result<int>(malloc_trim(0)); }, [](const Result<int>&) {});
  }

  Farewell farewell_;  // First, so that it ends last.
  std::function<void(const Error&)> broken_;
  std::function<void()> drained_;
  WorkerContext premises_;
  const uint64_t epoch_ = draw_token();
  uint64_t last_berth_ = 0;
  bool is_draining_ = false;
  Instant next_note_;
  Instant next_reminder_;  // For runs that wait for watchers.
  std::map<LinkKey, Visitor> visitors_;
  std::map<uint64_t, HostedPart> parts_;  // By berth.
  std::map<LinkKey, WatchSession> lookouts_;
  std::map<RunId, Question> questions_;
};

}  // namespace

std::unique_ptr<Actor> make_worker_actor(const std::shared_ptr<Runtime::State>& runtime, size_t cache_bytes,
                                         WorkerMilestones milestones) {
  return std::make_unique<WorkerActor>(runtime, cache_bytes, std::move(milestones));
}

}  // namespace cuelight
