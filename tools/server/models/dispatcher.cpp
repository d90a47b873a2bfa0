#include "server/models/dispatcher.h"

#include <bit>

#include "server/limits.h"

namespace cuelight::server {
namespace {

constexpr std::chrono::milliseconds kAbandonCheckInterval{100};

// Handing a run to other threads and back takes some 25 us, so a shorter one is computed by the thread that
// read its request. That thread has other connections, so it gives up after the patience.
constexpr std::chrono::microseconds kQuickRun{40};
constexpr std::chrono::microseconds kQuickWithHandovers{400};
constexpr std::chrono::milliseconds kPatienceOfCaller{2};
constexpr size_t kMostSlowInARow = 4;
constexpr size_t kRunsBetweenTries = 64;

Failure stopping() { return unavailable("the server is stopping"); }

}  // namespace

Dispatcher::Dispatcher(const Model& model, Statistics& statistics, Settings settings)
    : model_(model),
      statistics_(statistics),
      settings_(std::move(settings)),
      proofs_(model, settings_.most_rows > 1, settings_.note),
      thread_([this] { dispatch(); }) {}

Dispatcher::~Dispatcher() { close(); }

void Dispatcher::close() {
  {
    const std::lock_guard lock(mutex_);
    is_closed_ = true;
    changed_.notify_all();
  }
  cancel_.request_stop();
  if (thread_.joinable()) thread_.join();
}

bool Dispatcher::is_idle() const {
  const std::lock_guard lock(mutex_);
  return running_ == 0 && waiting_.empty();
}

Status Dispatcher::submit(Job job) {
  std::unique_lock lock(mutex_);
  if (!is_closed_ && quick_runs_needed_ == 0 && !job.conversation && waiting_.empty() && may_start(job) &&
      try_on_this_thread(job, lock))
    return {};
  if (is_closed_) return stopping();
  if (waiting_.empty() && may_start(job)) {
    Batch batch;
    const Inputs& inputs = batch.emplace_back(std::move(job)).inputs;
    ++running_;
    start(std::move(batch), inputs);
    return {};
  }
  if (waiting_.size() >= settings_.most_waiting) {
    statistics_.update([](auto& figures) { ++figures.refusals; });
    return unavailable("the server is overloaded: {} requests wait for the model already", waiting_.size());
  }
  enqueue(std::move(job), false);
  return {};
}

// If it has not answered the job, it holds the lock again.
bool Dispatcher::try_on_this_thread(Job& job, std::unique_lock<std::mutex>& lock) {
  ++running_;
  lock.unlock();
  const Clock::time_point began = Clock::now();
  const Result<Outputs> outputs = model_.run(job.inputs, {.timeout = kPatienceOfCaller});
  const Clock::time_point ended = Clock::now();
  if (outputs && ended <= job.deadline) {
    Batch batch;
    batch.push_back(std::move(job));
    end(batch, began, outputs, true);
    return true;
  }
  lock.lock();
  quick_runs_needed_ = kRunsBetweenTries;
  --running_;
  changed_.notify_all();
  return false;
}

void Dispatcher::enqueue(Job job, bool goes_first) {
  if (job.start_by < next_deadline_ || waiting_.empty() || may_start(job)) changed_.notify_all();
  next_deadline_ = std::min(next_deadline_, job.start_by);
  const uint64_t priority = job.priority;
  waiting_.emplace_hint(goes_first ? waiting_.lower_bound(priority) : waiting_.upper_bound(priority),
                        priority, std::move(job));
  statistics_.update([](auto& figures) { ++figures.waiting; });
}

Dispatcher::Job Dispatcher::take(Queue::iterator place) {
  statistics_.update([](auto& figures) { --figures.waiting; });
  return std::move(waiting_.extract(place).mapped());
}

Dispatcher::Batch Dispatcher::take_overdue() {
  const Clock::time_point now = is_closed_ ? Clock::time_point::max() : Clock::now();
  Batch overdue;
  if (now < next_deadline_) return overdue;
  next_deadline_ = Clock::time_point::max();
  for (auto next = waiting_.begin(); next != waiting_.end();) {
    const auto place = next++;
    if (place->second.start_by <= now) {
      overdue.push_back(take(place));
    } else {
      next_deadline_ = std::min(next_deadline_, place->second.start_by);
    }
  }
  return overdue;
}

bool Dispatcher::may_start(const Job& job) const {
  const auto is_before_it = [&](const Run& run) { return run.jobs.front().conversation == job.conversation; };
  return running_ < settings_.most_running &&
         (!job.conversation || std::ranges::none_of(runs_, is_before_it));
}

Dispatcher::Queue::iterator Dispatcher::first_to_start() {
  if (running_ >= settings_.most_running) return waiting_.end();
  return std::ranges::find_if(waiting_, [this](const auto& entry) { return may_start(entry.second); });
}

void Dispatcher::cancel_abandoned_runs() const {
  const auto is_abandoned = [](const Job& job) { return job.is_abandoned && job.is_abandoned(); };
  for (const Run& run : runs_) {
    if (std::ranges::all_of(run.jobs, is_abandoned)) run.pending->cancel();
  }
}

// That job, and those that could run with it. Their number is a power of two, so that few shapes recur.
std::vector<Dispatcher::Queue::iterator> Dispatcher::find_mates(Queue::iterator first_place) {
  std::vector<Queue::iterator> mates = {first_place};
  const Job& first = first_place->second;
  if (first.goes_alone || !proofs_.is_worth_trying()) return mates;
  size_t bytes = 1;
  for (const NamedTensor& input : first.inputs) bytes += input.tensor.bytes().size();
  const size_t most = std::min<size_t>(settings_.most_rows / std::max<int64_t>(rows_of(first.inputs), 1),
                                       kMostJoinedBytes / bytes);
  for (auto place = std::next(first_place);
       place != waiting_.end() && place->first == first.priority && mates.size() < most; ++place) {
    if (!place->second.goes_alone && are_alike(first.inputs, place->second.inputs)) mates.push_back(place);
  }
  mates.resize(std::bit_floor(mates.size()));
  return mates;
}

void Dispatcher::dispatch() {
  std::unique_lock lock(mutex_);
  Clock::time_point next_check;
  while (!is_closed_ || running_ > 0 || !waiting_.empty()) {
    if (Batch overdue = take_overdue(); !overdue.empty()) {
      const Failure why =
          is_closed_
              ? stopping()
              : failure(ErrorKind::kTimedOut, "the request passed its timeout while it waited for the model");
      lock.unlock();
      for (Job& job : std::exchange(overdue, {})) job.done(job.inputs, {why});
      lock.lock();
    } else if (const auto next = first_to_start(); next != waiting_.end()) {
      start_next(next, lock);
    } else {
      const Clock::time_point now = Clock::now();
      if (!waiting_.empty() && now >= next_check) {
        cancel_abandoned_runs();
        next_check = now + kAbandonCheckInterval;
      }
      changed_.wait_until(lock, waiting_.empty() ? next_deadline_ : std::min(next_deadline_, next_check));
    }
  }
}

void Dispatcher::start_next(Queue::iterator first, std::unique_lock<std::mutex>& lock) {
  if (first->second.is_abandoned && first->second.is_abandoned()) {
    Job job = take(first);
    lock.unlock();
    std::exchange(job, {}).done({}, {failure(ErrorKind::kCancelled, "the client has gone")});
    return lock.lock();
  }
  std::vector<Queue::iterator> mates = find_mates(first);
  const std::optional<bool> is_proven =
      mates.size() > 1 ? proofs_.find(mates.front()->second.inputs, mates.size()) : false;
  if (!is_proven) {
    const Inputs inputs = mates.front()->second.inputs;
    lock.unlock();
    proofs_.prove(inputs, mates.size());
    return lock.lock();
  }
  if (!*is_proven) mates.resize(1);
  Batch batch;
  batch.reserve(mates.size());
  std::vector<const Inputs*> requests;
  requests.reserve(mates.size());
  for (const Queue::iterator mate : mates) requests.push_back(&batch.emplace_back(take(mate)).inputs);
  ++running_;
  if (batch.size() == 1) return start(std::move(batch), *requests.front());
  lock.unlock();
  const Result<Inputs> joined = join_inputs(requests);
  if (!joined) end(batch, Clock::now(), Failure(joined.error()));
  lock.lock();
  if (joined) start(std::move(batch), *joined);
}

// With the mutex held, the requests of a sequence reach the runtime in their order.
void Dispatcher::start(Batch batch, const Inputs& inputs) {
  const Clock::time_point now = Clock::now();
  const Clock::time_point deadline = std::ranges::min_element(batch, {}, &Job::deadline)->deadline;
  const RunOptions options{.timeout = std::max(deadline - now, Clock::duration(1)),
                           .cancel = cancel_.get_token(),
                           .states = batch.front().states};
  const auto run = runs_.insert(runs_.end(), {std::move(batch)});
  run->pending = model_.submit(inputs, options, [this, now, run](const Result<Outputs>& outputs) {
    std::unique_lock lock(mutex_);
    Run ended = std::move(*run);
    runs_.erase(run);
    lock.unlock();
    end(ended.jobs, now, outputs);
  });
}

void Dispatcher::end(Batch& batch, Clock::time_point began, const Result<Outputs>& outputs, bool is_callers) {
  const Clock::duration computing = Clock::now() - began;
  if (outputs) {
    constexpr int64_t kMostCountedRows = 1024;  // Each size takes memory.
    const int64_t rows = std::min(rows_of(batch.front().inputs) * std::ssize(batch), kMostCountedRows);
    statistics_.update([&](auto& figures) { figures.runs[rows].add(computing); });
  }
  // One bad request must fail alone, so the jobs of a joined run that failed go again.
  if (outputs || batch.size() == 1) {
    for (size_t index = 0; index < batch.size(); ++index) {
      const auto own = outputs.map([&](const Outputs& all) { return piece_of(all, index, batch.size()); });
      batch[index].done(batch[index].inputs,
                        {own || !cancel_.stop_requested() ? own : stopping(), computing, true});
    }
    batch.clear();
  }
  const std::lock_guard lock(mutex_);
  for (; !batch.empty(); batch.pop_back()) {
    batch.back().goes_alone = true;
    enqueue(std::move(batch.back()), true);
  }
  if (is_callers) {
    // One slow run may be a new shape, or another process's doing.
    slow_in_a_row_ = computing > kQuickRun ? slow_in_a_row_ + 1 : 0;
    if (slow_in_a_row_ >= kMostSlowInARow) quick_runs_needed_ = kRunsBetweenTries;
  } else if (quick_runs_needed_ > 0 && computing < kQuickWithHandovers) {
    --quick_runs_needed_;
  }
  --running_;
  if (!waiting_.empty() || is_closed_) changed_.notify_all();
}

}  // namespace cuelight::server
