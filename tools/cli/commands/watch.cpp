#include <condition_variable>
#include <mutex>

#include "commands.h"
#include "output/terminal.h"
#include "output/worker_report.h"

namespace cuelight::cli {
namespace {

// Gives each model of a worker its own subscribers, and gathers what they all saw.
class ObservingWatcher final : public Watcher {
 public:
  explicit ObservingWatcher(const WatchArguments& arguments) : arguments_(arguments) {}

  Result<Exit> watch() {
    const std::stop_callback on_interrupt(interrupts_.token(), [this] { stop_.request_stop(); });
    const Status work = watch_worker(arguments_.address, *this, stop_.get_token(), arguments_.runtime);
    if (!has_watched_ && models_.empty()) CUELIGHT_TRY(work);
    while (!observers_.empty()) model_went(observers_.begin()->first);

    if (arguments_.json) {
      print_indented(seen_.json({{"worker", arguments_.address},
                                 {"models", Json::list(models_, hosted_json)},
                                 {"lost_reports", lost_reports_}},
                                work));
    } else {
      fmt::print("Watched {}\n", count_text(models_.size(), "model"));
      if (lost_reports_ > 0)
        fmt::print("Lost {}, as the runs did not wait for this watch\n", count_text(lost_reports_, "report"));
      fmt::print("{}", seen_.text(work));
    }
    return seen_.conclude(work);
  }

  Status model_came(const HostedModel& model, const Attach& attach) override {
    ObserverArguments wanted = arguments_.observers;
    wanted.profile = numbered_path(wanted.profile, models_.size());
    wanted.trace = numbered_path(wanted.trace, models_.size());
    if (model.is_shard && !std::exchange(wanted.trace, {}).empty())
      print_error(
          fmt::format("warning: {} is a shard, which only its client can record", hosted_text(model)));
    models_.push_back(model);
    CUELIGHT_TRY(observers_[model.id].attach(attach, hosted_text(model), wanted));
    print_note(fmt::format("Attached to {}", hosted_text(model)));
    return {};
  }

  void reports_lost(uint64_t, uint64_t count) override { lost_reports_ += count; }

  void model_went(uint64_t id) override {
    if (const auto entry = observers_.extract(id)) entry.mapped().detach(seen_);
  }

  void is_watching() override {
    has_watched_ = true;
    print_note(fmt::format("Watching {}", arguments_.address));
    if (arguments_.seconds == 0) return;
    timer_ = std::jthread([this](const std::stop_token& done) {
      std::mutex mutex;
      std::unique_lock lock(mutex);
      std::condition_variable_any().wait_for(lock, done, from_seconds(arguments_.seconds),
                                             [] { return false; });
      stop_.request_stop();
    });
  }

 private:
  const WatchArguments& arguments_;
  const CancellingInterrupts interrupts_{AfterInterrupt::kGoOn};
  std::stop_source stop_;
  bool has_watched_ = false;
  uint64_t lost_reports_ = 0;
  std::vector<HostedModel> models_;  // As they came.
  std::map<uint64_t, Observers> observers_;
  Observations seen_;
  std::jthread timer_;
};

}  // namespace

Result<Exit> watch(const WatchArguments& arguments) {
  if (arguments.observers.is_any()) {
    CUELIGHT_TRY(check_before_watching(arguments.observers));
    return ObservingWatcher(arguments).watch();
  }
  CUELIGHT_ASSIGN(const WorkerStatus status, worker_status(arguments.address, arguments.runtime));
  if (arguments.json) {
    print_indented(status_json(arguments.address, status));
  } else {
    fmt::print("{}", status_text(arguments.address, status));
  }
  return Exit::kDone;
}

}  // namespace cuelight::cli
