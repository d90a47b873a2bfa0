#include "output/observations.h"

#include <cmath>

namespace cuelight::cli {
namespace {

constexpr size_t kCostsShown = 10;  // The profile and --json have them all.

// The sign of a NaN means nothing.
std::string non_finite_text(double value) { return std::isnan(value) ? "nan" : fmt::format("{}", value); }

Json range_json(const Overflow::InputRange& range) {
  return Json::object({{"tensor", range.tensor}, {"min", range.min}, {"max", range.max}});
}

Json overflow_json(const Overflow& overflow) {
  return Json::object({{"node", overflow.node},
                       {"op", overflow.op},
                       {"reader", text_or_null(overflow.reader)},
                       {"tensor", overflow.tensor},
                       {"index", overflow.index},
                       {"run", overflow.run},
                       {"iteration", overflow.iteration},
                       {"dtype", name_of(overflow.dtype)},
                       {"value", non_finite_text(overflow.value)},
                       {"inputs", Json::list(overflow.inputs, range_json)}});
}

std::string costs_text(std::span<const StepCost> costs) {
  double total = 0;
  for (const StepCost& cost : costs) total += cost.seconds;
  if (total <= 0) return "";
  std::string text =
      fmt::format("Costliest of {}:\n   share    per call  node\n", count_text(costs.size(), "step"));
  for (const StepCost& cost : costs.first(std::min(costs.size(), kCostsShown))) {
    text += text_line("  {:5.1f}%  {:>10}  {} ({}{})", 100 * cost.seconds / total,
                      time_text(cost.seconds / static_cast<double>(cost.calls)), cost.node, cost.kernel,
                      cost.fused_nodes == 0 ? "" : ", with " + count_text(cost.fused_nodes, "fused node"));
  }
  return text;
}

Json cost_json(const StepCost& cost) {
  return Json::object({{"node", cost.node},
                       {"kernel", cost.kernel},
                       {"fused_nodes", cost.fused_nodes},
                       {"calls", cost.calls},
                       {"total_ms", cost.seconds * 1e3}});
}

Json profile_json(const Observations::WrittenProfile& profile) {
  return Json::object({{"file", profile.path}, {"costs", Json::list(profile.costs, cost_json)}});
}

Json dump_json(const DumpSummary& dump) {
  return Json::object({{"folder", text_or_null(dump.folder)},
                       {"tensors", dump.tensors},
                       {"traces", std::vector<std::string>(dump.traces.begin(), dump.traces.end())}});
}

}  // namespace

std::string Observations::text(const Status& work) const {
  // A run that failed has not been checked to its end.
  std::string text = work && is_checked && overflows.empty() ? "No overflow found\n" : "";
  for (const Overflow& overflow : overflows) text += overflow_text(overflow);
  for (const WrittenProfile& profile : profiles) text += costs_text(profile.costs);
  return text + files_text();
}

std::string Observations::files_text() const {
  std::string text;
  for (const DumpSummary& dump : dumps) {
    text += dump.folder.empty()
                ? "Dumped nothing\n"
                : text_line("Dumped {} in {}", count_text(dump.tensors, "tensor"), dump.folder.string());
    for (const std::filesystem::path& path : dump.traces)
      text += text_line("Recorded the failure in {}", path.string());
  }
  for (const WrittenProfile& profile : profiles) text += text_line("Wrote the profile {}", profile.path);
  if (!trace.empty()) text += text_line("Recorded in {}", trace);
  return text;
}

Json Observations::json(Json::Members members, const Status& work) const {
  const Result<Exit> exit = conclude(work);
  members.insert(members.end(), {{"overflow", overflows.empty() ? Json() : overflow_json(overflows.front())},
                                 {"overflows", Json::list(overflows, overflow_json)},
                                 {"dumps", Json::list(dumps, dump_json)},
                                 {"profiles", Json::list(profiles, profile_json)},
                                 {"trace", text_or_null(trace)},
                                 {"error", exit ? Json() : Json(exit.error().message)}});
  return Json::object(std::move(members));
}

Result<Exit> Observations::conclude(const Status& work) const {
  Status all = work;
  for (const Error& error : errors) {
    if (all) {
      all = Failure(error);
    } else {
      all.error().message += "; also, " + error.message;
    }
  }
  CUELIGHT_TRY(all);
  return overflows.empty() ? Exit::kDone : Exit::kFound;
}

}  // namespace cuelight::cli
