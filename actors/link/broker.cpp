#include "cuelight/actors/link/broker.h"

#include <caf/actor_system.hpp>
#include <caf/allowed_unsafe_message_type.hpp>
#include <caf/io/broker.hpp>
#include <caf/io/middleman.hpp>
#include <caf/io/network/default_multiplexer.hpp>
#include <caf/io/network/event_handler.hpp>
#include <condition_variable>
#include <unordered_map>

#include "cuelight/actors/link/connection.h"
#include "cuelight/actors/system/scheduler.h"
#include "cuelight/messages/protocol.h"

// A link writes a frame's words itself, so CAF never serialises one.
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(cuelight::Frame)

namespace cuelight {

// Keeps each link alive until its socket is closed.
struct Brokers::Roll {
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
struct Notice final : Attachment {
  enum class Kind : uint8_t { kConnected, kTick, kCutIfOpen, kCut };
  Kind kind = Kind::kTick;
  Result<std::unique_ptr<TlsSocket>> socket;
};

Frame make_notice(Notice::Kind kind, Result<std::unique_ptr<TlsSocket>> socket = {}) {
  auto notice = std::make_shared<Notice>();
  notice->kind = kind;
  notice->socket = std::move(socket);
  return {nullptr, 0, std::move(notice)};
}

// Stands where CAF's scribe would. A scribe copies all bytes through its buffers, and goes round the
// multiplexer's loop, with two changes to its epoll set, before each write.
class Watch final : public caf::io::network::event_handler {
 public:
  Watch(default_multiplexer& multiplexer, int socket, std::function<void(operation)> ready)
      : event_handler(multiplexer, socket), ready_(std::move(ready)) {
    activate();
  }
  ~Watch() override { fd_ = caf::io::network::invalid_native_socket; }  // The connection closes it.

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

class LinkBroker final : public caf::io::broker {
 public:
  LinkBroker(caf::actor_config& config, Brokers::Settings terms, Scheduler& scheduler,
             std::chrono::milliseconds tick, std::shared_ptr<Brokers::Roll> roll)
      : broker(config),
        terms_(std::move(terms)),
        scheduler_(scheduler),
        tick_(tick),
        roll_(std::move(roll)) {}

  caf::behavior make_behavior() override {
    set_error_handler([](caf::error&) {});
    return {[this](const Frame& frame) { receive(frame); }};
  }

  // Here and not in the destructor, which the next tick puts off.
  void on_exit() override {
    terms_.dial.request_stop();
    terms_.owner = {};
    queued_ = {};
    if (watch_) watch_->graceful_shutdown();
    // The multiplexer points to the watch until this round of its loop is over.
    backend().post([this, keep = ActorRef(ctrl())] {
      watch_.reset();
      connection_.reset();
      const std::lock_guard lock(roll_->mutex);
      roll_->links.erase(ctrl());
      roll_->shrank.notify_all();
    });
  }

 private:
  // CAF would end the actor in silence at an exception, and the owner would wait for ever.
  void receive(const Frame& frame) noexcept {
    if (const auto notice = frame.words().empty() ? frame.attached<Notice>() : nullptr) return heed(*notice);
    if (is_closing_) return;
    if (!take_command(frame)) go_on(connection_ ? connection_->send(frame) : queued_.push(frame));
  }

  // False for a frame that is for the other end.
  bool take_command(const Frame& frame) try {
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
      scheduler_.lend(kNoRun, [&] { tell(make_frame({}, [](auto out) { out.setLinkSilent(); })); });
    go_on(status);
  }

  void heed(Notice& notice) {
    switch (notice.kind) {
      case Notice::Kind::kConnected:
        return notice.socket ? come_up(std::move(*notice.socket)) : go_on(Failure(notice.socket.error()));
      case Notice::Kind::kTick:
        return tick();
      case Notice::Kind::kCutIfOpen:
        if (is_closing_) return;
        [[fallthrough]];
      case Notice::Kind::kCut:
        return go_on(unavailable("this end's network has shut down"));
    }
  }

