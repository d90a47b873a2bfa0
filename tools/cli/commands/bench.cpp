#include <atomic>
#include <cmath>
#include <thread>

#include "commands.h"
#include "input/inputs.h"
#include "input/made_up_inputs.h"
#include "output/tensor_report.h"
#include "output/terminal.h"

namespace cuelight::cli {
namespace {

// Warming up takes this share of the time asked for, and no longer than caches and clock rates need.
constexpr double kWarmUpShare = 0.1;
constexpr double kMaxWarmUpSeconds = 1;

// Counts durations in buckets 0.1% wide, so that memory does not grow with the number of runs.
class Histogram {
 public:
  // Safe from any thread.
  void add(double seconds) {
    const double bucket = std::log(std::max(seconds / kShortest, 1.0)) / kWidth;
    counts_[std::min(static_cast<size_t>(bucket), kBuckets - 1)].fetch_add(1, std::memory_order_relaxed);
  }

  int64_t count() const {
    int64_t sum = 0;
    for (const auto& count : counts_) sum += count;
    return sum;
  }

  // The shortest duration that this fraction of the runs kept within.
  double quantile(double fraction) const {
    auto left = static_cast<int64_t>(std::ceil(fraction * static_cast<double>(count())));
    size_t bucket = 0;
    for (; left > counts_[bucket]; ++bucket) left -= counts_[bucket];
    return kShortest * std::exp((static_cast<double>(bucket) + 0.5) * kWidth);
  }

 private:
  static constexpr double kShortest = 1e-9;
  static constexpr double kWidth = 1e-3;
  static constexpr size_t kBuckets = 28000;  // They reach past a run's deadline of 10 minutes.

