#include <utility>
#include <vector>

#include "cuelight/actors/device/launch.h"
#include "cuelight/actors/system/poller.h"
#include "cuelight/actors/system/scheduler.h"
#include "cuelight/actors/system/work_queue.h"
#include "cuelight/devices/signal.h"

namespace cuelight {
namespace {

constexpr size_t kMessagesPerResume = 32;  // So that a busy actor cannot keep a lent thread.
// Several times what one launch takes. Past it the thread is only serving other callers' messages.
constexpr size_t kMostResumesInARow = 256;

// A thread that loses its CPU while it polls leaves the links unserved, where their own thread would have
// been woken at once. So on a host whose CPUs are all busy, threads seldom poll.
constexpr std::chrono::milliseconds kLongYield{1};
constexpr std::chrono::milliseconds kPauseAfterLongYield{100};

// One lent thread.
struct LentThread {
  const Scheduler* scheduler;
  // A caller takes only the work of its own run. One of a device's threads has none, and takes any launch.
  std::optional<RunId> run;
  std::vector<caf::resumable*> actors;
  // One piece at most, for when no actor is left.
  std::function<void()> compiling;
  std::optional<GrantedLaunch> launch;

  bool is_free() const { return !compiling && !launch; }
};

thread_local LentThread* this_lent_thread = nullptr;

class LendingScope {
 public:
  explicit LendingScope(LentThread* thread) : outer_(std::exchange(this_lent_thread, thread)) {}
  LendingScope(const LendingScope&) = delete;
  LendingScope& operator=(const LendingScope&) = delete;
  ~LendingScope() { this_lent_thread = outer_; }

 private:
  LentThread* outer_;
};

class LendingScheduler final : public Scheduler {
 public:
  explicit LendingScheduler(Resume resume) : resume_(std::move(resume)) {}

  void enqueue(caf::resumable* actor) override {
    if (LentThread* lent = lent_thread()) return lent->actors.push_back(actor);
    resume_in_background(actor);
  }

  void compile(RunId run, std::function<void()> work) override {
    LentThread* lent = lent_thread();
    if (!lent || !lent->is_free() || lent->run != run) return compiler_.push(std::move(work));
    lent->compiling = std::move(work);
  }

  void compute(GrantedLaunch launch, Device& device) override {
    ++granted_launches_;
    LentThread* lent = lent_thread();
    if (lent && lent->is_free() && lent->run.value_or(launch.run()) == launch.run()) {
      lent->launch = std::move(launch);
      return;
    }
    device.start([this, launch = std::move(launch)]() mutable { lead(std::move(launch)); });
  }

  void lend(RunId run, const std::function<void()>& send) override {
    LentThread thread{.scheduler = this, .run = run};
    const LendingScope scope(&thread);
    send();
    serve(thread);
  }

  void set_poller(std::shared_ptr<Poller> poller) override { poller_ = std::move(poller); }

  bool spin(const std::function<bool()>& ready) override {
    if (!begin_polling()) return Signal::spin(ready);
    LentThread thread{.scheduler = this, .run = kNoRun};
    const LendingScope scope(&thread);
    return poll_until(thread, ready);
  }

  void stop() override {
    compiler_.stop();
    background_.stop();
  }

 private:
  using Clock = std::chrono::steady_clock;

  LentThread* lent_thread() const {
    return this_lent_thread && this_lent_thread->scheduler == this ? this_lent_thread : nullptr;
  }

  // On one of a device's threads. While the device is idle after that, the next run may come over a link.
  void lead(GrantedLaunch launch) {
    LentThread thread{.scheduler = this, .launch = std::move(launch)};
    const LendingScope scope(&thread);
    while (!thread.is_free()) {
      serve(thread);
      if (granted_launches_ == 0 && begin_polling())
        poll_until(thread, [this] { return granted_launches_ > 0; });
    }
  }

  bool begin_polling() { return poller_ && Clock::now() > polls_from_.load() && poller_->begin_polling(); }

  // From begin_polling() to end_polling(), for as long as a thread may spin.
  bool poll_until(LentThread& thread, const std::function<bool()>& ready) {
    Clock::time_point now = Clock::now();
    bool is_ready = ready();
    for (const auto give_up = now + Signal::kSpinTime; !is_ready && now < give_up; is_ready = ready()) {
      const bool has_served = poller_->poll();
      has_served ? resume_actors(thread) : std::this_thread::yield();
      const Clock::time_point before = std::exchange(now, Clock::now());
      if (!has_served && now - before > kLongYield) polls_from_ = now + kPauseAfterLongYield;
    }
    poller_->end_polling();
    return is_ready;
  }

  void serve(LentThread& thread) {
    for (resume_actors(thread); !thread.is_free(); resume_actors(thread)) {
      if (thread.compiling) {
        std::exchange(thread.compiling, nullptr)();
      } else {
        const GrantedLaunch launch = *std::exchange(thread.launch, std::nullopt);
        launch.end(launch.execute(launch.first_step(), launch.step_count()));
        --granted_launches_;
      }
    }
  }

  void resume_actors(LentThread& thread) {
    for (size_t index = 0; index < thread.actors.size(); ++index) {
      caf::resumable* actor = thread.actors[index];
      if (index >= kMostResumesInARow) {
        resume_in_background(actor);
      } else if (resume_(actor, kMessagesPerResume)) {
        thread.actors.push_back(actor);
      }
    }
    thread.actors.clear();
  }

  void resume_in_background(caf::resumable* actor) {
    background_.push([this, actor] {
      if (resume_(actor, kMessagesPerResume)) resume_in_background(actor);
    });
  }

  Resume resume_;
  std::shared_ptr<Poller> poller_;
  std::atomic<Clock::time_point> polls_from_{};
  std::atomic<size_t> granted_launches_ = 0;  // That have not ended.
  WorkQueue background_{"cuelight.actors"};
  WorkQueue compiler_{"cuelight.shapes"};
};

}  // namespace

void without_lending(const std::function<void()>& send) {
  const LendingScope scope(nullptr);
  send();
}

std::unique_ptr<Scheduler> make_lending_scheduler(Scheduler::Resume resume) {
  return std::make_unique<LendingScheduler>(std::move(resume));
}

}  // namespace cuelight
