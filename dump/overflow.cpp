#include "cuelight/dump/overflow.h"

#include <mutex>

#include "cuelight/dump/checks/overflow_origins.h"

namespace cuelight {
namespace {

class OriginCheck final : public OverflowCheck {
 public:
  explicit OriginCheck(Interest::Scan scan) : scan_(scan) {}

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
  mutable std::mutex mutex_;  // Other threads may go on running the model after a flush.
  OverflowOrigins origins_{nullptr};
};

}  // namespace

std::shared_ptr<OverflowCheck> make_overflow_check(Interest::Scan scan) {
  return std::make_shared<OriginCheck>(scan);
}

}  // namespace cuelight