  std::vector<std::atomic<int64_t>> counts_ = std::vector<std::atomic<int64_t>>(kBuckets);
};

struct Measurement {
  Histogram durations;
  double seconds = 0;  // Until the observers had caught up.
  double first_run_seconds = 0;
};

// Each caller runs the model back to back, at least once. The first failure stops them all.
Result<Measurement> measure(const Model& model, std::span<const NamedTensor> inputs,
                            const Observers& observers, int callers, double seconds, std::string_view label) {
  Measurement measurement;
  Status status;
  std::stop_source stop;
  const RunOptions options{.cancel = observers.cancel()};
  Progress progress(label);
  const Clock::time_point start = Clock::now();
  const auto call = [&](bool shows_progress) {
    double elapsed = 0;
    do {
      const Clock::time_point before = Clock::now();
      if (const auto outputs = model.run(inputs, options); !outputs && stop.request_stop())
        status = Failure(outputs.error());
      measurement.durations.add(seconds_since(before));
      elapsed = seconds_since(start);
      if (shows_progress) progress.show(elapsed, seconds);
    } while (elapsed < seconds && !stop.stop_requested() && !options.cancel.stop_requested());
  };
  {
    std::vector<std::jthread> others;
    for (int caller = 1; caller < callers; ++caller) others.emplace_back(call, false);
    call(true);
  }
  CUELIGHT_TRY(status);
  observers.flush();
  measurement.seconds = seconds_since(start);
  return measurement;
}

// Gives the time of the first run that works. Where the model refuses the sizes that `inputs` assume, they
// become the next that it takes. If it takes none, the error is that of the first.
Result<double> run_first(const Model& model, const std::vector<NamedTensor>& given, CompletedInputs& inputs,
                         const RunOptions& options) {
  const auto time_run = [&](const CompletedInputs& tried) -> Result<double> {
    const Clock::time_point start = Clock::now();
    if (const auto outputs = model.run(tried.tensors, options); !outputs)
      return tried.explain(outputs.error());
    return seconds_since(start);
  };
  Result<double> first = time_run(inputs);
  if (first || inputs.assumed.empty() || first.error().kind == ErrorKind::kCancelled) return first;
  std::string last_tried = inputs.assumed_text();
  for (const OpenSizes& sizes : std::span(kUsualSizes).subspan(1)) {
    CUELIGHT_ASSIGN(CompletedInputs others, complete_inputs(model.info(), given, sizes));
    if (std::exchange(last_tried, others.assumed_text()) == others.assumed_text()) continue;
    if (Result<double> seconds = time_run(others)) {
      inputs = std::move(others);
      return seconds;
    }
  }
  return first;
}

Result<Measurement> warm_up_and_measure(const Model& model, const std::vector<NamedTensor>& given,
                                        CompletedInputs& inputs, const Observers& observers,
                                        const BenchArguments& arguments) {
  CUELIGHT_ASSIGN(const double first_seconds,
                  run_first(model, given, inputs, {.cancel = observers.cancel()}));
  const double warm_up = std::min(arguments.seconds * kWarmUpShare, kMaxWarmUpSeconds);
  CUELIGHT_TRY(measure(model, inputs.tensors, observers, arguments.in_flight, warm_up, "Warming up"));
  CUELIGHT_ASSIGN(Measurement measured, measure(model, inputs.tensors, observers, arguments.in_flight,
                                                arguments.seconds, "Measuring"));
  measured.first_run_seconds = first_seconds;
  return measured;
}

}  // namespace

Result<Exit> bench(const BenchArguments& arguments) {
  const Clock::time_point load_start = Clock::now();
  CUELIGHT_ASSIGN(const Runtime runtime, Runtime::create(arguments.model.runtime));
  CUELIGHT_ASSIGN(const Model model, load(runtime, arguments.model));
  const double load_seconds = seconds_since(load_start);
  CUELIGHT_ASSIGN(const std::vector<NamedTensor> given,
                  read_inputs(model, arguments.inputs, Missing::kAreMadeUp));
  CUELIGHT_ASSIGN(CompletedInputs inputs, complete_inputs(model.info(), given, kUsualSizes.front()));

  CUELIGHT_TRY(
      with_observers_files(files_read(model.info(), arguments.model, arguments.inputs), arguments.observers));
  Observers observers;
  CUELIGHT_TRY(observers.attach(model, arguments.observers));
  const Result<Measurement> outcome = warm_up_and_measure(model, given, inputs, observers, arguments);
  Observations seen;
  observers.detach(seen);
  if (!outcome) {
    const Status failed = Failure(outcome.error());
    if (!arguments.json) fmt::print("{}", seen.text(failed));
    if (arguments.json && seen.is_observed) print_indented(seen.json({}, failed));
    return seen.conclude(failed);
  }

  const Measurement& measured = *outcome;
  const int64_t runs = measured.durations.count();
  const double median = measured.durations.quantile(0.5);
  const double p99 = measured.durations.quantile(0.99);
  const double runs_per_second = static_cast<double>(runs) / measured.seconds;
  if (arguments.json) {
    print_indented(seen.json({{"median_ms", median * 1e3},
                              {"p99_ms", p99 * 1e3},
                              {"max_ms", measured.durations.quantile(1) * 1e3},
                              {"runs_per_s", runs_per_second},
                              {"load_ms", load_seconds * 1e3},
                              {"first_run_ms", measured.first_run_seconds * 1e3},
                              {"runs", runs},
                              {"threads", runtime.threads()},
                              {"in_flight", arguments.in_flight},
                              {"assumed", types_json(inputs.assumed)}},
                             {}));
    return seen.conclude({});
  }
  if (!inputs.assumed.empty()) print_line("Assumed {}", inputs.assumed_text());
  print_line("Load {}, first run {}", time_text(load_seconds), time_text(measured.first_run_seconds));
  const ClusterOptions& cluster = arguments.model.runtime.cluster;
  const std::string computers = cluster.is_used()
                                    ? count_text(cluster.workers.size() + cluster.local_workers, "worker")
                                    : count_text(runtime.threads(), "thread");
  print_line("Median {}, p99 {}, {:.1f} runs/s ({} on {}, {} in flight)", time_text(median), time_text(p99),
             runs_per_second, count_text(runs, "run"), computers, arguments.in_flight);
  fmt::print("{}", seen.text({}));
  return seen.conclude({});
}

}  // namespace cuelight::cli
