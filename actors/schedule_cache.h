#pragma once

#include <list>
#include <string>
#include <unordered_map>

#include "cuelight/devices/device.h"

namespace cuelight {

// A model's most recently used schedules, by signature key.
class ScheduleCache {
 public:
  // Enough for the batch sizes and padded lengths of a service. A schedule holds no weights of its own.
  static constexpr size_t kCapacity = 64;

  // A model with gears has no other schedules, and keeps them all.
  explicit ScheduleCache(size_t gears) : gears_(gears) {}

  // Null if it is not there.
  std::shared_ptr<const BoundSchedule> find(const std::string& key) {
    const auto found = by_key_.find(key);
    if (found == by_key_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->schedule;
  }

  void insert(const std::string& key, std::shared_ptr<const BoundSchedule> schedule) {
    if (find(key)) return;
    entries_.push_front({key, std::move(schedule)});
    by_key_.emplace(entries_.front().key, entries_.begin());
    shrink_to(kCapacity);
  }

  // The latest keeps the packed weights.
  void trim() { shrink_to(1); }
  void clear() {
    by_key_.clear();
    entries_.clear();
  }

 private:
  void shrink_to(size_t count) {
    for (; entries_.size() > std::max(count, gears_); entries_.pop_back()) by_key_.erase(entries_.back().key);
  }

  size_t gears_;
  struct Entry {
    std::string key;
    std::shared_ptr<const BoundSchedule> schedule;
  };
  std::list<Entry> entries_;
  std::unordered_map<std::string_view, std::list<Entry>::iterator> by_key_;
};

}  // namespace cuelight
