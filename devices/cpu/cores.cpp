#include "cuelight/devices/cpu/cores.h"

#include <pthread.h>

#include <system_error>

#include "cuelight/devices/cpu/compute_scope.h"

namespace cuelight::cpu {

struct alignas(kCacheLineBytes) Cores::Worker {
  std::atomic<uint64_t> calls = 0;
  std::atomic<JobSlot*> board = nullptr;  // Of the team that it helps.
  std::atomic<int> rank = 0;
  std::atomic<bool> has_work = false;
  Signal called;
  std::function<void()> work;
  Scratch scratch;
  std::thread thread;

  void call() {
    ++calls;
    called.raise();
  }
};

// What a leader needs, whichever thread that is.
struct Cores::Seat {
  explicit Seat(int cores) : board(cores) { helpers.reserve(cores); }

  JobSlot board;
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
  for (const auto& worker : workers_) worker->call();
  for (const auto& worker : workers_) {
    if (worker->thread.joinable()) worker->thread.join();
  }
}

void Cores::serve(Worker& worker) {
  pthread_setname_np(pthread_self(), "cuelight.core");
  const ComputeScope scope;
  for (uint64_t seen = 0;;) {
    worker.called.wait([&] { return worker.calls.load() != seen; });
    seen = worker.calls.load();
    while (worker.has_work.exchange(false)) {
      std::exchange(worker.work, nullptr)();
      const std::lock_guard lock(mutex_);
      give_work_or_rest(worker);
    }
    if (closing_) return;
    for (JobSlot* board = worker.board; board && board->run_one(worker.rank, worker.scratch);)
      board = worker.board;
    worker.scratch.release_if_large();
  }
}

void Cores::give_work_or_rest(Worker& worker) {
  if (queued_.empty()) return idle_.push_back(&worker);
  worker.work = std::move(queued_.front());
  queued_.pop_front();
  worker.has_work = true;
  worker.call();
}

void Cores::start(std::function<void()> work) {
  const std::lock_guard lock(mutex_);
  queued_.push_back(std::move(work));
  if (idle_.empty()) return;
  Worker& worker = *idle_.back();
  idle_.pop_back();
  give_work_or_rest(worker);
}

Cores::Seat& Cores::take_seat() {
  const std::lock_guard lock(mutex_);
  if (free_seats_.empty()) return *seats_.emplace_back(std::make_unique<Seat>(count_));
  Seat& seat = *free_seats_.back();
  free_seats_.pop_back();
  return seat;
}

void Cores::summon(Seat& seat, size_t helpers) {
  const std::lock_guard lock(mutex_);
  for (; seat.helpers.size() < helpers && !idle_.empty(); idle_.pop_back()) {
    seat.helpers.push_back(idle_.back());
    idle_.back()->rank = static_cast<int>(seat.helpers.size());
    idle_.back()->board = &seat.board;
  }
}

// The leader does this for its helpers, so that the next launch finds them idle however slow they are.
void Cores::dismiss(Seat& seat) {
  const std::lock_guard lock(mutex_);
  for (; !seat.helpers.empty(); seat.helpers.pop_back()) {
    seat.helpers.back()->board = nullptr;
    give_work_or_rest(*seat.helpers.back());
  }
  free_seats_.push_back(&seat);
}

Cores::Team::Team(Cores& cores, int size) : cores_(cores), seat_(cores.take_seat()), size_(size) {}

Cores::Team::~Team() {
  seat_.scratch.release_if_large();
  cores_.dismiss(seat_);
}

void Cores::Team::run(const Job& job, int cores) {
  const int64_t slices = job.kernel->slices;
  const auto wanted = static_cast<size_t>(std::min<int64_t>(std::min(cores, size_), slices));
  if (wanted <= 1 || slices > JobSlot::kMaxSlices) {
    for (int64_t index = 0; index < slices && !job.is_stopped(); ++index) job.run(index, seat_.scratch);
    return;
  }
  // Mostly once for a launch; again only while a thread is still on its way back from the last one.
  if (seat_.helpers.size() + 1 < wanted) cores_.summon(seat_, size_ - 1);
  const size_t width = std::min(wanted, seat_.helpers.size() + 1);
  seat_.board.post(job, static_cast<int>(width));
  for (size_t helper = 0; helper + 1 < width; ++helper) seat_.helpers[helper]->call();
  while (seat_.board.run_one(0, seat_.scratch)) {
  }
  seat_.board.wait_until_done();
}

}  // namespace cuelight::cpu
