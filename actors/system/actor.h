#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <utility>

#include "cuelight/messages/frame.h"

// The adapter to CAF. Models, streams and devices are written against this, so that CAF's headers and the
// calls that change between its versions stay in actor.cpp and link/broker.cpp, which alone use `native`.

namespace caf {
class actor_control_block;
class actor_system;
class actor_system_config;
}  // namespace caf

namespace cuelight {

class Scheduler;

// A handle to a CAF actor.
class ActorRef {
 public:
  ActorRef() = default;
  explicit ActorRef(caf::actor_control_block* actor);
  ActorRef(const ActorRef& other) : ActorRef(other.actor_) {}
  ActorRef(ActorRef&& other) noexcept : actor_(std::exchange(other.actor_, nullptr)) {}
  ActorRef& operator=(ActorRef other) noexcept {
    std::swap(actor_, other.actor_);
    return *this;
  }
  ~ActorRef();

  explicit operator bool() const { return actor_; }
  bool operator==(const ActorRef&) const = default;
  // From outside any actor.
  void send(Frame frame) const;
  caf::actor_control_block* native() const { return actor_; }

 private:
  caf::actor_control_block* actor_ = nullptr;
};

// The behaviour of one actor. It is destroyed when the actor quits.
class Actor {
 public:
  class Host;
  virtual ~Actor() = default;

  virtual void receive(const Frame& frame) = 0;

 protected:
  ActorRef self() const;
  // Of the frame that is being handled.
  ActorRef sender() const;
  void send(const ActorRef& to, Frame frame) const;
  void remind(std::chrono::steady_clock::time_point when, Frame frame) const;
  ActorRef spawn(std::unique_ptr<Actor> actor) const;
  void quit() const;

 private:
  Host* host_ = nullptr;
};

// Its destructor waits until all its actors have quit.
class ActorSystem {
 public:
  // With a seed it has the seeded scheduler. Links need the middleman, which costs one thread.
  explicit ActorSystem(std::optional<uint64_t> seed = {}, bool with_middleman = false);
  ~ActorSystem();

  ActorRef spawn(std::unique_ptr<Actor> actor);
  // For an actor whose handlers may block.
  ActorRef spawn_on_own_thread(std::unique_ptr<Actor> actor);
  void await_all_quit();
  Scheduler& scheduler();
  caf::actor_system& native() { return *system_; }

 private:
  std::unique_ptr<caf::actor_system_config> config_;
  std::unique_ptr<caf::actor_system> system_;
};

}  // namespace cuelight