  void come_up(std::unique_ptr<TlsSocket> socket) {
    connection_ =
        std::make_unique<Connection>(std::move(socket), std::exchange(queued_, {}), terms_.most_cargo_bytes);
    connection_->write();

    bool is_admitted = true;
    scheduler_.lend(kNoRun, [&] {
      std::unique_lock<std::mutex> lock;
      if (terms_.admission) {
        lock = std::unique_lock(terms_.admission->mutex);
        is_admitted = terms_.admission->is_open;
      }
      if (is_admitted) tell(make_frame({}, [&](auto message) { message.setLinkUp(to_wire(terms_.peer)); }));
    });
    if (!is_admitted) return end();

    watch_ = std::make_unique<Watch>(static_cast<default_multiplexer&>(backend()), connection_->socket(),
                                     [this](operation event) { serve_socket(event); });
    await_tick();
    go_on(read_frames());  // Some may have come with the greeting.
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
    go_on(status);
    if (has_ended_) finalize();
  }

  // What the owner sends us meanwhile waits in our mailbox, as only the multiplexer's loop resumes a broker.
  Status read_frames() {
    std::vector<Frame> frames;
    Status status = connection_->read(frames);
    if (frames.empty()) return status;
    scheduler_.lend(kNoRun, [&] {
      for (Frame& frame : frames) tell(std::move(frame));
    });
    return status;
  }

  void close_link() {
    if (!connection_) return end();
    is_closing_ = true;
    connection_->close();
    go_on({});
  }

  void go_on(const Status& status) {
    if (status) {
      if (watch_) watch_->want_writes(connection_->wants_to_write());
      return;
    }
    if (!is_closing_) {
      const Frame down = make_frame({}, [&](auto message) { write_status(message.initLinkDown(), status); });
      scheduler_.lend(kNoRun, [&] { tell(down); });
    }
    end();
  }

  void end() {
    has_ended_ = true;
    quit();
  }

  void tell(Frame frame) {
    terms_.owner.native()->enqueue(
        caf::make_mailbox_element(ctrl(), caf::make_message_id(), {}, std::move(frame)), nullptr);
  }

  void await_tick() {
    clock().schedule_message(
        clock().now() + tick_, ctrl(),
        caf::make_mailbox_element(nullptr, caf::make_message_id(), {}, make_notice(Notice::Kind::kTick)));
  }

  Brokers::Settings terms_;
  Scheduler& scheduler_;
  std::chrono::milliseconds tick_;
  std::shared_ptr<Brokers::Roll> roll_;
  FrameEncoder queued_;
  std::unique_ptr<Connection> connection_;
  std::unique_ptr<Watch> watch_;
  bool is_closing_ = false;
  bool has_ended_ = false;
};

}  // namespace

Brokers::Brokers(ActorSystem& actors, const LinkTimings& timings)
    : actors_(actors), timings_(timings), roll_(std::make_shared<Roll>()) {}

Brokers::~Brokers() {
  std::unique_lock lock(roll_->mutex);
  const auto notify_all = [&](Notice::Kind kind) {
    const auto links = roll_->links;
    lock.unlock();
    for (const auto& [key, link] : links) link.send(make_notice(kind));
    lock.lock();
  };
  const auto have_ended = [&] { return roll_->links.empty(); };
  notify_all(Notice::Kind::kCutIfOpen);
  if (roll_->shrank.wait_for(lock, timings_.farewell, have_ended)) return;
  notify_all(Notice::Kind::kCut);
  roll_->shrank.wait(lock, have_ended);
}

ActorRef Brokers::spawn(Settings terms) {
  caf::actor_system& system = actors_.native();
  caf::actor_config config(&system.middleman().backend());
  const caf::actor handle = system.spawn_class<LinkBroker, caf::hidden + caf::lazy_init>(
      config, std::move(terms), actors_.scheduler(), timings_.tick, roll_);
  ActorRef link(caf::actor_cast<caf::actor_control_block*>(handle));
  const std::lock_guard lock(roll_->mutex);
  roll_->links.emplace(link.native(), link);
  return link;
}

void Brokers::connect(const ActorRef& link, Result<std::unique_ptr<TlsSocket>> socket) {
  link.send(make_notice(Notice::Kind::kConnected, std::move(socket)));
}

}  // namespace cuelight
