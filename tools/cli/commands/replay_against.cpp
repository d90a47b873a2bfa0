#include "commands.h"
#include "output/diagnoses.h"
#include "output/differences.h"

namespace cuelight::cli {
namespace {

void print_comparison_json(const diagnosis::Comparison& found, double tolerance) {
  const auto or_null = [](const std::optional<TensorDifference>& one) {
    return one ? difference_json(*one) : Json();
  };
  print_indented(Json::object(
      {{"runs", found.runs},
       {"differing", found.differing},
       {"tolerance", tolerance},
       {"not_as_recorded", found.not_as_recorded},
       {"outputs", Json::list(found.outputs, difference_json)},
       {"unmatched", found.unmatched},
       {"failed",
        found.failed ? Json::object({{"run", found.failed->run}, {"detail", found.failed->detail}}) : Json()},
       {"matched_tensors", found.matched_tensors},
       {"first", or_null(found.first)},
       {"largest_jump", or_null(found.largest_jump)},
       {"median_ms", found.seconds * 1e3},
       {"other_median_ms", found.other_seconds * 1e3},
       {"time_ratio", found.time_ratio}}));
}

void print_comparison(const diagnosis::Comparison& found, double tolerance) {
  for (const TensorDifference& output : found.outputs) print_difference("Output", output);
  for (const std::string& name : found.unmatched) print_line("Only one of the models has '{}'", name);
  if (found.failed) print_line("In run {}, {}", found.failed->run, found.failed->detail);
  if (found.first) print_difference("First difference", *found.first);
  if (const auto& jump = found.largest_jump; jump && jump->tensor != found.first->tensor) {
    print_line("Largest jump: node '{}' ({}) takes the relative error from {:.2g} to {:.2g}", jump->node,
               jump->op, found.distance_before_jump, jump->distance);
  }
  if (found.worst_run && found.matched_tensors == 0) print_line("No tensor has the same name in both models");
  if (found.not_as_recorded > 0)
    print_line("The recorded model itself did not give the recorded bits in {}",
               count_text(found.not_as_recorded, "run"));
  if (!found.outputs.empty())
    print_line("Time: {} against {}, {:.2f} times as long", time_text(found.other_seconds),
               time_text(found.seconds), found.time_ratio);
  print_line("{} compared, {} beyond a tolerance of {:g}", count_text(found.runs, "run"), found.differing,
             tolerance);
}

}  // namespace

Result<Exit> replay_against(const ReplayArguments& arguments, const Trace& trace) {
  const double tolerance = arguments.against.tolerance;
  const auto compare = [&]() -> Result<diagnosis::Comparison> {
    const ShownWork work("Comparing", arguments.timeout_seconds);
    CUELIGHT_ASSIGN(const Runtime own, runtime_for_recorded(arguments.runtime));
    // Two sets of threads would take the cores from each other while they spin.
    const bool is_alike = arguments.runtime.device == "cpu" && !arguments.runtime.cluster.is_used() &&
                          arguments.runtime.memory_cap == 0;
    CUELIGHT_ASSIGN(const Runtime other, is_alike ? own : Runtime::create(arguments.runtime));
    return diagnosis::compare(
        own, trace, {other, unless_same_file(arguments.against.model, arguments.trace), arguments.options},
        tolerance, work.get());
  };
  CUELIGHT_ASSIGN(const diagnosis::Comparison found, compare());
  arguments.json ? print_comparison_json(found, tolerance) : print_comparison(found, tolerance);
  if (!trace.early_end().empty()) print_note("No more runs: " + trace.early_end());
  return found.differing > 0 || found.runs < trace.run_count() || trace.is_damaged() ? Exit::kFound
                                                                                     : Exit::kDone;
}

}  // namespace cuelight::cli
