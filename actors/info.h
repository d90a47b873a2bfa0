#pragma once

// What the public API, cuelight.h, tells of models and runs.

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cuelight/runtime/graph/attributes.h"
#include "cuelight/runtime/graph/port.h"
#include "cuelight/runtime/plan/options.h"
#include "cuelight/runtime/plan/part_info.h"
#include "cuelight/runtime/plan/schedule_info.h"

namespace cuelight {

struct OperatorInfo {
  std::string name;
  int since = 0;  // The oldest supported opset.
  bool is_custom = false;
};

// Beside ModelInfo's inputs and outputs.
struct GearInfo {
  std::vector<TensorType> inputs;
  std::vector<TensorType> outputs;
};

struct NodeName {
  std::string name;
  std::string op;
};

struct ModelInfo {
  std::string name;
  std::vector<Port> inputs;   // Without those that state tensors fill,
  std::vector<Port> outputs;  // or take.
  size_t nodes = 0;           // After constant folding.
  size_t weight_bytes = 0;
  std::vector<GearInfo> gears;
  // The model's own entries, and its fields, such as "producer_name". A field whose name an entry has taken
  // is under "cuelight.field." and its name.
  std::map<std::string, std::string> metadata;
  std::string device;
  bool has_stages = false;               // Some shapes, or the way through it, depend on what it computes.
  std::vector<NodeName> between_stages;  // The CPU runs these, whatever the device.
  std::vector<std::string> data_files;   // The paths that its external data was read from.
  // The options that decide its bits, which may be a plan's.
  bool fuse = true;
  bool round_each_node = false;
  Precision precision = Precision::kOfModel;
};

struct NodeInfo {
  std::string op;
  int opset = 0;
  std::vector<std::string> inputs;  // Tensor names; empty for one that is omitted.
  std::vector<std::string> outputs;
  Attributes attributes;
};

// What a model would take of a device, for its fixed shapes or all its gears.
struct ModelSizes {
  ModelInfo info;
  size_t weight_bytes = 0;  // Packed: what ModelOptions::weight_memory must hold.
  size_t work_bytes = 0;    // Of one run.
  bool is_exact = false;    // If not, open sizes were assumed, and other shapes may take more.
};

// Of packed weights and arenas.
struct MemoryUse {
  size_t bytes = 0;
  size_t peak_bytes = 0;
};

// A run's outputs, in the order of ModelInfo's.
struct Outputs : std::vector<Tensor> {
  std::optional<size_t> gear;  // That its inputs picked.
};

}  // namespace cuelight
