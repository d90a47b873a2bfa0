// A queue between two processes. The actor at each end of its link takes `queueChanged` when its buffer has
// changed, and `quit`. Each error that it gives the buffer names the other end.

#include <list>

#include "cuelight/actors/api/runtime_state.h"
#include "cuelight/actors/link/linked_actor.h"
#include "cuelight/actors/link/tls_network.h"
#include "cuelight/actors/queues/queue_state.h"
#include "cuelight/actors/system/guarded.h"

namespace cuelight {
namespace {

// A link's heartbeats show only that its process lives. A queue answers at once.
constexpr std::chrono::seconds kOpenTimeout{10};

void send_queue_end(const Link& link, const Status& how) {
  link.send([&](auto out) { write_status(out.initQueueEnded(), how); });
}

// For a listener. It gives the buffer's free slots as credit to the first peer that asks, and refuses all
// others.
class PoppingEnd final : public LinkedActor {
 public:
  PoppingEnd(std::shared_ptr<QueueBuffer> buffer, const Services& services)
      : LinkedActor("queue", services), buffer_(std::move(buffer)) {}

 private:
  struct Peer {
    Link link;
    std::string address;
  };

  void handle_local(RunId, wire::Message::Reader message, const Frame&) override {
    if (message.isQueueChanged()) return;  // after_message() follows each message.
    if (!message.isQuit()) throw UnexpectedMessage();
    after_message();
    pending_peers_.clear();
    retire();
  }

  Status handle_link_message(const LinkMessage& incoming) override {
    if (incoming.link == producer_.link.actor()) return take_from_producer(incoming);
    if (incoming.message.isLinkUp()) {
      pending_peers_.push_back({Link(incoming.link), from_wire(incoming.message.getLinkUp())});
      return {};
    }
    const auto peer =
        std::ranges::find(pending_peers_, incoming.link, [](const Peer& one) { return one.link.actor(); });
    if (peer == pending_peers_.end()) return {};  // Its link has been closed.
    if (!incoming.message.isOpenQueue()) return incoming.unexpected();
    if (producer_.address.empty()) {
      producer_ = std::move(*peer);
    } else {
      send_queue_end(peer->link, invalid("it takes one producer, and {} came first", producer_.address));
    }
    pending_peers_.erase(peer);
    return {};
  }

  Status take_from_producer(const LinkMessage& incoming) {
    if (incoming.message.isQueueEnded()) {
      CUELIGHT_TRY(read_status(incoming.message.getQueueEnded()));
      send_queue_end(std::exchange(producer_.link, {}), buffer_->end({}));
      return {};
    }
    if (!incoming.message.isQueueItem()) return incoming.unexpected();
    if (credit_ == 0) return invalid("it sent more items than the queue had room for");
    const Status made = read_status(incoming.message.getQueueItem());
    const std::span<const Tensor> payload = incoming.payload();
    if (payload.size() != (made ? 1 : 0)) return invalid("it sent an item of {} tensors", payload.size());
    --credit_;
    buffer_->push_with_credit(made ? Result<Tensor>(payload.front()) : Failure(made.error()));
    return {};
  }

  void handle_link_loss(const ActorRef& link, const Error& why) override {
    std::erase_if(pending_peers_, [&](const Peer& peer) { return peer.link.actor() == link; });
    if (link != producer_.link.actor()) return;
    producer_.link = {};
    std::ignore = buffer_->end(within("the producer at " + producer_.address, why));
  }

  void after_message() override {
    if (!producer_.link) return;
    if (const Status health = buffer_->health(); !health)
      return send_queue_end(std::exchange(producer_.link, {}), health);
    const size_t slots = buffer_->take_credit();
    credit_ += slots;
    if (slots > 0) producer_.link.send([&](auto out) { out.setQueueRoom(slots); });
  }

  std::shared_ptr<QueueBuffer> buffer_;
  std::list<Peer> pending_peers_;  // That have not said yet what they want.
  Peer producer_;                  // Its address outlasts its link.
  size_t credit_ = 0;
};

struct PushProgress {
  Outcome opened;
  Outcome received;  // All the items, and the close.
};

// It dials at its first message, and sends on whatever the buffer gets.
class PushingEnd final : public LinkedActor {
 public:
  PushingEnd(std::shared_ptr<QueueBuffer> buffer, std::shared_ptr<PushProgress> progress, std::string address,
             Network& network, const Services& services)
      : LinkedActor("producer", services),
        buffer_(std::move(buffer)),
        progress_(std::move(progress)),
        address_(std::move(address)),
        network_(network) {}

 private:
  void handle_local(RunId, wire::Message::Reader message, const Frame&) override {
    if (message.isQuit()) {
      after_message();
      link_ = {};
      return retire();
    }
    if (!message.isQueueChanged()) throw UnexpectedMessage();
    if (std::exchange(has_dialled_, true)) return;
    link_ = Link(network_.dial(address_, self()));
    link_.send([](auto out) { out.setOpenQueue(); });
  }

