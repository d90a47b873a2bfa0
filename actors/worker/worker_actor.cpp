#include "cuelight/actors/worker/worker_actor.h"

#include <malloc.h>

#include "cuelight/actors/worker/link_meter.h"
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

class WorkerActor final : public LinkedActor {
 public:
  WorkerActor(const std::shared_ptr<Runtime::State>& runtime, size_t cache_bytes, const ProgramModels& own,
              const std::shared_ptr<WorkerProgress>& progress)
      : LinkedActor("worker", runtime->services),
        on_end_(nullptr, [progress](void*) { progress->set(&WorkerProgress::has_ended, true); }),
        progress_(progress),
        context_(*this, own.first() ? own.first()->runtime : runtime, cache_bytes),
        is_publication_(own.published),
        watched_(own.watched) {
    if (own.published) named_.add(own.published);
  }

 private:
  // The other end of a link that it has accepted. The first message gives it a role, unless that is a
  // question.
  struct Peer {
    enum class Role : uint8_t { kNone, kClient, kEarlierPart, kWatcher };
    Role role = Role::kNone;
    ActorRef actor;
    Link link;  // Unless its part or its watch session has it.
    std::string address;
    uint64_t part_id = 0;
    uint32_t sender = 0;  // Which earlier part it is.
  };
  struct Question {
    ActorRef link;
    RunId run;  // As the asker calls it.
  };
  using LinkKey = const caf::actor_control_block*;

  void handle_local(RunId run, wire::Message::Reader message, const Frame&) override {
    switch (message.which()) {
      case wire::Message::GRAPH_CHECKED:
      case wire::Message::DEVICE_STATUS:
        return pass_answer(run, message);
      case wire::Message::DRAINING:
        return drain();
      case wire::Message::RESTARTED:
        return give_up(read_status(message.getRestarted()).error());
      case wire::Message::CHECK_DEADLINES:  // after_message() does what is due.
        return;
      case wire::Message::QUIT:
        for (auto& [part_id, part] : parts_) part.close();
        named_.clear();
        watched_.clear();
        watch_sessions_.clear();
        meters_.clear();
        peers_.clear();
        return retire();
      default:
        throw UnexpectedMessage();
    }
  }

  void drain() {
    is_draining_ = true;
    named_.clear();
    for (const auto& [key, peer] : peers_) set_grace(peer);
    for (const auto& [part_id, part] : parts_) part.drain();
  }

  // A worker that has been told to end does not wait for those that are paused.
  void set_grace(const Peer& peer) const {
    peer.actor.send(make_frame({}, [&](auto out) { out.setSetGrace(is_draining_ ? 0 : kGraceTicks); }));
  }

  void give_up(const Error& why) {
    if (!progress_->health) return;
    for (auto& [part_id, part] : parts_) part.give_up(why);
    drain();
    progress_->set(&WorkerProgress::health, Status(Failure(why)));
  }

  HostedPart* part_with_route(const ActorRef& link) {
    const auto found =
        std::ranges::find_if(parts_, [&](const auto& entry) { return entry.second.has_route(link); });
    return found == parts_.end() ? nullptr : &found->second;
  }

  Status handle_link_message(const LinkMessage& incoming) override {
    const auto found = peers_.find(incoming.link.native());
    if (found == peers_.end()) {
      if (HostedPart* part = part_with_route(incoming.link)) return part->handle_on_route(incoming);
      if (const auto meter = meters_.find(incoming.link.native()); meter != meters_.end()) {
        CUELIGHT_ASSIGN(const bool is_done, meter->second.handle(incoming));
        if (is_done) meters_.erase(meter);
        return {};
      }
      if (!incoming.message.isLinkUp()) return {};  // A late message from a link that is closed.
      peers_[incoming.link.native()] = {.actor = incoming.link,
                                        .link = Link(incoming.link),
                                        .address = from_wire(incoming.message.getLinkUp())};
      return {};
    }
    Peer& peer = found->second;
    if (incoming.message.isLinkSilent()) {
      PartRuns* runs = peer.role == Peer::Role::kClient ? parts_.at(peer.part_id).runs() : nullptr;
      if (runs) runs->stop_waiting_for_subscribers();
      return {};
    }
    if (!watched_.empty() && peer.role != Peer::Role::kWatcher && !incoming.message.isWatch() &&
        !incoming.message.isAskStatus())
      return invalid("it is no worker, but a program that may only be watched");
    if (incoming.message.isOpenModel()) return open_model(peer, incoming);
    if (is_publication_) CUELIGHT_TRY(check_request_to_publisher(peer, incoming));
    if (incoming.message.isMeasureLink()) {
      LinkMeter meter(*context_.runtime->network, self(), incoming);
      const LinkKey key = meter.link().native();
      meters_.emplace(key, std::move(meter));
      return {};
    }
    switch (peer.role) {
      case Peer::Role::kClient:
        return parts_.at(peer.part_id).handle(incoming);
      case Peer::Role::kEarlierPart:
        return parts_.at(peer.part_id).handle_from_part(peer.sender, incoming);
      case Peer::Role::kWatcher:
        return watch_sessions_.at(found->first).handle(incoming);
      case Peer::Role::kNone:
        break;
    }
    return assign_role(peer, incoming);
  }

