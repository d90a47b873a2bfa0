#include <utility>
#include <vector>

#include "cuelight/actors/device/launch.h"
#include "cuelight/actors/system/scheduler.h"
#include "cuelight/actors/system/work_queue.h"

namespace cuelight {
namespace {

constexpr size_t kMessagesPerTurn = 32;  // So that a busy actor cannot keep a lent thread.
// Several times what one launch takes. Past it the thread is only serving other callers' messages.
constexpr size_t kMostTurnsInARow = 256;

// One lent thread.
struct Loan {
  const Scheduler* scheduler;
  // A caller takes only the work of its own run. One of a device's threads has none, and takes any launch.
  std::optional<RunId> run;
  std::vector<caf::resumable*> actors;
  // One piece at most, for when no actor is left.
  std::function<void()> compiling;
  std::optional<GrantedLaunch> launch;

  bool is_free() const { return !compiling && !launch; }
};

thread_local Loan* current_loan = nullptr;

class LendingScheduler final : public Scheduler {
 public:
  explicit LendingScheduler(Resume resume) : resume_(std::move(resume)) {}

  void enqueue(caf::resumable* actor) override {
    if (Loan* lent = loan()) return lent->actors.push_back(actor);
    resume_in_background(actor);
  }

  void compile(RunId run, std::function<void()> work) override {
    Loan* lent = loan();
    if (!lent || !lent->is_free() || lent->run != run) return compiler_.push(std::move(work));
    lent->compiling = std::move(work);
  }

  void compute(GrantedLaunch launch, Device& device) override {
    Loan* lent = loan();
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
  Loan* loan() const { return current_loan && current_loan->scheduler == this ? current_loan : nullptr; }

  void serve(Loan loan, const std::function<void()>& send) {
    struct Restore {
      Loan* outer;
      ~Restore() { current_loan = outer; }
    } const restore{std::exchange(current_loan, &loan)};

    send();
    for (resume_actors(loan); !loan.is_free(); resume_actors(loan)) {
      if (loan.compiling) {
        std::exchange(loan.compiling, nullptr)();
      } else {
        const GrantedLaunch launch = *std::exchange(loan.launch, std::nullopt);
        launch.end(launch.execute(0, launch.step_count()));
      }
    }
  }

  void resume_actors(Loan& loan) {
    for (size_t turn = 0; turn < loan.actors.size(); ++turn) {
      caf::resumable* actor = loan.actors[turn];
      if (turn >= kMostTurnsInARow) {
        resume_in_background(actor);
      } else if (resume_(actor, kMessagesPerTurn)) {
        loan.actors.push_back(actor);
      }
    }
    loan.actors.clear();
  }

  void resume_in_background(caf::resumable* actor) {
    background_.push([this, actor] {
      if (resume_(actor, kMessagesPerTurn)) resume_in_background(actor);
    });
  }

  Resume resume_;
  WorkQueue background_{"cuelight.actors"};
  WorkQueue compiler_{"cuelight.shapes"};
};

}  // namespace

std::unique_ptr<Scheduler> make_lending_scheduler(Scheduler::Resume resume) {
  return std::make_unique<LendingScheduler>(std::move(resume));
}

}  // namespace cuelight
