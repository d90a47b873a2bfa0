#include "cuelight/actors/model/schedule_cache.h"

namespace cuelight {
namespace {

constexpr size_t kSharesOfTheCap = 16;  // Schedules can be made again, so they get little of it.

// An estimate, which is near what malloc reports for image and text models.
size_t bytes_held_by(const Schedule& schedule) {
  constexpr size_t kBytesPerValue = 128;  // Its fact, with a shape.
  constexpr size_t kBytesPerStep = 1536;  // With its slots, task and kernel.
  const Program& program = schedule.program;
  size_t bytes = program.facts.size() * kBytesPerValue + program.steps.size() * kBytesPerStep;
  std::unordered_map<const std::byte*, size_t> computed;  // Views share their bytes.
  for (const Fact& fact : program.facts) {
    // One without an owner is a view of a node's attribute, which the graph holds.
    if (fact.data && fact.data->has_owner()) computed[fact.data->data()] = fact.type.byte_size();
  }
  for (const Value& value : program.graph->values) {
    if (value.constant) computed.erase(value.constant->data());
    if (value.widened) computed.erase(value.widened->data());
  }
  for (const auto& [data, size] : computed) bytes += size + kBytesPerValue;
  return bytes;
}

}  // namespace

ScheduleCache::ScheduleCache(size_t memory_cap)
    : most_bytes_(std::min(kMostBytes, memory_cap / kSharesOfTheCap)) {}

std::shared_ptr<const BoundSchedule> ScheduleCache::find(uint32_t stage, const std::string& key) {
  OfStage& own = stages_[stage];
  const auto found = own.by_key.find(key);
  if (found == own.by_key.end()) return nullptr;
  own.entries.splice(own.entries.begin(), own.entries, found->second);
  return found->second->schedule;
}

void ScheduleCache::insert(uint32_t stage, size_t gears, const std::string& key,
                           std::shared_ptr<const BoundSchedule> schedule) {
  if (find(stage, key)) return;
  OfStage& own = stages_[stage];
  own.least_count = std::max<size_t>(gears, 1);
  const size_t bytes = key.size() + bytes_held_by(schedule->schedule());
  own.entries.push_front({key, std::move(schedule), bytes});
  own.by_key.emplace(own.entries.front().key, own.entries.begin());
  own.bytes += bytes;
  if (own.entries.size() > std::max(kMostSchedules, gears)) own.drop_oldest();
  shrink_to(most_bytes_);
}

// The stage that holds the most gives way, so that a loop with many shapes evicts its own.
void ScheduleCache::shrink_to(size_t bytes) {
  while (true) {
    size_t total = 0;
    OfStage* largest = nullptr;
    for (auto& [stage, own] : stages_) {
      total += own.bytes;
      if (own.entries.size() > own.least_count && (!largest || own.bytes > largest->bytes)) largest = &own;
    }
    if (total <= bytes || !largest) return;
    largest->drop_oldest();
  }
}

void ScheduleCache::OfStage::drop_oldest() {
  bytes -= entries.back().bytes;
  by_key.erase(entries.back().key);
  entries.pop_back();
}

}  // namespace cuelight