  Status assign_role(Peer& peer, const LinkMessage& incoming) {
    switch (incoming.message.which()) {
      case wire::Message::HELLO:
        is_draining_ ? peer.link.send([](auto out) { out.setDraining(); })
                     : offer(peer, incoming.message.getHello());
        return {};
      case wire::Message::KEEP_MODEL:
        answer_change(peer, keep_model(incoming.message.getKeepModel()));
        return {};
      case wire::Message::FORGET_MODEL:
        answer_change(peer, named_.remove(from_wire(incoming.message.getForgetModel())));
        return {};
      case wire::Message::FEED:
        handle_feed(peer, incoming.message);
        return {};
      case wire::Message::PING:
        std::ignore = offer_ring(incoming.message);
        peer.link.send([](auto out) { out.setPing(); },
                       {incoming.payload().begin(), incoming.payload().end()});
        return {};
      case wire::Message::WATCH:
        peer.role = Peer::Role::kWatcher;
        set_grace(peer);
        watch_sessions_.try_emplace(incoming.link.native(), std::move(peer.link), context_.watch_budget);
        return {};
      case wire::Message::CHECK_GRAPH:
        ask_device<CheckGraphMessage>(incoming, [graph = incoming.message.getCheckGraph()](auto out) {
          out.setCubeCores(graph.getCubeCores());
          out.setVectorCores(graph.getVectorCores());
          out.setNodes(graph.getNodes());
        });
        return {};
      case wire::Message::ASK_STATUS:
        ask_device<AskStatusMessage>(incoming, capnp::Void());
        return {};
      default:
        return incoming.unexpected();
    }
  }

  static Status check_request_to_publisher(const Peer& peer, const LinkMessage& incoming) {
    const wire::Message::Reader message = incoming.message;
    const bool is_allowed = peer.role == Peer::Role::kClient
                                ? !message.isStagePart() && !message.isMeasureLink()
                                : message.isHello() || message.isAskStatus();
    if (is_allowed) return {};
    Status refusal = invalid("it is no worker, but a program that has published one model");
    peer.actor.send(make_frame({}, [&](auto out) {
      message.isStagePart() ? write_status(out.initPartFailed(), refusal)
                            : write_status(out.initModelKept(), refusal);
    }));
    return refusal;
  }

  Status keep_model(wire::Message::KeepModel::Reader request) {
    const auto found = std::ranges::find_if(parts_, [&](const auto& entry) {
      return entry.second.serves(request.getClient(), request.getModel());
    });
    if (is_draining_) return unavailable("it is draining");
    if (found == parts_.end()) return unavailable("it has not loaded the model");
    CUELIGHT_ASSIGN(const auto named, found->second.keep_as(from_wire(request.getName())));
    named_.add(named);
    return {};
  }

  // Clients of a model that has lost its name finish their runs, and then ask for the name again.
  void answer_change(const Peer& peer, const Status& status) {
    for (auto& [part_id, part] : parts_) part.note_names(named_);
    peer.link.send([&](auto out) { write_status(out.initModelKept(), status); });
  }

  Status open_model(const Peer& peer, const LinkMessage& incoming) {
    HostedPart* const part = peer.role == Peer::Role::kClient ? &parts_.at(peer.part_id) : nullptr;
    if (part ? part->phase() != Phase::kOffered : peer.role != Peer::Role::kNone)
      return incoming.unexpected();
    const wire::Message::OpenModel::Reader request = incoming.message.getOpenModel();
    const auto named =
        is_draining_ ? unavailable("it is draining") : named_.find(from_wire(request.getName()));
    if (named && part) part->connect(*named, request.getClient());
    const auto refuse = [&](auto out) { write_status(out.initModelOpened(), Failure(named.error())); };
    peer.actor.send(named ? (*named)->interface.answer() : make_frame({}, refuse));
    return {};
  }

