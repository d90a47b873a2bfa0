#include "cuelight/actors/link/broker.h"

#include <caf/actor_system.hpp>
#include <caf/io/broker.hpp>
#include <caf/io/middleman.hpp>
#include <caf/io/network/default_multiplexer.hpp>
#include <caf/io/network/event_handler.hpp>
#include <condition_variable>
#include <unordered_map>

#include "cuelight/actors/link/connection.h"
#include "cuelight/actors/system/caf_support.h"
#include "cuelight/actors/system/scheduler.h"
#include "cuelight/messages/protocol.h"

namespace cuelight {

// Keeps each link alive until its socket is closed.
struct Brokers::Registry {
  std::mutex mutex;
  std::condition_variable shrank;
  std::unordered_map<caf::actor_control_block*, ActorRef> links;
  std::shared_ptr<SocketSet> sockets;
  std::shared_ptr<caf::io::network::event_handler>
      handler;  // Of those. Only the multiplexer's thread uses it.
  bool has_handler = true;
};

namespace {

using caf::io::network::default_multiplexer;
using caf::io::network::operation;

// From the network to a link, on a frame without words.
struct LinkEvent final : Attachment {
  enum class Kind : uint8_t { kConnected, kTick, kCutIfOpen, kCut, kEnded };
  Kind kind = Kind::kTick;
  Result<std::unique_ptr<TlsSocket>> socket;
};

Frame link_event_frame(LinkEvent::Kind kind, Result<std::unique_ptr<TlsSocket>> socket = {}) {
  auto event = std::make_shared<LinkEvent>();
  event->kind = kind;
  event->socket = std::move(socket);
  return {nullptr, 0, std::move(event)};
}

// Null for a frame that has a message.
std::shared_ptr<LinkEvent> link_event_of(const Frame& frame) {
  return frame.words().empty() ? frame.attached<LinkEvent>() : nullptr;
}

// Stands where CAF's scribes would. A scribe copies all bytes through its buffers, and only the multiplexer's
// thread may serve it.
class SocketSetHandler final : public caf::io::network::event_handler {
 public:
  SocketSetHandler(default_multiplexer& multiplexer, SocketSet& sockets, Scheduler& scheduler)
      : event_handler(multiplexer, sockets.descriptor()), sockets_(sockets), scheduler_(scheduler) {
    activate();
  }
  ~SocketSetHandler() override { fd_ = caf::io::network::invalid_native_socket; }  // The set closes it.

  void handle_event(operation) override {
    scheduler_.lend(kNoRun, [this] { sockets_.poll(); });
  }
  void removed_from_loop(operation) override {}
  void graceful_shutdown() override { passivate(); }

 private:
  SocketSet& sockets_;
  Scheduler& scheduler_;
};

// Its socket is also served by threads that poll, and a sender writes its own frame unless another thread is
// at the link. Both save waking the multiplexer. The actors that a link wakes run once its mutex is free.
class LinkBroker final : public TsanVisible<caf::io::broker> {
 public:
  LinkBroker(caf::actor_config& config, Brokers::Settings settings, Scheduler& scheduler,
             std::chrono::milliseconds tick, std::shared_ptr<Brokers::Registry> registry)
      : TsanVisible(config),
        settings_(std::move(settings)),
        scheduler_(scheduler),
        tick_(tick),
        registry_(std::move(registry)) {}

  caf::behavior make_behavior() override {
    set_error_handler([](caf::error&) {});
    return {[this](const Frame& frame) {
      in_order([&] {
        scheduler_.lend(kNoRun, [&] {
          const std::lock_guard lock(mutex_);
          receive(frame);
          --in_mailbox_;
        });
      });
    }};
  }

  using TsanVisible::enqueue;
  void enqueue(caf::mailbox_element_ptr message, caf::execution_unit* unit) override {
    const bool is_frame = message->content().match_elements<Frame>();
    if (is_frame && send_at_once(message->content().get_as<Frame>(0))) return;
    in_mailbox_ += is_frame;
    TsanVisible::enqueue(std::move(message), unit);
  }

