#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace cuelight {

enum class Precision : uint8_t {
  kOfModel,
  // Matrix products and 1x1 convolutions with float weights round both operands to bfloat16, on a processor
  // that has instructions for that. Sums and all tensors stay float32.
  kBfloat16,
};

// What it takes to bring a tensor from one worker to another.
struct LinkCost {
  double latency_seconds = 0;
  double bytes_per_second = 0;
};

// How steps are put on streams and into super kernels. None of it changes a bit of the outputs.
// Patterns are RE2 expressions, and may match any part of a node's name.
struct ScheduleOptions {
  static constexpr int kAutoStreams = 0;
  static constexpr int kMaxStreams = 64;  // Each step has a clock with an entry for each.

  // Labels the matching nodes as one super kernel.
  struct Scope {
    std::string name;
    std::string pattern;
    bool operator==(const Scope&) const = default;
  };

  // What to do, in place of a cut, where another step stands among a labelled scope's.
  struct StrictCheck {
    enum class Action : uint8_t { kBypass, kAbort };
    std::string scope;  // Empty for all that have no check of their own.
    Action action = Action::kAbort;
    bool operator==(const StrictCheck&) const = default;
  };

  struct CoreLimit {
    std::string pattern;
    int cores = 1;
    bool operator==(const CoreLimit&) const = default;
  };

  std::optional<int> streams;         // kAutoStreams unless set.
  std::optional<bool> super_kernels;  // Automatic ones, on unless set. Labelled scopes are formed either way.
  std::vector<Scope> scopes;
  std::vector<StrictCheck> strict_checks;
  std::vector<CoreLimit> core_limits;

  bool operator==(const ScheduleOptions&) const = default;
};

}  // namespace cuelight
