#include <fmt/format.h>

#include <condition_variable>
#include <future>
#include <mutex>

#include "commands.h"
#include "output/terminal.h"
#include "output/worker_report.h"

namespace cuelight::cli {
namespace {

// What the watchers of all workers have seen. Each has a thread, and holds the mutex during its calls.
struct WatchFindings {
  std::mutex mutex;
  std::condition_variable_any changed;
  size_t watched_workers = 0;
  uint64_t lost_reports = 0;
  std::vector<HostedModel> models;  // As they came.
  Observations seen;
  std::vector<size_t> overflow_models;  // Beside the overflows, into `models`.
};

// Gives each model of a worker its own subscribers.
class ObservingWatcher final : public Watcher {
 public:
  ObservingWatcher(const std::string& address, const ObserverArguments& wanted, WatchFindings& findings)
      : address_(address), wanted_(wanted), findings_(findings) {}
  ~ObservingWatcher() override {
    while (!observers_.empty()) model_went(observers_.begin()->first);
  }

  Status model_came(const HostedModel& model, const Attach& attach) override {
    const std::lock_guard lock(findings_.mutex);
    const size_t number = numbers_[model.id] = findings_.models.size();
    ObserverArguments wanted = wanted_;
    wanted.profile = numbered_path(wanted.profile, number);
    wanted.trace = numbered_path(wanted.trace, number);
    if (model.is_shard && !std::exchange(wanted.trace, {}).empty())
      print_error(
          fmt::format("warning: {} is a shard, which only its client can record", hosted_text(model)));
    findings_.models.push_back(model);
    CUELIGHT_TRY(observers_[model.id].attach(attach, hosted_text(model), wanted));
    print_note(fmt::format("Attached to {}", hosted_text(model)));
    return {};
  }

  void reports_lost(uint64_t, uint64_t count) override {
    const std::lock_guard lock(findings_.mutex);
    findings_.lost_reports += count;
  }

  void model_went(uint64_t id) override {
    const std::lock_guard lock(findings_.mutex);
    if (const auto entry = observers_.extract(id)) entry.mapped().detach(findings_.seen);
    findings_.overflow_models.resize(findings_.seen.overflows.size(), numbers_[id]);
  }

  void is_watching() override {
    const std::lock_guard lock(findings_.mutex);
    ++findings_.watched_workers;
    findings_.changed.notify_all();
    print_note(fmt::format("Watching {}", address_));
  }

 private:
  const std::string& address_;
  const ObserverArguments& wanted_;
  WatchFindings& findings_;
  std::map<uint64_t, Observers> observers_;
  std::map<uint64_t, size_t> numbers_;
};

// In the order of the parts, and without what a part was sent where an earlier one shows the cause.
std::vector<Overflow> true_origins(const WatchFindings& findings) {
  std::multimap<size_t, const Overflow*> by_part;
  for (size_t index = 0; index < findings.overflow_models.size(); ++index) {
    const HostedModel& own = findings.models[findings.overflow_models[index]];
    const auto is_earlier = [&](size_t number) {
      return findings.models[number].name == own.name && findings.models[number].part < own.part;
    };
    const Overflow& overflow = findings.seen.overflows[index];
    if (overflow.op != kEarlierPartOp || std::ranges::none_of(findings.overflow_models, is_earlier))
      by_part.emplace(own.part, &overflow);
  }
  std::vector<Overflow> origins;
  for (const auto& [part, overflow] : by_part) origins.push_back(*overflow);
  return origins;
}

// The first error ends the watches of all.
Status watch_all(const WatchArguments& arguments, const std::stop_token& interrupt, WatchFindings& findings) {
  std::stop_source stop;
  const std::stop_callback on_interrupt(interrupt, [&] { stop.request_stop(); });
  const std::jthread timer([&](const std::stop_token& done) {
    if (arguments.seconds == 0) return;
    std::unique_lock lock(findings.mutex);
    findings.changed.wait(lock, done, [&] { return findings.watched_workers == arguments.addresses.size(); });
    findings.changed.wait_for(lock, done, from_seconds(arguments.seconds), [] { return false; });
    stop.request_stop();
  });
  std::vector<std::future<Status>> watches;
  watches.reserve(arguments.addresses.size());
  for (const std::string& address : arguments.addresses) {
    watches.push_back(std::async(std::launch::async, [&] {
      ObservingWatcher watcher(address, arguments.observers, findings);
      Status status = watch_worker(address, watcher, stop.get_token(), arguments.runtime);
      if (!status) stop.request_stop();
      return status;
    }));
  }
  Status first;
  for (std::future<Status>& one : watches) {
    if (const Status status = one.get(); first) first = status;
  }
  return first;
}

Result<Exit> observe_workers(const WatchArguments& arguments) {
  const CancellingInterrupts interrupts(AfterInterrupt::kGoOn);
  WatchFindings findings;
  const Status work = watch_all(arguments, interrupts.token(), findings);
  if (findings.watched_workers == 0 && findings.models.empty()) CUELIGHT_TRY(work);
  Observations& seen = findings.seen;
  seen.overflows = true_origins(findings);
  if (arguments.json) {
    print_indented(seen.json({{"worker", fmt::to_string(fmt::join(arguments.addresses, ","))},
                              {"models", Json::list(findings.models, hosted_json)},
                              {"lost_reports", findings.lost_reports}},
                             work));
  } else {
    fmt::print("Watched {}\n", count_text(findings.models.size(), "model"));
    if (findings.lost_reports > 0)
      fmt::print("Lost {}, as the runs did not wait for this watch\n",
                 count_text(findings.lost_reports, "report"));
    fmt::print("{}", seen.text(work));
  }
  return seen.conclude(work);
}

}  // namespace

Result<Exit> watch(const WatchArguments& arguments) {
  if (arguments.observers.is_any()) {
    CUELIGHT_TRY(check_before_watching(arguments.observers));
    return observe_workers(arguments);
  }
  std::vector<Json> all;
  for (const std::string& address : arguments.addresses) {
    CUELIGHT_ASSIGN(const WorkerStatus status, worker_status(address, arguments.runtime));
    arguments.json ? all.push_back(status_json(address, status))
                   : fmt::print("{}", status_text(address, status));
  }
  if (arguments.json) print_indented(all.size() == 1 ? all.front() : Json(all));
  return Exit::kDone;
}

}  // namespace cuelight::cli
