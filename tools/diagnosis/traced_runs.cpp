#include "diagnosis/traced_runs.h"

namespace cuelight::diagnosis {

Result<std::vector<ModelRuns>> runs_by_model(const Trace& trace, const Work& work) {
  if (trace.run_count() == 0)
    return invalid("the trace holds no whole run{}{}", trace.early_end().empty() ? "" : ": ",
                   trace.early_end());
  std::vector<ModelRuns> groups;
  std::map<uint64_t, size_t> group_of_plan;
  for (size_t index = 0; index < trace.run_count(); ++index) {
    CUELIGHT_TRY(work.advance(index, trace.run_count()));
    const Result<TracedRun> run = trace.run(index, Trace::Detail::kInputs);
    if (!run && !work.skip) return Failure(run.error());
    if (!run) {
      work.skip(run.error());
      continue;
    }
    const auto [group, is_new] =
        group_of_plan.try_emplace(trace.models()[run->model].plan_hash, groups.size());
    if (is_new) groups.push_back({run->model});
    groups[group->second].runs.push_back(index);
  }
  if (groups.empty()) return invalid("none of the trace's runs can be read");
  return groups;
}

Result<Conversations> Conversations::find(const Trace& trace, std::span<const size_t> runs,
                                          const Work& work) {
  Conversations found;
  if (std::ranges::all_of(trace.models(), [](const TracedModel& model) { return model.states.empty(); }))
    return found;
  std::map<std::vector<uint64_t>, size_t> last_with;  // By the hashes that it left.
  for (size_t done = 0; const size_t index : runs) {
    CUELIGHT_TRY(work.advance(done++, runs.size()));
    CUELIGHT_ASSIGN(const TracedRun run, trace.run(index, Trace::Detail::kSummary));
    std::vector<uint64_t> before;
    std::vector<uint64_t> after;
    for (const TracedState& state : trace.models()[run.model].states) {
      const auto input = std::ranges::find(run.inputs, state.input, &NamedTensor::name);
      before.push_back(input == run.inputs.end() ? 0 : run.input_hashes[input - run.inputs.begin()]);
      // A run that fails leaves them as they were.
      after.push_back(state.output_index < run.output_hashes.size() ? run.output_hashes[state.output_index]
                                                                    : before.back());
    }
    if (before.empty()) continue;
    if (const auto last = last_with.extract(before)) found.next_[last.mapped()] = index;
    last_with[after] = index;
  }
  return found;
}

std::optional<size_t> Conversations::next(size_t run) const {
  const auto found = next_.find(run);
  return found == next_.end() ? std::nullopt : std::optional(found->second);
}

void feed_states(CarriedStates& states, size_t run, std::vector<NamedTensor>& inputs) {
  const auto carried = states.extract(run);
  if (!carried) return;
  for (const NamedTensor& state : carried.mapped()) {
    const auto input = std::ranges::find(inputs, state.name, &NamedTensor::name);
    if (input != inputs.end()) *input = state;
  }
}

}  // namespace cuelight::diagnosis
