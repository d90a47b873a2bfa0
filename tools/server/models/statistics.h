#pragma once

#include <array>
#include <map>
#include <mutex>

#include "server/protocol/request.h"

namespace cuelight::server {

// Of one version of a model, through all its reloads. Safe from any thread.
class Statistics {
 public:
  struct Tally {
    uint64_t count = 0;
    uint64_t nanoseconds = 0;

    void add(Clock::duration time) {
      ++count;
      nanoseconds += std::chrono::nanoseconds(time).count();
    }
  };

  static constexpr std::array kLatencyBounds = {0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005,
                                                0.01,   0.025,   0.05,   0.1,   0.25,   0.5,
                                                1.0,    2.5,     5.0,    10.0,  60.0};  // In seconds.

  struct Figures {
    Tally successes;
    Tally failures;
    Tally queueing;  // These two of the requests that succeeded.
    Tally computing;
    uint64_t refusals = 0;  // Among the failures: those that found no room.
    uint64_t rows = 0;
    std::map<int64_t, Tally> runs;  // By their rows, up to a limit.
    std::array<uint64_t, kLatencyBounds.size() + 1> latencies{};
    uint64_t last_milliseconds = 0;  // Since 1970.
    int64_t waiting = 0;
    int64_t sequences = 0;
    uint64_t traces = 0;
    uint64_t lost_traces = 0;

    uint64_t run_count() const {
      uint64_t count = 0;
      for (const auto& [size, tally] : runs) count += tally.count;
      return count;
    }
  };

  template <class Change>
  void update(Change change) {
    const std::lock_guard lock(mutex_);
    change(figures_);
  }
  Figures read() const {
    const std::lock_guard lock(mutex_);
    return figures_;
  }

 private:
  mutable std::mutex mutex_;
  Figures figures_;
};

}  // namespace cuelight::server
