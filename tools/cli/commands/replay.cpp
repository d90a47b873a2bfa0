#include "commands.h"
#include "diagnosis/replay_runs.h"
#include "output/tensor_report.h"
#include "output/terminal.h"

namespace cuelight::cli {
namespace {

// About a run that did not simply give the recorded bits again.
struct RunFinding {
  size_t run = 0;         // Its place in the trace.
  std::string_view kind;  // "different", "changed", "failed" or "incomparable"
  std::string detail;
};

Json finding_json(const RunFinding& finding) {
  return Json::object({{"run", finding.run}, {"finding", finding.kind}, {"detail", finding.detail}});
}

Json traced_model_json(const TracedModel& model) {
  return Json::object({{"name", model.name},
                       {"device", model.device},
                       {"threads", model.cores},
                       {"version", model.version},
                       {"instruction_set", model.instruction_set}});
}

// Learns what computes here. Only a subscriber is told the instruction set.
class BuildProbe final : public Subscriber {
 public:
  Result<Interest> attach(const ObservedModel& model) override {
    instruction_set = model.instruction_set;
    return Interest();
  }

  std::string instruction_set;
};

// What may explain other bits: empty, or the end of a sentence.
std::string build_difference(const Model& model, const TracedModel& recorded) {
  const auto probe = std::make_shared<BuildProbe>();
  if (!model.attach(probe)) return "";
  if (recorded.version == version() && recorded.instruction_set == probe->instruction_set) return "";
  return fmt::format("; it was recorded by version {} with {}, and this is version {} with {}",
                     recorded.version, recorded.instruction_set, version(), probe->instruction_set);
}

Result<FilesInUse> files_of_replay(const std::string& trace, const ObserverArguments& observers) {
  FilesInUse files;
  files.add(trace);
  return with_observers_files(std::move(files), observers);
}

class Replayer {
 public:
  Replayer(const ReplayArguments& arguments, Trace trace) : arguments_(arguments), trace_(std::move(trace)) {}

  Result<Exit> replay() {
    // One model is loaded at a time, though the runs of several may be mixed.
    std::map<size_t, std::vector<size_t>> runs_of_model;
    for (size_t index = 0; index < trace_.run_count(); ++index) {
      progress_.show(0, 1);
      if (const Result<TracedRun> recorded = trace_.run(index, Trace::Detail::kInputs)) {
        runs_of_model[recorded->model].push_back(index);
      } else {
        findings_.push_back({index, "changed", recorded.error().message});
        differs_ = true;
      }
    }
    for (const auto& [model, runs] : runs_of_model) {
      const Status replayed = replay_model(model, runs);
      if (replayed) continue;
      if (replayed_ == 0) return Failure(replayed.error());
      seen_.errors.push_back(replayed.error());
      break;
    }
    progress_.clear();
    if (const Status written = outputs_ ? arguments_.files.write(*outputs_) : Status(); !written)
      seen_.errors.push_back(written.error());

    std::ranges::stable_sort(findings_, {}, &RunFinding::run);
    // A difference is the greater news: a failure was known from the recording.
    const bool is_found = differs_ || trace_.is_damaged();
    const Status work = is_found ? Status() : first_failure_;
    arguments_.json ? print_json(work) : print_text();
    CUELIGHT_ASSIGN(const Exit exit, seen_.conclude(work));
    return is_found ? Exit::kFound : exit;
  }

 private:
  Status replay_model(size_t index, std::span<const size_t> runs) {
    const TracedModel& recorded = trace_.models()[index];
    RuntimeOptions options = arguments_.runtime;
    if (options.threads == 0 && !options.cluster.is_used()) options.threads = recorded.cores;
    if (std::exchange(threads_, options.threads) != options.threads) {
      runtime_.reset();
      CUELIGHT_ASSIGN(runtime_, Runtime::create(options));
    }
    const Result<Model> loaded =
        diagnosis::load_for_replay(*runtime_, trace_, runs.front(), arguments_.options, is_load_test());
    if (!loaded) {  // The trace's other models may be sound.
      seen_.errors.push_back(loaded.error());
      return {};
    }
    const Model& model = *loaded;
    const std::string other_build = build_difference(model, recorded);

    ObserverArguments wanted = arguments_.observers;
    if (!seen_.profiles.empty()) wanted.profile = numbered_path(wanted.profile, index);
    Observers observers;
    CUELIGHT_TRY(files_of_replay(arguments_.trace, wanted));
    CUELIGHT_TRY(observers.attach(model, wanted));
    const diagnosis::Work work{.timeout = from_seconds(arguments_.timeout_seconds),
                               .cancel = observers.cancel()};
    const auto visit = [&](size_t run, const ReplayedRun& again) {
      if (arguments_.messages) list_messages(run);
      record_finding(run, model, again, other_build);
      progress_.show(static_cast<double>(++replayed_), static_cast<double>(trace_.run_count()));
    };
    Status replayed =
        diagnosis::replay_runs(*runtime_, model, trace_, runs, arguments_.pace, work, visit, latencies_);
    const size_t earlier = seen_.overflows.size();
    observers.detach(seen_);
    // Subscribers count the runs that they saw, and the report counts those of the trace.
    for (Overflow& overflow : std::span(seen_.overflows).subspan(earlier)) overflow.run = runs[overflow.run];
    return replayed;
  }

  bool is_load_test() const { return arguments_.pace > 0 || arguments_.runtime.cluster.is_used(); }

