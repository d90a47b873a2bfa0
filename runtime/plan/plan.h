#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "cuelight/runtime/plan/options.h"
#include "cuelight/runtime/plan/schedule.h"

namespace cuelight {

class MappedFile;

// The shape of each of the graph's inputs; none where the default stands, or where any shape will do.
using Gear = std::vector<std::optional<Shape>>;

constexpr size_t kMostGears = 100;  // As in CANN. Each costs a schedule at every load.

// Whether the graph's inputs take the gear's shapes.
Status check_gear(const Graph& graph, const Gear& gear);

// An output of the graph that feeds an input in the next run.
struct StatePorts {
  uint32_t input = 0;
  uint32_t output = 0;
};

// Which shard of a model a plan is.
struct ShardPlace {
  uint32_t index = 0;
  uint32_t count = 1;
  bool gathers_each_step = false;  // So that observers find the tensors that they would in one process.
};

struct PlanOptions {
  bool fuse = true;
  bool round_each_node = false;
  ScheduleOptions schedule;
  Precision precision = Precision::kOfModel;
  std::vector<Gear> gears;          // If there are any, it takes no other shapes.
  std::vector<StatePorts> states;   // In no plan file.
  std::optional<ShardPlace> shard;  // Likewise.
};

// A program is cheap to make again from the graph, so a plan holds only its digest and its placement.
struct StoredSchedule {
  uint64_t program_digest = 0;
  Placement placement;
};

// A compiled model, whether it came from a plan file or from ONNX.
struct Plan {
  std::shared_ptr<const Graph> graph;
  PlanOptions options;
  std::vector<StoredSchedule> schedules;
  std::vector<std::shared_ptr<const MappedFile>> weight_files;  // Behind the constants that are file-backed.

  // They come back when read.
  void release_weight_pages() const;
};

StoredSchedule store(const Schedule& schedule);
// Null if the plan has no placement of this very program for that many cores.
const Placement* find_placement(const Plan& plan, const Program& program, int device_cores);

// Picks the weights to leave out.
using WeightFilter = std::function<bool(const Tensor&)>;
// Constants that share their bytes count once.
size_t weight_bytes(const Graph& graph, const WeightFilter& except = {});
// Moves the graph's constants into an unlinked temporary file, where they stop counting as process memory.
Result<std::shared_ptr<const MappedFile>> spill_weights(Graph& graph, const WeightFilter& except = {});

// Lays tensors end to end, each aligned, without copying them.
class WeightBlock {
 public:
  // Its offset in the block.
  uint64_t add(std::span<const std::byte> bytes);
  // Likewise, but bytes that it has been given this way keep their place.
  uint64_t add_once(std::span<const std::byte> bytes);
  const std::vector<std::span<const std::byte>>& pieces() const { return pieces_; }
  uint64_t size() const { return size_; }

 private:
  std::vector<std::span<const std::byte>> pieces_;
  std::map<std::pair<const std::byte*, size_t>, uint64_t> offsets_;
  uint64_t size_ = 0;
};

}  // namespace cuelight