  // Here and not in the destructor, which the next tick puts off.
  void on_exit() override {
    settings_.dial.request_stop();
    backend().post([this, keep = ActorRef(ctrl())] {
      {
        const std::lock_guard lock(mutex_);
        settings_.owner = {};
        queued_ = {};
        connection_.reset();
      }
      const std::lock_guard lock(registry_->mutex);
      registry_->links.erase(ctrl());
      registry_->shrank.notify_all();
    });
  }

 private:
  // It never waits for the mutex, as the sender may hold one that a withdrawn payload needs.
  bool send_at_once(const Frame& frame) noexcept {
    if (frame.words().empty() || in_mailbox_ > 0) return false;
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (lock) receive(frame);
    return lock.owns_lock();
  }

  // The rest need the mutex. CAF would end the actor in silence at an exception, and the owner would wait for
  // ever.
  void receive(const Frame& frame) noexcept {
    if (const auto event = link_event_of(frame)) return handle_event(*event);
    if (is_closing_ || has_ended_) return;  // Frames that follow `closeLink` are dropped.
    if (!handle_command(frame)) continue_or_end(connection_ ? connection_->send(frame) : queued_.push(frame));
  }

  // False for a frame that is for the other end.
  bool handle_command(const Frame& frame) try {
    FrameReader reader(frame);
    const wire::Message::Reader message = reader.message();
    switch (message.which()) {
      case wire::Message::CLOSE_LINK:
        close_link();
        return true;
      case wire::Message::WITHDRAW:
        connection_ ? connection_->withdraw(message.getWithdraw()) : queued_.withdraw(message.getWithdraw());
        return true;
      case wire::Message::SET_GRACE:
        if (connection_) connection_->set_grace(message.getSetGrace());
        return true;
      default:
        return false;
    }
  } catch (const kj::Exception&) {
    return false;  // The other end will refuse it.
  }

  void tick() {
    await_tick();
    const Status status = connection_->tick();
    if (status && connection_->has_just_fallen_silent())
      send_to_owner(make_frame({}, [](auto out) { out.setLinkSilent(); }));
    continue_or_end(status);
  }

  void handle_event(LinkEvent& event) {
    if (has_ended_ && event.kind != LinkEvent::Kind::kEnded) return;
    switch (event.kind) {
      case LinkEvent::Kind::kConnected:
        return event.socket ? start_connection(std::move(*event.socket))
                            : continue_or_end(Failure(event.socket.error()));
      case LinkEvent::Kind::kTick:
        return tick();
      case LinkEvent::Kind::kCutIfOpen:
        if (is_closing_) return;
        [[fallthrough]];
      case LinkEvent::Kind::kCut:
        return continue_or_end(unavailable("this end's network has shut down"));
      case LinkEvent::Kind::kEnded:
        if (!why_down_)
          send_to_owner(make_frame({}, [&](auto out) { write_status(out.initLinkDown(), why_down_); }));
        return quit();
    }
  }

  void start_connection(std::unique_ptr<TlsSocket> socket) {
    connection_ = std::make_unique<Connection>(std::move(socket), std::exchange(queued_, {}),
                                               settings_.most_payload_bytes);
    connection_->write();

    {
      std::unique_lock<std::mutex> lock;
      if (settings_.admission) lock = std::unique_lock(settings_.admission->mutex);
      if (settings_.admission && !settings_.admission->is_open) return end();
      send_to_owner(make_frame({}, [&](auto message) { message.setLinkUp(to_wire(settings_.peer)); }));
    }
    const Status added =
        registry_->sockets->add(connection_->socket(), [this, keep = ActorRef(ctrl())](auto ready) {
          const std::lock_guard lock(mutex_);
          serve_socket(ready);
        });
    await_tick();
    continue_or_end(added ? read_frames() : added);  // Some may have come with the greeting.
  }

  void serve_socket(SocketSet::Readiness ready) noexcept {
    if (has_ended_) return;
    if (ready.can_write) connection_->write();
    continue_or_end(ready.can_read ? read_frames() : Status());
  }

  Status read_frames() {
    std::vector<Frame> frames;
    Status status = connection_->read(frames);
    for (Frame& frame : frames) send_to_owner(std::move(frame));
    return status;
  }

  void close_link() {
    if (!connection_) return end();
    is_closing_ = true;
    connection_->close();
    continue_or_end({});
  }