  Status handle_link_message(const LinkMessage& incoming) override {
    if (!link_ || incoming.message.isLinkUp()) return {};
    if (incoming.message.isQueueRoom()) {
      buffer_->add_credit(incoming.message.getQueueRoom());
      progress_->opened.set({});
      return {};
    }
    if (!incoming.message.isQueueEnded()) return incoming.unexpected();
    CUELIGHT_TRY(read_status(incoming.message.getQueueEnded()));
    if (!has_sent_end_) return incoming.unexpected();
    link_ = {};
    progress_->received.set({});
    return {};
  }

  void handle_link_loss(const ActorRef&, const Error& why) override {
    if (!link_) return;
    link_ = {};
    const Failure lost = within("the queue at " + address_, why);
    std::ignore = buffer_->end(lost);
    progress_->opened.set(lost);
    progress_->received.set(lost);
  }

  void after_message() override {
    if (!link_ || has_sent_end_) return;
    const QueueBuffer::Batch batch = buffer_->take_all();
    for (const Result<Tensor>& item : batch.items) {
      link_.send(
          [&](auto out) { write_status(out.initQueueItem(), item ? Status() : Failure(item.error())); },
          item ? std::vector{*item} : std::vector<Tensor>());
    }
    has_sent_end_ = batch.end.has_value();
    if (batch.end) send_queue_end(link_, *batch.end);
  }

  std::shared_ptr<QueueBuffer> buffer_;
  std::shared_ptr<PushProgress> progress_;
  std::string address_;
  Network& network_;
  Link link_;
  bool has_dialled_ = false;
  bool has_sent_end_ = false;
};

// Has a runtime of its own, for the links alone.
class LinkBridge final : public Queue::State::Bridge {
 public:
  static Result<std::unique_ptr<LinkBridge>> create(std::shared_ptr<QueueBuffer> buffer,
                                                    const RuntimeOptions& given) {
    auto bridge = std::make_unique<LinkBridge>();
    bridge->buffer_ = std::move(buffer);
    RuntimeOptions options{.threads = 1, .log_level = given.log_level};
    options.cluster.keys = given.cluster.keys;
    CUELIGHT_ASSIGN(bridge->runtime_, Runtime::State::create(options, {}, Runtime::State::Links::kAlways));
    return bridge;
  }

  ~LinkBridge() override {
    if (!actor_) return;
    buffer_->unwatch(this);
    std::ignore = buffer_->end(unavailable("it let go of the queue before the stream was closed"));
    listener_.reset();
    runtime_->tell(actor_, quit_frame());
  }

  // Returns the address that it got.
  Result<std::string> offer(const std::string& address) {
    start_actor(std::make_unique<PoppingEnd>(buffer_, runtime_->services));
    CUELIGHT_ASSIGN(listener_, runtime_->network->listen(address, actor_));
    return listener_->address();
  }

  Status connect(const std::string& address) {
    start_actor(
        std::make_unique<PushingEnd>(buffer_, progress_, address, *runtime_->network, runtime_->services));
    return progress_->opened.await(WaitLimit({.timeout = kOpenTimeout}), "the queue at " + address);
  }

  Status await_delivery(const WaitLimit& limit) override {
    return progress_->received.await(limit, "the last items to arrive");
  }

 private:
  void start_actor(std::unique_ptr<Actor> end) {
    actor_ = runtime_->actors->spawn(std::move(end));
    const auto wake = [this, changed = make_frame({}, [](auto out) { out.setQueueChanged(); })] {
      actor_.send(changed);
    };
    wake();
    buffer_->watch(this, wake);
  }

  std::shared_ptr<Runtime::State> runtime_;
  std::shared_ptr<QueueBuffer> buffer_;
  std::shared_ptr<PushProgress> progress_ = std::make_shared<PushProgress>();
  ActorRef actor_;
  std::unique_ptr<Network::Listener> listener_;
};

}  // namespace

Result<Queue> Queue::offer(size_t capacity, const std::string& listen, const RuntimeOptions& runtime) {
  return guarded([&]() -> Result<Queue> {
    CUELIGHT_TRY(check_capacity(capacity));
    const auto state = std::make_shared<State>(capacity);
    CUELIGHT_ASSIGN(auto bridge, LinkBridge::create(state->buffer, runtime));
    CUELIGHT_ASSIGN(state->address, bridge->offer(listen));
    state->side = State::Side::kPopping;
    state->bridge = std::move(bridge);
    return Queue(state);
  });
}

Result<Queue> Queue::connect(const std::string& address, const RuntimeOptions& runtime) {
  return guarded([&]() -> Result<Queue> {
    CUELIGHT_TRY(check_address(address));
    const auto state = std::make_shared<State>(0);
    CUELIGHT_ASSIGN(auto bridge, LinkBridge::create(state->buffer, runtime));
    CUELIGHT_TRY(bridge->connect(address));
    state->address = address;
    state->side = State::Side::kPushing;
    state->bridge = std::move(bridge);
    return Queue(state);
  });
}

}  // namespace cuelight