  Json latency_json() {
    const auto milliseconds = [](std::span<double> seconds, double share) {
      return diagnosis::quantile(seconds, share) * 1e3;
    };
    return Json::object({{"median_ms", milliseconds(latencies_.replayed, 0.5)},
                         {"p99_ms", milliseconds(latencies_.replayed, 0.99)},
                         {"recorded_median_ms", milliseconds(latencies_.recorded, 0.5)},
                         {"recorded_p99_ms", milliseconds(latencies_.recorded, 0.99)},
                         {"most_late_ms", latencies_.most_late * 1e3},
                         {"most_in_flight", latencies_.most_in_flight}});
  }

  void record_finding(size_t run, const Model& model, const ReplayedRun& again,
                      const std::string& other_build) {
    if (again.finding == ReplayedRun::Finding::kDifferent) {
      findings_.push_back({run, "different", again.detail + other_build});
      differs_ = true;
    } else if (again.finding == ReplayedRun::Finding::kIncomparable) {
      findings_.push_back({run, "incomparable", again.detail});
    } else if (again.outputs) {
      ++same_;
    } else {
      findings_.push_back({run, "failed", again.outputs.error().message});
    }
    if (again.outputs) {
      ++completed_;
      if (run + 1 == trace_.run_count()) outputs_ = name_outputs(model, *again.outputs);
    } else if (first_failure_) {
      first_failure_ = Failure(again.outputs.error());
    }
  }

  void list_messages(size_t run) {
    const Result<TracedRun> read = trace_.run(run);
    if (!read) return seen_.errors.push_back(read.error());
    const TracedRun& traced = *read;
    progress_.clear();
    if (!arguments_.json) print_line("Run {}, {}:", run, count_text(traced.messages.size(), "message"));
    for (const auto& [actor, kind, text] : traced.messages) {
      if (arguments_.json) {
        messages_.push_back(Json::object({{"run", run}, {"actor", actor}, {"kind", kind}, {"text", text}}));
      } else {
        print_line("  to {}: {}", actor, text);
      }
    }
  }

  void print_json(const Status& work) {
    const std::string& end = trace_.early_end();
    Json::Members members = {
        {"runs", completed_},
        {"recorded", trace_.run_count()},
        {"same", same_},
        {"findings", Json::list(findings_, finding_json)},
        {"latency", latency_json()},
        {"early_end", text_or_null(end)},
        {"damaged", trace_.is_damaged()},
        {"models", Json::list(trace_.models(), traced_model_json)},
        {"outputs", Json::list(outputs_.value_or(std::vector<NamedTensor>()), summary_json)}};
    if (arguments_.messages) members.emplace_back("messages", messages_);
    print_indented(seen_.json(std::move(members), work));
  }

  void print_text() {
    if (outputs_) {
      for (const NamedTensor& output : *outputs_) fmt::print("{}", summary_text(output));
    } else if (!arguments_.files.folder.empty()) {
      print_line("The last run gave no outputs to write");
    }
    for (const auto& [run, kind, detail] : findings_)
      print_line("Run {}, {}: {}", run, kind == "failed" ? "failed as recorded" : kind, detail);
    if (!trace_.early_end().empty()) print_line("No more runs: {}", trace_.early_end());
    const auto failed = std::ranges::count(findings_, "failed", &RunFinding::kind);
    std::string tally = same_ > 0 || failed == 0 ? fmt::format(", {} with the recorded bits", same_) : "";
    if (failed > 0) tally += fmt::format(", {} with the recorded failure", failed);
    print_line("Replayed {} of {}{}", replayed_, count_text(trace_.run_count(), "run"), tally);
    if (is_load_test() && replayed_ > 0) {
      const auto text = [](std::span<double> seconds, double share) {
        return time_text(diagnosis::quantile(seconds, share));
      };
      print_line("Median {}, p99 {}, up to {} in flight; recorded were {} and {}",
                 text(latencies_.replayed, 0.5), text(latencies_.replayed, 0.99), latencies_.most_in_flight,
                 text(latencies_.recorded, 0.5), text(latencies_.recorded, 0.99));
    }
    if (arguments_.pace > 0)
      print_line("The replay itself began runs up to {} late", time_text(latencies_.most_late));
    fmt::print("{}", seen_.text(first_failure_));
  }

  const ReplayArguments& arguments_;
  const Trace trace_;
  Progress progress_{"Replaying"};
  std::optional<Runtime> runtime_;
  std::optional<int> threads_;  // That it was asked for.
  diagnosis::Latencies latencies_;
  size_t replayed_ = 0;
  size_t completed_ = 0;
  size_t same_ = 0;
  bool differs_ = false;
  Status first_failure_;
  std::vector<RunFinding> findings_;
  std::vector<Json> messages_;
  std::optional<std::vector<NamedTensor>> outputs_;  // Of the trace's last run.
  Observations seen_;
};

}  // namespace

Result<Exit> replay(const ReplayArguments& arguments) {
  CUELIGHT_ASSIGN(Trace trace, Trace::open(arguments.trace));
  if (trace.run_count() == 0) {
    return invalid("'{}' holds no whole run{}{}", arguments.trace, trace.early_end().empty() ? "" : ": ",
                   trace.early_end());
  }
  if (arguments.compares()) return replay_against(arguments, trace);
  CUELIGHT_ASSIGN(const FilesInUse used, files_of_replay(arguments.trace, arguments.observers));
  CUELIGHT_TRY(arguments.files.prepare(used));
  return Replayer(arguments, std::move(trace)).replay();
}

}  // namespace cuelight::cli
