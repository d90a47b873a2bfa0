#include "cuelight/dump/overflow.h"

#include <cmath>
#include <mutex>

#include "cuelight/dump/checks/overflow_origins.h"
#include "cuelight/messages/escape.h"

namespace cuelight {
namespace {

class OriginCheck final : public OverflowCheck {
 public:
  OriginCheck(Interest::Scan scan, std::function<void(const Overflow&)> found)
      : scan_(scan), found_(std::move(found)) {}

  Result<Interest> attach(const ObservedModel& model) override {
    const std::lock_guard lock(mutex_);
    origins_ = OverflowOrigins(model.graph);
    return Interest{.scan = scan_};
  }

  Status input_is_not_finite(uint64_t run, const Operand& input) override {
    const std::lock_guard lock(mutex_);
    origins_.check_input(run, input);
    return {};
  }

  Status node_ran(const NodeReport& report) override {
    const std::lock_guard lock(mutex_);
    if (report.cause == NodeReport::Cause::kNonFinite) origins_.check_node(report);
    return {};
  }

  Status run_ended(const RunReport& report) override {
    for (const Overflow& origin : found_ ? origins() : std::vector<Overflow>()) {
      if (origin.run == report.run) found_(origin);
    }
    const std::lock_guard lock(mutex_);
    origins_.forget(report.run);
    return {};
  }

  Status detach() override {
    const std::lock_guard lock(mutex_);
    origins_.stop();
    return {};
  }

  std::vector<Overflow> origins() const override {
    const std::lock_guard lock(mutex_);
    return origins_.origins();
  }

 private:
  Interest::Scan scan_;
  std::function<void(const Overflow&)> found_;
  mutable std::mutex mutex_;  // Other threads may go on running the model after a flush.
  OverflowOrigins origins_{nullptr};
};

}  // namespace

std::string overflow_text(const Overflow& overflow) {
  const auto line_of = [](const std::string& text) { return escape_controls(text) + '\n'; };
  // The sign of a NaN means nothing.
  const std::string where =
      fmt::format("{} at index {} of '{}' ({})", std::isnan(overflow.value) ? NAN : overflow.value,
                  overflow.index, overflow.tensor, name_of(overflow.dtype));
  if (overflow.op == kModelInputOp)
    return line_of(fmt::format("Overflow in run {}: the model was given {}", overflow.run, where));
  if (overflow.op == kEarlierPartOp)
    return line_of(fmt::format("Overflow in run {}: an earlier part sent {}; watch its worker too",
                               overflow.run, where));
  if (overflow.op == kWeightOp)
    return line_of(fmt::format("Overflow in run {}: a weight holds {}, which node '{}' reads", overflow.run,
                               where, overflow.reader));
  const std::string when = overflow.iteration.empty() ? "" : ", iteration " + to_string(overflow.iteration);
  std::string text = line_of(fmt::format("Overflow in run {}{}: node '{}' ({}) made {}", overflow.run, when,
                                         overflow.node, overflow.op, where));
  for (const auto& [tensor, min, max] : overflow.inputs) {
    const std::string line = line_of(fmt::format("  input '{}': {:g} to {:g}", tensor, min, max));
    if (!text.ends_with(line)) text += line;  // As in Mul(x, x).
  }
  return text;
}

std::shared_ptr<OverflowCheck> make_overflow_check(Interest::Scan scan,
                                                   std::function<void(const Overflow&)> found) {
  return std::make_shared<OriginCheck>(scan, std::move(found));
}

}  // namespace cuelight
