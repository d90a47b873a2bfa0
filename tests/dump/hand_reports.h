#pragma once

#include "cuelight/dump/subscriber.h"
#include "runtime/schedules.h"

namespace cuelight::test {

inline ObservedModel observed_by_hand(const Plan& plan, const std::string& stem = "net") {
  return {plan.graph, stem, "cpu", "AVX2", "1.2.3", 2, std::make_shared<Plan>(plan)};
}

}  // namespace cuelight::test
