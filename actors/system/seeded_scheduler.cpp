#include <atomic>
#include <mutex>
#include <random>
#include <thread>
#include <vector>

#include "cuelight/actors/device/launch.h"
#include "cuelight/actors/system/scheduler.h"
#include "cuelight/actors/system/work_queue.h"
#include "cuelight/devices/signal.h"

namespace cuelight {
namespace {

class SeededScheduler final : public Scheduler {
 public:
  SeededScheduler(Resume resume, uint64_t seed) : resume_(std::move(resume)), random_(seed) {}

  void enqueue(caf::resumable* actor) override {
    add({.work = [this, actor] {
      if (resume_(actor, 1)) enqueue(actor);
    }});
  }

  void compile(RunId, std::function<void()> work) override { add({.work = std::move(work)}); }
  void compute(GrantedLaunch launch, Device&) override { add_step(launch, launch.first_step()); }

  void lend(RunId, const std::function<void()>& send) override {
    if (is_driving()) return send();
    const std::lock_guard driving(driving_);
    driver_ = std::this_thread::get_id();
    send();
    while (const std::function<void()> item = draw()) item();
    driver_ = std::thread::id();
  }

  void set_poller(std::shared_ptr<Poller>) override {}
  bool spin(const std::function<bool()>& ready) override { return Signal::spin(ready); }

  void stop() override { background_.stop(); }

 private:
  struct WorkItem {
    std::function<bool()> is_ready = [] { return true; };
    std::function<void()> work;
  };

  bool is_driving() const { return driver_ == std::this_thread::get_id(); }

  // A step that waits in memory is passed over, while its launch keeps the cores.
  void add_step(const GrantedLaunch& launch, size_t step) {
    add({[launch, step] { return launch.can_run(step); },
         [this, launch, step] {
           const Status status = launch.execute(step, step + 1);
           const bool goes_on = status && !launch.is_suspended() && step + 1 < launch.step_count();
           goes_on ? add_step(launch, step + 1) : launch.end(status);
         }});
  }

  void add(WorkItem item) {
    {
      const std::lock_guard lock(mutex_);
      items_.push_back(std::move(item));
    }
    if (!is_driving()) background_.push([this] { lend({}, [] {}); });
  }

  // Empty if nothing is ready.
  std::function<void()> draw() {
    const std::lock_guard lock(mutex_);
    const auto ready = std::stable_partition(items_.begin(), items_.end(),
                                             [](const WorkItem& item) { return item.is_ready(); });
    if (ready == items_.begin()) return nullptr;
    const auto drawn = items_.begin() + static_cast<ptrdiff_t>(random_() % (ready - items_.begin()));
    std::function<void()> work = std::move(drawn->work);
    items_.erase(drawn);
    return work;
  }

  Resume resume_;
  std::mt19937_64 random_;
  std::mutex mutex_;
  std::vector<WorkItem> items_;
  std::mutex driving_;
  std::atomic<std::thread::id> driver_;
  WorkQueue background_{"cuelight.actors"};
};

}  // namespace

std::unique_ptr<Scheduler> make_seeded_scheduler(Scheduler::Resume resume, uint64_t seed) {
  return std::make_unique<SeededScheduler>(std::move(resume), seed);
}

}  // namespace cuelight
