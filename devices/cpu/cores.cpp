#include "cuelight/devices/cpu/cores.h"

#include <pthread.h>

#include <system_error>

#include "cuelight/devices/cpu/compute_scope.h"

namespace cuelight::cpu {

struct alignas(kCacheLineBytes) Cores::Worker {
  std::atomic<uint64_t> wakeups = 0;
  std::atomic<JobSlot*> slot = nullptr;  // Of the team that it helps.
  std::atomic<int> rank = 0;
  std::atomic<bool> has_work = false;
  Signal wakeup;
  std::function<void()> work;
  Scratch scratch;
  std::thread thread;

  void wake() {
    ++wakeups;
    wakeup.raise();
  }
};

// What a leader needs, whichever thread that is.
struct Cores::TeamState {
  explicit TeamState(int cores) : slot(cores) { helpers.reserve(cores); }

  JobSlot slot;
  Scratch scratch;
  std::vector<Worker*> helpers;
};

Cores::Cores(int count) : count_(count) {}

Result<std::unique_ptr<Cores>> Cores::create(int count) {
  std::unique_ptr<Cores> cores(new Cores(count));
  try {
    for (int index = 0; index < count; ++index) {
      Worker& worker = *cores->workers_.emplace_back(std::make_unique<Worker>());
      worker.thread = std::thread(&Cores::serve, cores.get(), std::ref(worker));
      cores->idle_.push_back(&worker);
    }
  } catch (const std::system_error& error) {
    return unavailable("cannot start {} threads: {}", count, error.what());
  }
  return cores;
}

Cores::~Cores() {
  closing_ = true;
  for (const auto& worker : workers_) worker->wake();
  for (const auto& worker : workers_) {
    if (worker->thread.joinable()) worker->thread.join();
  }
}

void Cores::serve(Worker& worker) {
  pthread_setname_np(pthread_self(), "cuelight.core");
  const ComputeScope scope;
  for (uint64_t seen = 0;;) {
    worker.wakeup.wait([&] { return worker.wakeups.load() != seen; });
    seen = worker.wakeups.load();
    while (worker.has_work.exchange(false)) {
      std::exchange(worker.work, nullptr)();
      const std::lock_guard lock(mutex_);
      assign_or_idle(worker);
    }
    if (closing_) return;
    for (JobSlot* slot = worker.slot; slot && slot->run_one(worker.rank, worker.scratch);) slot = worker.slot;
    worker.scratch.release_if_large();
  }
}

void Cores::assign_or_idle(Worker& worker) {
  if (queued_.empty()) return idle_.push_back(&worker);
  worker.work = std::move(queued_.front());
  queued_.pop_front();
  worker.has_work = true;
  worker.wake();
}

void Cores::start(std::function<void()> work) {
  const std::lock_guard lock(mutex_);
  queued_.push_back(std::move(work));
  if (idle_.empty()) return;
  Worker& worker = *idle_.back();
  idle_.pop_back();
  assign_or_idle(worker);
}

Cores::TeamState& Cores::take_state() {
  const std::lock_guard lock(mutex_);
  if (free_states_.empty()) return *states_.emplace_back(std::make_unique<TeamState>(count_));
  TeamState& team = *free_states_.back();
  free_states_.pop_back();
  return team;
}

void Cores::add_helpers(TeamState& team, size_t helpers) {
  const std::lock_guard lock(mutex_);
  for (; team.helpers.size() < helpers && !idle_.empty(); idle_.pop_back()) {
    team.helpers.push_back(idle_.back());
    idle_.back()->rank = static_cast<int>(team.helpers.size());
    idle_.back()->slot = &team.slot;
  }
}

// The leader does this for its helpers, so that the next launch finds them idle however slow they are.
void Cores::release_helpers(TeamState& team) {
  const std::lock_guard lock(mutex_);
  for (; !team.helpers.empty(); team.helpers.pop_back()) {
    team.helpers.back()->slot = nullptr;
    assign_or_idle(*team.helpers.back());
  }
  free_states_.push_back(&team);
}

Cores::Team::Team(Cores& cores, int size) : cores_(cores), state_(cores.take_state()), size_(size) {}

Cores::Team::~Team() {
  state_.scratch.release_if_large();
  cores_.release_helpers(state_);
}

void Cores::Team::run(const Job& job, int cores) {
  const int64_t slices = job.kernel->slices;
  const auto wanted = static_cast<size_t>(std::min<int64_t>(std::min(cores, size_), slices));
  if (wanted <= 1 || slices > JobSlot::kMaxSlices) {
    for (int64_t index = 0; index < slices && !job.is_stopped(); ++index) job.run(index, state_.scratch);
    return;
  }
  // Mostly once for a launch; again only while a thread is still on its way back from the last one.
  if (state_.helpers.size() + 1 < wanted) cores_.add_helpers(state_, size_ - 1);
  const size_t width = std::min(wanted, state_.helpers.size() + 1);
  state_.slot.post(job, static_cast<int>(width));
  for (size_t helper = 0; helper + 1 < width; ++helper) state_.helpers[helper]->wake();
  while (state_.slot.run_one(0, state_.scratch)) {
  }
  state_.slot.wait_until_done();
}

}  // namespace cuelight::cpu
