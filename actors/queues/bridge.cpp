#include "cuelight/actors/api/runtime_state.h"
#include "cuelight/actors/link/tls_network.h"
#include "cuelight/actors/queues/link_ends.h"
#include "cuelight/actors/queues/queue_state.h"
#include "cuelight/actors/system/guarded.h"

namespace cuelight {
namespace {

// A link's heartbeats show only that its process lives. A queue answers at once.
constexpr std::chrono::seconds kOpenTimeout{10};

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
    start_actor(make_popping_end(buffer_, runtime_->services));
    CUELIGHT_ASSIGN(listener_, runtime_->network->listen(address, actor_));
    return listener_->address();
  }

  Status connect(const std::string& address) {
    start_actor(make_pushing_end(buffer_, progress_, address, *runtime_->network, runtime_->services));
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
