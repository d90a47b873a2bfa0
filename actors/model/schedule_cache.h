#pragma once

#include <list>
#include <map>
#include <string>
#include <unordered_map>

#include "cuelight/devices/device.h"

namespace cuelight {

// A model's most recently used schedules, by stage and signature key. A schedule holds no weights of its own.
class ScheduleCache {
 public:
  // For each stage: enough for the batch sizes and padded lengths of a service.
  static constexpr size_t kMostSchedules = 64;
  // For all stages together. That many schedules of a model of 1,000 nodes fit.
  static constexpr size_t kMostBytes = size_t{32} << 20;

  explicit ScheduleCache(size_t memory_cap);

  // Null if it is not there.
  std::shared_ptr<const BoundSchedule> find(uint32_t stage, const std::string& key);
  // Whatever their size, a stage keeps its `gears`, and its latest schedule, which holds the packed weights.
  void insert(uint32_t stage, size_t gears, const std::string& key,
              std::shared_ptr<const BoundSchedule> schedule);

  // To those that it always keeps.
  void trim() { shrink_to(0); }
  void clear() { stages_.clear(); }

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<const BoundSchedule> schedule;
    size_t bytes = 0;
  };
  struct OfStage {
    size_t least_count = 1;
    size_t bytes = 0;
    std::list<Entry> entries;  // The latest first.
    std::unordered_map<std::string_view, std::list<Entry>::iterator> by_key;

    void drop_oldest();
  };

  void shrink_to(size_t bytes);

  size_t most_bytes_;
  std::map<uint32_t, OfStage> stages_;
};

}  // namespace cuelight
