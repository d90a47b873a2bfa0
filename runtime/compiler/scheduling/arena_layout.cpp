#include "cuelight/runtime/compiler/scheduling/arena_layout.h"

#include <map>
#include <set>

namespace cuelight {
namespace {

// Best fit, with neighbouring gaps joined.
class FreeList {
 public:
  uint64_t end() const { return end_; }

  uint64_t take(uint64_t bytes) {
    const auto best = by_size_.lower_bound({bytes, 0});
    if (best != by_size_.end()) {
      const auto [size, offset] = *best;
      erase(offset);
      if (size > bytes) insert(offset + bytes, size - bytes);
      return offset;
    }
    const uint64_t offset = absorb_gap_before(end_);
    end_ = offset + bytes;
    return offset;
  }

  void give_back(uint64_t offset, uint64_t bytes) {
    uint64_t end = offset + bytes;
    if (by_offset_.contains(end)) end += erase(end);
    offset = absorb_gap_before(offset);
    insert(offset, end - offset);
  }

 private:
  void insert(uint64_t offset, uint64_t bytes) {
    by_offset_.emplace(offset, bytes);
    by_size_.emplace(bytes, offset);
  }

  uint64_t erase(uint64_t offset) {
    const uint64_t bytes = by_offset_.extract(offset).mapped();
    by_size_.erase({bytes, offset});
    return bytes;
  }

  uint64_t absorb_gap_before(uint64_t offset) {
    const auto after = by_offset_.lower_bound(offset);
    if (after == by_offset_.begin()) return offset;
    const auto [start, bytes] = *std::prev(after);
    if (start + bytes != offset) return offset;
    erase(start);
    return start;
  }

  std::map<uint64_t, uint64_t> by_offset_;
  std::set<std::pair<uint64_t, uint64_t>> by_size_;
  uint64_t end_ = 0;
};

// Each stream allocates from a region of its own, and gets a buffer's bytes back once it is sure that all
// streams are done with them. If bytes went to whichever stream read them last, a stream that only feeds
// joins would need new ones at every fork.
class ArenaPlanner {
 public:
  ArenaPlanner(const Program& program, Placement& placement, const Clocks& clocks)
      : program_(program),
        placement_(placement),
        clocks_(clocks),
        uses_(last_uses(program, placement)),
        regions_(placement.stream_count) {}

  Status lay_out() {
    placement_.offsets.assign(program_.buffers.size(), 0);
    for (const StepId step : program_.steps.ids()) {
      Region& region = regions_[placement_.tasks[step].stream];
      reclaim(region, step);
      program_.for_each_buffer(program_.steps[step].outputs, [&](BufferId buffer) {
        if (bytes_of(buffer) == 0) return;
        placement_.offsets[buffer] = region.free_list.take(bytes_of(buffer));
        await_last_use(region, buffer);
      });
      if (region.free_list.end() > kMaxTensorBytes) break;
    }

    Table<StreamId, uint64_t> starts;
    placement_.arena_bytes = 0;
    for (const Region& region : regions_) {
      starts.add(placement_.arena_bytes);
      placement_.arena_bytes += region.free_list.end();
    }
    if (placement_.arena_bytes > kMaxTensorBytes)
      return invalid("a run would take more than the limit of 1 TiB");
    for (const BufferId buffer : program_.buffers.ids()) {
      if (bytes_of(buffer) > 0)
        placement_.offsets[buffer] += starts[placement_.tasks[program_.buffers[buffer].writer].stream];
    }
    return {};
  }

 private:
  struct Region {
    FreeList free_list;
    // Its buffers, each under the stream and step of one use that it does not yet know to have ended.
    std::map<StreamId, std::multimap<StepId, BufferId>> in_use;
  };

  uint64_t bytes_of(BufferId id) const {
    const Buffer& buffer = program_.buffers[id];
    if (buffer.home != Buffer::Home::kArena) return 0;
    return (buffer.bytes + kTensorAlignment - 1) / kTensorAlignment * kTensorAlignment;
  }

  void await_last_use(Region& region, BufferId buffer) {
    const StepId use = uses_[buffer].back();
    region.in_use[placement_.tasks[use].stream].emplace(use, buffer);
  }

  void reclaim(Region& region, StepId step) {
    const auto has_ended = [&](StepId use) { return clocks_.precedes(use, step); };
    for (auto& [stream, buffers] : region.in_use) {
      while (!buffers.empty() && has_ended(buffers.begin()->first)) {
        const BufferId buffer = buffers.extract(buffers.begin()).mapped();
        std::erase_if(uses_[buffer], has_ended);
        if (uses_[buffer].empty()) {
          region.free_list.give_back(placement_.offsets[buffer], bytes_of(buffer));
        } else {
          await_last_use(region, buffer);
        }
      }
    }
  }

  const Program& program_;
  Placement& placement_;
  const Clocks& clocks_;
  Table<BufferId, std::vector<StepId>> uses_;
  Table<StreamId, Region> regions_;
};

}  // namespace

Status lay_out_arena(const Program& program, const Clocks& clocks, Placement& placement) {
  return ArenaPlanner(program, placement, clocks).lay_out();
}

}  // namespace cuelight
