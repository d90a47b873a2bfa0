#include <set>

#include "cuelight/actors/api/call.h"
#include "cuelight/actors/system/guarded.h"
#include "cuelight/runtime/support/printable.h"

namespace cuelight {
namespace {

// The recorded order, if `schedule` is the one that it was recorded on. Otherwise none.
std::vector<LaunchId> launch_order_for(const Schedule& schedule, const Plan& plan,
                                       const TracedRun& recorded) {
  const Placement* stored = find_placement(plan, schedule.program, schedule.placement.device_cores);
  if (!stored || store(schedule).program_digest != recorded.program_digest) return {};
  std::vector<LaunchId> order;
  std::set<uint32_t> seen;
  for (const uint32_t index : recorded.launch_order) {
    if (index >= schedule.wiring.launches.size() || !seen.insert(index).second) return {};
    order.push_back(static_cast<LaunchId>(index));
  }
  return order;
}

// A step's stream, task and worker differ on another schedule, while its node and cause do not.
std::string without_place(std::string message) {
  message.resize(std::min(message.size(), message.rfind(kOnWorker)));
  const size_t stream = message.find(", stream ");
  const size_t cause = message.find(": ", stream);
  return cause == std::string::npos ? message : message.erase(stream, cause - stream);
}

// Empty if the two runs agree.
std::string difference_between(const TracedRun& recorded, const Result<std::vector<Tensor>>& outputs,
                               const ModelInfo& model) {
  if (!recorded.outcome || !outputs) {
    const std::string then = recorded.outcome ? "succeeded" : "failed: " + recorded.outcome.error().message;
    const std::string now = outputs ? "succeeded" : "failed: " + outputs.error().message;
    return without_place(then) == without_place(now)
               ? ""
               : fmt::format("the recorded run {}; the replay {}", then, now);
  }
  std::string names;
  for (size_t index = 0; index < outputs->size(); ++index) {
    if (index < recorded.output_hashes.size() && hash_of((*outputs)[index]) == recorded.output_hashes[index])
      continue;
    names += fmt::format("{}'{}'", names.empty() ? "" : ", ", printable(model.outputs[index].name));
  }
  return names.empty() ? "" : fmt::format("the bits of output {} differ from the recorded hash", names);
}

bool depends_on_circumstances(const Status& outcome) {
  if (outcome) return false;
  const ErrorKind kind = outcome.error().kind;
  return kind == ErrorKind::kTimedOut || kind == ErrorKind::kCancelled || kind == ErrorKind::kUnavailable;
}

}  // namespace

ReplayedRun judge_replay(const TracedRun& recorded, Result<std::vector<Tensor>> outputs,
                         const ModelInfo& model) {
  ReplayedRun replayed{.outputs = std::move(outputs)};
  if (depends_on_circumstances(recorded.outcome)) {
    replayed.finding = ReplayedRun::Finding::kIncomparable;
    replayed.detail = "the recorded run did not finish: " + recorded.outcome.error().message;
  } else if (!replayed.outputs && depends_on_circumstances(Failure(replayed.outputs.error()))) {
    replayed.finding = ReplayedRun::Finding::kIncomparable;
    replayed.detail = "the replay did not finish: " + replayed.outputs.error().message;
  } else {
    replayed.detail = difference_between(recorded, replayed.outputs, model);
    // A worker's part may give these, and callers know only ONNX's types.
    for (Tensor& output : replayed.outputs ? std::span(*replayed.outputs) : std::span<Tensor>()) {
      if (is_unrounded(output.dtype())) output = output.reinterpreted(DType::kFloat32);
    }
    if (!replayed.detail.empty()) replayed.finding = ReplayedRun::Finding::kDifferent;
  }
  return replayed;
}

ReplayedRun Model::replay(const TracedRun& recorded, const RunOptions& options) const {
  bool has_streams = false;
  const auto order_for = [&](const Schedule& schedule) {
    has_streams = schedule.placement.stream_count > 1;
    return launch_order_for(schedule, *state_->plan, recorded);
  };
  auto outputs = guarded([&]() -> Result<std::vector<Tensor>> {
    Call call(*state_);
    CUELIGHT_TRY(call.prepare(recorded.inputs, options));
    call.take_as_known(recorded.known_inputs);
    return call.run(order_for);
  });
  ReplayedRun replayed = judge_replay(recorded, std::move(outputs), info());
  // Where steps on two streams can fail, the quicker one ends the run.
  if (replayed.finding == ReplayedRun::Finding::kDifferent && has_streams && !recorded.outcome &&
      !replayed.outputs)
    replayed.finding = ReplayedRun::Finding::kIncomparable;
  return replayed;
}

}  // namespace cuelight