  void offer(Peer& peer, uint64_t token) {
    std::vector<const DeviceMemory::Share*> replaced;
    for (const auto& [part_id, part] : parts_) {
      if (part.token() == token && part.share()) replaced.push_back(part.share());
    }
    const size_t room = context_.runtime->memory.claimable_bytes(replaced);
    peer.role = Peer::Role::kClient;
    peer.part_id = ++last_part_id_;
    set_grace(peer);
    peer.link.send([&](auto out) {
      auto fields = out.initOffer();
      fields.setEpoch(epoch_);
      fields.setPartId(peer.part_id);
      fields.setCores(context_.runtime->device->target().cores);
      fields.setRoomBytes(room);
      fields.setDevice(to_wire(context_.runtime->device->name()));
      fields.setInstructionSet(to_wire(context_.runtime->device->instruction_set()));
      fields.setClockNanos(
          std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count());
    });
    parts_.try_emplace(peer.part_id, context_, peer.part_id, token, std::move(peer.link), peer.address);
  }

  // Null unless it was asked for, from this host.
  std::shared_ptr<SharedRing> offer_ring(wire::Message::Reader message) const {
    if (!message.getRemote().hasMemory()) return nullptr;
    return SharedRing::offer(message.getRemote().getMemory(), context_.waiting_tensors.most_bytes());
  }

  void handle_feed(Peer& peer, wire::Message::Reader message) {
    const wire::Message::Feed::Reader feed = message.getFeed();
    Status status;
    if (feed.getEpoch() != epoch_) {
      status = invalid("another worker answers there; list the workers by addresses that they can all reach");
    } else if (!parts_.contains(feed.getPartId())) {
      status = unavailable("it has lost its link to the client");
    } else {
      peer.role = Peer::Role::kEarlierPart;
      peer.part_id = feed.getPartId();
      peer.sender = feed.getSender();
      parts_.at(peer.part_id).add_ring(peer.sender, offer_ring(message));
    }
    peer.link.send([&](auto out) { write_status(out.initFeedAnswered(), status); });
  }

  template <class Message, class Content>
  void ask_device(const LinkMessage& incoming, Content content) {
    const RunId run = services_.new_run();
    context_.runtime->device_actor.send(Message::make(run, std::make_shared<ReturnAddress>(self()), content));
    questions_.emplace(run, Question{incoming.link, static_cast<RunId>(incoming.message.getRun())});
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
    for (uint64_t id = 1; id <= watched_.size(); ++id) models.push_back(watched_summary(id));
    size_t links = peers_.size();
    for (const auto& [part_id, part] : parts_) {
      if (const std::optional<HostedModel> summary = part.summary()) models.push_back(*summary);
      links += part.route_count();
    }
    auto listed = out.initModels(models.size());
    for (unsigned index = 0; index < listed.size(); ++index) write_hosted_model(listed[index], models[index]);
    out.setVersion(to_wire(std::string(version())));
    out.setIsDraining(is_draining_);
    out.setLinks(links);
    out.setDevice(device);
    out.setMemoryCap(context_.runtime->memory.cap());
    out.setMemoryUsed(context_.runtime->memory.used());
    out.setResidentBytes(resident_memory());
    out.setCachedBytes(context_.weights.cached_bytes());
    out.setReceivedWeightBytes(context_.weights.received_bytes());
  }

  void handle_link_loss(const ActorRef& link, const Error& why) override {
    const auto lost = peers_.extract(link.native());
    if (!lost) {
      if (HostedPart* part = part_with_route(link)) part->lose_route(link, why);
      if (const auto meter = meters_.extract(link.native())) meter.mapped().fail(why);
      return;
    }
    const Peer& peer = lost.mapped();
    services_.log.write(LogLevel::kInfo, "the link from {} has ended: {}", peer.address, why.message);
    // The loss of an earlier part's link is for that part to report, or for the client to see.
    if (peer.role == Peer::Role::kClient) parts_.at(peer.part_id).close();
    watch_sessions_.erase(lost.key());
  }

  void after_message() override {
    for (auto& [part_id, part] : parts_) {
      if (part.phase() == Phase::kAwaitingRoom) close_predecessors(part_id, part.token());
    }
    // A kept part can go once its connections have, which are younger.
    for (auto entry = parts_.rbegin(); entry != parts_.rend(); ++entry) entry->second.advance();
    remove_parts_that_have_gone();
    for (auto& [part_id, part] : parts_) {
      if (part.phase() == Phase::kAwaitingRoom && !has_predecessor(part_id, part.token())) part.load();
      if (part.phase() == Phase::kServing || part.is_kept()) begin_runs(part_id, part);
    }
    keep_deadlines();
    show_watched_models();
    const bool has_drained = is_draining_ && parts_.empty();
    for (auto& [key, session] : watch_sessions_) session.advance(has_drained);
    // Watchers leave once they have all their reports.
    if (has_drained && watch_sessions_.empty() && !progress_->has_drained)
      progress_->set(&WorkerProgress::has_drained, true);
  }

