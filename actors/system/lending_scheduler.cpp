#include <utility>
#include <vector>

#include "cuelight/actors/device/launch.h"
#include "cuelight/actors/system/scheduler.h"
#include "cuelight/actors/system/work_queue.h"

namespace cuelight {
namespace {

constexpr size_t kMessagesPerResume = 32;  // So that a busy actor cannot keep a lent thread.
// Several times what one launch takes. Past it the thread is only serving other callers' messages.
constexpr size_t kMostResumesInARow = 256;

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
    LentThread* lent = lent_thread();
    if (lent && lent->is_free() && lent->run.value_or(launch.run()) == launch.run()) {
      lent->launch = std::move(launch);
      return;
    }
    device.start([this, launch = std::move(launch)] { serve({.scheduler = this, .launch = launch}, [] {}); });
  }

  void lend(RunId run, const std::function<void()>& send) override {
    serve({.scheduler = this, .run = run}, send);
  }

  void stop() override {
    compiler_.stop();
    background_.stop();
  }

 private:
  LentThread* lent_thread() const {
    return this_lent_thread && this_lent_thread->scheduler == this ? this_lent_thread : nullptr;
  }

  void serve(LentThread thread, const std::function<void()>& send) {
    const LendingScope scope(&thread);
    send();
    for (resume_actors(thread); !thread.is_free(); resume_actors(thread)) {
      if (thread.compiling) {
        std::exchange(thread.compiling, nullptr)();
      } else {
        const GrantedLaunch launch = *std::exchange(thread.launch, std::nullopt);
        launch.end(launch.execute(launch.first_step(), launch.step_count()));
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