  void continue_or_end(const Status& status) {
    if (!status) {
      if (!is_closing_) why_down_ = status;
      return end();
    }
    const bool is_wanted = connection_ && connection_->wants_to_write();
    if (std::exchange(wants_writes_, is_wanted) != is_wanted)
      registry_->sockets->want_writes(connection_->socket(), is_wanted);
  }

  // Only the multiplexer's thread may make the actor quit.
  void end() {
    has_ended_ = true;
    if (connection_) registry_->sockets->remove(connection_->socket());
    ActorRef(ctrl()).send(link_event_frame(LinkEvent::Kind::kEnded));
  }

  void send_to_owner(Frame frame) {
    settings_.owner.native()->enqueue(
        caf::make_mailbox_element(ctrl(), caf::make_message_id(), {}, std::move(frame)), nullptr);
  }

  void await_tick() {
    clock().schedule_message(clock().now() + tick_, ctrl(),
                             caf::make_mailbox_element(nullptr, caf::make_message_id(), {},
                                                       link_event_frame(LinkEvent::Kind::kTick)));
  }

  Brokers::Settings settings_;
  Scheduler& scheduler_;
  std::chrono::milliseconds tick_;
  std::shared_ptr<Brokers::Registry> registry_;
  std::atomic<size_t> in_mailbox_ = 0;  // No frame may overtake these.
  std::mutex mutex_;
  FrameEncoder queued_;
  std::unique_ptr<Connection> connection_;
  Status why_down_;  // Unless the owner is not to be told.
  bool wants_writes_ = false;
  bool is_closing_ = false;
  bool has_ended_ = false;
};

}  // namespace

Brokers::Brokers(ActorSystem& actors, const LinkTimings& timings, std::shared_ptr<SocketSet> sockets)
    : actors_(actors), timings_(timings), registry_(std::make_shared<Registry>()) {
  actors.scheduler().set_poller(sockets);
  registry_->sockets = std::move(sockets);
  auto& multiplexer = static_cast<default_multiplexer&>(actors.native().middleman().backend());
  const std::lock_guard lock(registry_->mutex);
  multiplexer.post([&multiplexer, &scheduler = actors.scheduler(), registry = registry_] {
    const std::lock_guard created(registry->mutex);
    registry->handler = std::make_shared<SocketSetHandler>(multiplexer, *registry->sockets, scheduler);
  });
}

Brokers::~Brokers() {
  std::unique_lock lock(registry_->mutex);
  const auto notify_all = [&](LinkEvent::Kind kind) {
    const auto links = registry_->links;
    lock.unlock();
    for (const auto& [key, link] : links) link.send(link_event_frame(kind));
    lock.lock();
  };
  const auto have_ended = [&] { return registry_->links.empty(); };
  notify_all(LinkEvent::Kind::kCutIfOpen);
  if (!registry_->shrank.wait_for(lock, timings_.linger, have_ended)) notify_all(LinkEvent::Kind::kCut);
  registry_->shrank.wait(lock, have_ended);

  auto& multiplexer = actors_.native().middleman().backend();
  multiplexer.post([&multiplexer, registry = registry_] {
    registry->handler->graceful_shutdown();
    // The multiplexer points to the handler until this round of its loop is over.
    multiplexer.post([registry] {
      const std::lock_guard removed(registry->mutex);
      registry->handler.reset();
      registry->has_handler = false;
      registry->shrank.notify_all();
    });
  });
  registry_->shrank.wait(lock, [&] { return !registry_->has_handler; });
}

ActorRef Brokers::spawn(Settings settings) {
  caf::actor_system& system = actors_.native();
  caf::actor_config config(&system.middleman().backend());
  const caf::actor handle = system.spawn_class<LinkBroker, caf::hidden + caf::lazy_init>(
      config, std::move(settings), actors_.scheduler(), timings_.tick, registry_);
  forget_logger();
  ActorRef link(caf::actor_cast<caf::actor_control_block*>(handle));
  const std::lock_guard lock(registry_->mutex);
  registry_->links.emplace(link.native(), link);
  return link;
}

void Brokers::connect(const ActorRef& link, Result<std::unique_ptr<TlsSocket>> socket) {
  link.send(link_event_frame(LinkEvent::Kind::kConnected, std::move(socket)));
}

}  // namespace cuelight