  HostedModel watched_summary(uint64_t id) const {
    const Model::State& model = *watched_[id - 1];
    return {.id = id,
            .name = model.file_stem,
            .client = "the program",
            .nodes = model.info.nodes,
            .weight_bytes = model.info.weight_bytes,
            .is_loaded = true};
  }

  // The program's runs send this actor nothing, so it looks for itself when they have ended.
  void show_watched_models() {
    if (watched_.empty() || watch_sessions_.empty()) return;
    for (auto& [key, session] : watch_sessions_) {
      if (is_draining_) session.leave();
      for (uint64_t id = 1; id <= watched_.size(); ++id) {
        const Model::State& model = *watched_[id - 1];
        if (const auto is_loaded = model.calls.enter()) session.announce(watched_summary(id), model);
      }
    }
    wake_by(std::chrono::steady_clock::now() + kDeadlineNoteInterval);
  }

  void begin_runs(uint64_t own_id, HostedPart& part) {
    const uint64_t part_id = part.connected() ? part.connected()->part_id : own_id;  // As watchers know it.
    bool is_watched = true;
    for (auto& [key, session] : watch_sessions_) {
      if (!part.connected()) session.announce(*part.summary(), *part.runs()->model());
      is_watched &= session.is_ready_for(part_id);
    }
    const PartRuns::Begun begun = part.runs()->begin_ready_runs(is_watched);
    for (auto& [key, session] : watch_sessions_) session.count_runs(part_id, begun.runs);
    if (begun.next_due) wake_by(*begun.next_due);
  }

  void keep_deadlines() {
    const auto is_observed = [](const auto& entry) {
      return entry.second.runs() && entry.second.runs()->has_observed_runs();
    };
    if (std::ranges::none_of(parts_, is_observed) || std::chrono::steady_clock::now() < next_note_) return;
    for (const auto& [part_id, part] : parts_) {
      if (part.runs()) part.runs()->keep_deadlines();
    }
    next_note_ = std::chrono::steady_clock::now() + kDeadlineNoteInterval;
    remind(next_note_, check_deadlines_frame());
  }

  // A link that was cut takes seconds to end, and the part behind it is in the way.
  void close_predecessors(uint64_t part_id, uint64_t token) {
    for (auto older = parts_.begin(); older->first != part_id; ++older) {
      HostedPart& part = older->second;
      if (part.token() != token || part.phase() == Phase::kClosed) continue;
      peers_.erase(part.client().actor().native());
      part.close();
    }
  }

  bool has_predecessor(uint64_t part_id, uint64_t token) const {
    return std::any_of(parts_.begin(), parts_.find(part_id),
                       [&](const auto& older) { return older.second.token() == token; });
  }

  void remove_parts_that_have_gone() {
    bool had_model = false;
    const size_t removed = std::erase_if(parts_, [&](const auto& entry) {
      const uint64_t part_id = entry.first;
      if (entry.second.phase() != Phase::kGone) return false;
      had_model |= entry.second.summary().has_value();
      std::erase_if(peers_, [&](const auto& peer) { return peer.second.part_id == part_id; });
      for (auto& [key, session] : watch_sessions_) session.remove_part(part_id);
      return true;
    });
    if (removed == 0 || !had_model) return;
    context_.weights.trim();
    background_task(
        {}, [] { return Result<int>(malloc_trim(0)); }, [](const Result<int>&) {});
  }

  std::shared_ptr<void> on_end_;  // First, so that its deleter runs when all the rest has gone.
  std::shared_ptr<WorkerProgress> progress_;
  WorkerContext context_;
  const bool is_publication_;
  std::vector<std::shared_ptr<Model::State>> watched_;  // Of a watch port. Their ids count from 1.
  NamedModels named_;
  const uint64_t epoch_ = random_token();
  uint64_t last_part_id_ = 0;
  bool is_draining_ = false;
  Instant next_note_;
  std::map<LinkKey, Peer> peers_;
  std::map<uint64_t, HostedPart> parts_;  // By part id.
  std::map<LinkKey, WatchSession> watch_sessions_;
  std::map<LinkKey, LinkMeter> meters_;
  std::map<RunId, Question> questions_;
};

}  // namespace

std::unique_ptr<Actor> make_worker_actor(const std::shared_ptr<Runtime::State>& runtime, size_t cache_bytes,
                                         const ProgramModels& own,
                                         const std::shared_ptr<WorkerProgress>& progress) {
  return std::make_unique<WorkerActor>(runtime, cache_bytes, own, progress);
}

}  // namespace cuelight
