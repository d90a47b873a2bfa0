#include "cuelight/actors/system/actor.h"

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/detail/thread_safe_actor_clock.hpp>
#include <caf/event_based_actor.hpp>
#include <caf/io/middleman.hpp>
#include <caf/scheduler/abstract_coordinator.hpp>
#include <caf/send.hpp>

#include "cuelight/actors/system/caf_support.h"
#include "cuelight/actors/system/scheduler.h"

namespace cuelight {
namespace {

// Hands CAF's runnable actors to our Scheduler.
class Coordinator final : public caf::scheduler::abstract_coordinator {
 public:
  Coordinator(caf::actor_system& system, std::optional<uint64_t> seed) : abstract_coordinator(system) {
    const Scheduler::Resume resume_actor = [this](caf::resumable* actor, size_t messages) {
      return resume(actor, messages);
    };
    scheduler_ = seed ? make_seeded_scheduler(resume_actor, *seed) : make_lending_scheduler(resume_actor);
  }

  Scheduler& scheduler() { return *scheduler_; }
  void enqueue(caf::resumable* actor) override { scheduler_->enqueue(actor); }
  caf::actor_clock& clock() noexcept override { return clock_; }

  // Without CAF's printer, which would be one more thread.
  void start() override {
    timer_ = std::thread([this] { clock_.run_dispatch_loop(); });
  }

  void stop() override {
    clock_.cancel_dispatch_loop();
    timer_.join();
    scheduler_->stop();
  }

 private:
  class Unit final : public caf::execution_unit {
   public:
    using execution_unit::execution_unit;
    void exec_later(caf::resumable* actor) override { system().scheduler().enqueue(actor); }
  };

  bool resume(caf::resumable* actor, size_t messages) {
    if (actor->resume(&unit_, messages) == caf::resumable::resume_later) return true;
    caf::intrusive_ptr_release(actor);
    return false;
  }

  Unit unit_{&system()};
  caf::detail::thread_safe_actor_clock clock_;
  std::thread timer_;
  std::unique_ptr<Scheduler> scheduler_;
};

caf::actor handle_of(caf::actor_control_block* actor) { return caf::actor_cast<caf::actor>(actor); }

}  // namespace

class Actor::Host final : public TsanVisible<caf::event_based_actor> {
 public:
  Host(caf::actor_config& config, std::unique_ptr<Actor> actor)
      : TsanVisible(config), actor_(std::move(actor)) {
    actor_->host_ = this;
  }

  template <caf::spawn_options kOptions = caf::lazy_init>
  static ActorRef spawn_in(caf::actor_system& system, std::unique_ptr<Actor> actor) {
    const caf::actor handle = system.spawn<Host, kOptions>(std::move(actor));
    forget_logger();
    return ActorRef(caf::actor_cast<caf::actor_control_block*>(handle));
  }

  caf::behavior make_behavior() override {
    set_error_handler([](caf::error&) {});  // We make no requests, so an error answers nothing of ours.
    // A handler throws only if a small allocation fails. CAF would then end the actor in silence, and leave
    // its callers waiting for ever; noexcept ends the process instead.
    return {[this](const Frame& frame) {
      in_order([&] { deliver(frame); });
      return caf::delegated<void>();  // Or CAF would prepare a response to each.
    }};
  }

  // Here and not in the destructor, which a pending reminder can put off for minutes.
  void on_exit() override { actor_.reset(); }

 private:
  void deliver(const Frame& frame) noexcept { actor_->receive(frame); }

  std::unique_ptr<Actor> actor_;
};

ActorRef::ActorRef(caf::actor_control_block* actor) : actor_(actor) {
  if (actor_) caf::intrusive_ptr_add_ref(actor_);
}

ActorRef::~ActorRef() {
  if (actor_) caf::intrusive_ptr_release(actor_);
}

void ActorRef::send(Frame frame) const { caf::anon_send(handle_of(actor_), std::move(frame)); }

ActorRef Actor::self() const { return ActorRef(host_->ctrl()); }
ActorRef Actor::sender() const { return ActorRef(host_->current_sender().get()); }
void Actor::send(const ActorRef& to, Frame frame) const {
  host_->send(handle_of(to.native()), std::move(frame));
}
ActorRef Actor::spawn(std::unique_ptr<Actor> actor) const {
  return Host::spawn_in(host_->system(), std::move(actor));
}
void Actor::quit() const { host_->quit(); }

void Actor::remind(std::chrono::steady_clock::time_point when, Frame frame) const {
  host_->clock().schedule_message(
      when, host_->ctrl(), caf::make_mailbox_element(nullptr, caf::make_message_id(), {}, std::move(frame)));
}

ActorSystem::ActorSystem(std::optional<uint64_t> seed, bool with_middleman)
    : config_(std::make_unique<caf::actor_system_config>()) {
  config_->module_factories.emplace_back(
      [seed](caf::actor_system& system) { return new Coordinator(system, seed); });
  if (with_middleman) {
    // Links use only its multiplexer. These keep its other parts from starting threads.
    config_->set("middleman.workers", 0).set("middleman.attach-utility-actors", true);
    config_->load<caf::io::middleman>();
  }
  system_ = std::make_unique<caf::actor_system>(*config_);
  forget_logger();
}

ActorSystem::~ActorSystem() = default;

ActorRef ActorSystem::spawn(std::unique_ptr<Actor> actor) {
  return Actor::Host::spawn_in(*system_, std::move(actor));
}
ActorRef ActorSystem::spawn_on_own_thread(std::unique_ptr<Actor> actor) {
  return Actor::Host::spawn_in<caf::detached>(*system_, std::move(actor));
}

void ActorSystem::await_all_quit() { system_->await_all_actors_done(); }

Scheduler& ActorSystem::scheduler() { return static_cast<Coordinator&>(system_->scheduler()).scheduler(); }

}  // namespace cuelight
