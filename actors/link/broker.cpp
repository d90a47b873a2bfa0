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
};

namespace {

using caf::io::network::default_multiplexer;
using caf::io::network::operation;

// No run has this id, so the multiplexer's thread is lent to actors alone: it never compiles or computes.
constexpr RunId kNoRun{~uint64_t{0}};

// From the network to a link, on a frame without words.
struct LinkEvent final : Attachment {
  enum class Kind : uint8_t { kConnected, kTick, kCutIfOpen, kCut };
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

// Stands where CAF's scribe would. A scribe copies all bytes through its buffers, and goes round the
// multiplexer's loop, with two changes to its epoll set, before each write.
class SocketHandler final : public caf::io::network::event_handler {
 public:
  SocketHandler(default_multiplexer& multiplexer, int socket, std::function<void(operation)> ready)
      : event_handler(multiplexer, socket), ready_(std::move(ready)) {
    activate();
  }
  ~SocketHandler() override { fd_ = caf::io::network::invalid_native_socket; }  // The connection closes it.

  void want_writes(bool wanted) {
    wanted ? backend().add(operation::write, fd(), this) : backend().del(operation::write, fd(), this);
  }
  void handle_event(operation event) override { ready_(event); }
  void removed_from_loop(operation) override {}
  void graceful_shutdown() override {
    passivate();
    want_writes(false);
  }

 private:
  std::function<void(operation)> ready_;
};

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
    return {[this](const Frame& frame) { in_order([&] { receive(frame); }); }};
  }

  // Here and not in the destructor, which the next tick puts off.
  void on_exit() override {
    settings_.dial.request_stop();
    settings_.owner = {};
    queued_ = {};
    if (socket_handler_) socket_handler_->graceful_shutdown();
    // The multiplexer points to the socket handler until this round of its loop is over.
    backend().post([this, keep = ActorRef(ctrl())] {
      socket_handler_.reset();
      connection_.reset();
      const std::lock_guard lock(registry_->mutex);
      registry_->links.erase(ctrl());
      registry_->shrank.notify_all();
    });
  }

 private:
  // CAF would end the actor in silence at an exception, and the owner would wait for ever.
  void receive(const Frame& frame) noexcept {
    if (const auto event = link_event_of(frame)) return handle_event(*event);
    if (is_closing_) return;  // Frames that follow `closeLink` are dropped.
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
      scheduler_.lend(kNoRun, [&] { send_to_owner(make_frame({}, [](auto out) { out.setLinkSilent(); })); });
    continue_or_end(status);
  }

  void handle_event(LinkEvent& event) {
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
    }
  }

  void start_connection(std::unique_ptr<TlsSocket> socket) {
    connection_ = std::make_unique<Connection>(std::move(socket), std::exchange(queued_, {}),
                                               settings_.most_payload_bytes);
    connection_->write();

    bool is_admitted = true;
    scheduler_.lend(kNoRun, [&] {
      std::unique_lock<std::mutex> lock;
      if (settings_.admission) {
        lock = std::unique_lock(settings_.admission->mutex);
        is_admitted = settings_.admission->is_open;
      }
      if (is_admitted)
        send_to_owner(make_frame({}, [&](auto message) { message.setLinkUp(to_wire(settings_.peer)); }));
    });
    if (!is_admitted) return end();

    socket_handler_ =
        std::make_unique<SocketHandler>(static_cast<default_multiplexer&>(backend()), connection_->socket(),
                                        [this](operation event) { serve_socket(event); });
    await_tick();
    continue_or_end(read_frames());  // Some may have come with the greeting.
  }

  // The multiplexer calls this outside any handler, so CAF has to be told of the end.
  void serve_socket(operation event) noexcept {
    if (has_ended_) return;
    Status status;
    if (event == operation::write) {
      connection_->write();
    } else {
      status = read_frames();
      if (status && event == operation::propagate_error) status = unavailable("the connection was lost");
    }
    continue_or_end(status);
    if (has_ended_) finalize();
  }

  // What the owner sends us meanwhile waits in our mailbox, as only the multiplexer's loop resumes a broker.
  Status read_frames() {
    std::vector<Frame> frames;
    Status status = connection_->read(frames);
    if (frames.empty()) return status;
    scheduler_.lend(kNoRun, [&] {
      for (Frame& frame : frames) send_to_owner(std::move(frame));
    });
    return status;
  }

  void close_link() {
    if (!connection_) return end();
    is_closing_ = true;
    connection_->close();
    continue_or_end({});
  }

  void continue_or_end(const Status& status) {
    if (status) {
      if (socket_handler_) socket_handler_->want_writes(connection_->wants_to_write());
      return;
    }
    if (!is_closing_) {
      const Frame down = make_frame({}, [&](auto message) { write_status(message.initLinkDown(), status); });
      scheduler_.lend(kNoRun, [&] { send_to_owner(down); });
    }
    end();
  }

  void end() {
    has_ended_ = true;
    quit();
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
  FrameEncoder queued_;
  std::unique_ptr<Connection> connection_;
  std::unique_ptr<SocketHandler> socket_handler_;
  bool is_closing_ = false;
  bool has_ended_ = false;
};

}  // namespace

Brokers::Brokers(ActorSystem& actors, const LinkTimings& timings)
    : actors_(actors), timings_(timings), registry_(std::make_shared<Registry>()) {}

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
  if (registry_->shrank.wait_for(lock, timings_.linger, have_ended)) return;
  notify_all(LinkEvent::Kind::kCut);
  registry_->shrank.wait(lock, have_ended);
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
