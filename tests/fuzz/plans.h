#pragma once

#include <cstring>

#include "cuelight/runtime/plan/header.h"
#include "cuelight/runtime/stages/staging.h"
#include "support/compiling.h"

namespace cuelight::test {

// A device that folds everything to zeros. Nothing large, as a fuzzer's time is short.
inline Target folding_to_zeros() {
  return {.cores = 2, .evaluate = [](const NodeFacts&, const Types& types) -> Result<std::vector<Tensor>> {
            std::vector<Tensor> outputs(types.size());
            for (size_t index = 0; index < types.size(); ++index) {
              if (types[index].byte_size() > 1 << 16) return invalid("too large");
              CUELIGHT_ASSIGN(
                  outputs[index],
                  Tensor::copy_of(types[index], std::vector<std::byte>(types[index].byte_size())));
            }
            return outputs;
          }};
}

// What relies on a reader's checks: the stages, the operators' rules, the compiler and the verifier.
inline Status schedule_if_possible(const Plan& plan) {
  if (has_stages(*plan.graph)) return Staging(plan).prepare_nodes();
  const std::vector<bool> shape_inputs = find_shape_inputs(*plan.graph);
  const std::optional<Feeds> feeds = fixed_feeds(*plan.graph, shape_inputs, 2);
  if (!feeds) return {};
  CUELIGHT_ASSIGN(const Signature signature, signature_of(*feeds, shape_inputs));
  CUELIGHT_ASSIGN(Program program, make_program(plan, signature, folding_to_zeros()));
  const ScheduleLimits room{Table<StepId, int64_t>(program.steps.size(), 2)};
  CUELIGHT_TRY(schedule_program(plan, std::move(program), folding_to_zeros(), room));
  return {};
}

// A checksum would turn away nearly every mutation, and guards against accidents only.
inline void seal_plan(std::span<std::byte> plan) {
  PlanHeader header;
  if (plan.size() < sizeof header) return;
  std::memcpy(&header, plan.data(), sizeof header);
  const std::span<const std::byte> rest = plan.subspan(sizeof header);
  header.checksum = header.checksum_with({&rest, 1});
  std::memcpy(plan.data(), &header, sizeof header);
}

}  // namespace cuelight::test
