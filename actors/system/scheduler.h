#pragma once

#include <cstdint>
#include <functional>
#include <memory>

namespace caf {
class resumable;
}

namespace cuelight {

enum class RunId : uint64_t;
class Device;
class GrantedLaunch;
class Poller;

// No run has this id, so a thread that is lent to it only resumes actors: it never compiles or computes.
constexpr RunId kNoRun{~uint64_t{0}};

// Decides which thread resumes an actor, and which does the work that a handler may not: no handler
// compiles or computes, so that a cancel is always seen.
class Scheduler {
 public:
  // Lets an actor handle up to that many messages; true if it has more.
  using Resume = std::function<bool(caf::resumable*, size_t messages)>;
  virtual ~Scheduler() = default;

  virtual void enqueue(caf::resumable* actor) = 0;
  virtual void compile(RunId run, std::function<void()> work) = 0;
  virtual void compute(GrantedLaunch launch, Device& device) = 0;

  // Calls `send`, and then lends the calling thread to the actors that this wakes and to the work of `run`.
  // Returns when all that is done, or is in other threads' hands.
  virtual void lend(RunId run, const std::function<void()>& send) = 0;

  // Once, before any thread waits. Threads that wait then serve its sockets.
  virtual void set_poller(std::shared_ptr<Poller> poller) = 0;
  // As Signal::spin(). Meanwhile it may lend the thread to the actors that messages from links wake.
  virtual bool spin(const std::function<bool()>& ready) = 0;

  // Returns when its threads have ended.
  virtual void stop() = 0;
};

// Waking a thread costs a hundred times more than a message, so under this scheduler a thread that is about
// to wait anyway resumes the actors that it woke, and then computes. Background threads take the rest.
std::unique_ptr<Scheduler> make_lending_scheduler(Scheduler::Resume resume);

// Calls `send`, whose actors go to a background thread even if this one is lent. A lent thread resumes the
// actors that it wakes only after its present work, so work that may go on to wait for them sends this way.
void without_lending(const std::function<void()>& send);

// For tests. One thing happens at a time, be it a message or a step, and the seed picks which. Only what
// comes from outside, such as a deadline, is not repeatable.
std::unique_ptr<Scheduler> make_seeded_scheduler(Scheduler::Resume resume, uint64_t seed);

}  // namespace cuelight
