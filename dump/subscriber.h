#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cuelight/messages/frame.h"
#include "cuelight/runtime/graph/graph.h"
#include "cuelight/runtime/plan/schedule_info.h"

// What a subscriber is told of a model's runs. It speaks of ONNX nodes and tensors, by their ids in the
// graph, and gets its own copies of tensors, in host memory and ONNX's layout.

namespace cuelight {

// Internal, and only for the subscribers that come with cuelight.
struct Plan;
struct Schedule;

struct ObservedModel {
  std::shared_ptr<const Graph> graph;  // Its nodes are in the plan's fixed order, which is topological.
  std::string file_stem;
  std::string device;           // "cpu"
  std::string instruction_set;  // "AVX2". With the version, it decides the bits.
  std::string version;
  int cores = 0;
  std::shared_ptr<const Plan> plan;  // Null for a shard that is watched.
  bool is_watched = false;  // It is one of a worker's models, and perhaps a part, so a name may mean another.
  bool is_operator = false;  // It is a single operator.
};

// What a subscriber wants. Runs pay only for this.
struct Interest {
  struct Wish {
    std::vector<bool> inputs;      // By slot; slots past the end are not wanted.
    std::vector<bool> outputs;     // Likewise.
    std::vector<ValueId> watched;  // Other tensors, to be read again after this node if they are live then.
  };
  struct RunRange {
    uint64_t first = 0;
    uint64_t last = 0;  // Included.
  };
  enum class Scan : uint8_t {
    kNone,
    kSteps,  // What steps write. After a hit, the step's nodes.
    kNodes,  // Every node's outputs, also those that fusion removed.
  };
  enum class Record : uint8_t { kNever, kOnFailure, kAlways };

  std::map<NodeId, Wish> nodes;
  std::vector<RunRange> runs;  // In which `nodes` are wanted. Empty is all.
  Scan scan = Scan::kNone;     // For NaN and infinities.
  bool failures = false;
  bool timeline = false;
  Record record = Record::kNever;
  bool records_tensors = true;  // Else a record has only the messages.
};

struct Operand {
  size_t slot = 0;  // Of the node; for a watched tensor, of the node that made it.
  ValueId value = kNoValue;
  Tensor tensor;
  bool is_constant = false;  // A weight, or computed from weights and shapes before the run.
};

struct TaskPlace {
  uint32_t stream = 0;
  uint32_t task = 0;
};

struct NodeReport {
  enum class Cause : uint8_t {
    kWished,     // With the operands of its Wish.
    kNonFinite,  // An output has a NaN or an infinity. With all operands.
    kFailed,     // With all inputs, and the outputs as the step left them.
  };

  Cause cause = Cause::kWished;
  uint64_t run = 0;  // From 0, counting the runs since the subscriber was attached.
  NodeId node = kNoNode;
  std::vector<int64_t> iteration;  // From 0, of each loop that the node is in, the outermost first.
  // Of the step that covers the node, or that wrote what it reshapes. None if it has no step.
  std::optional<TaskPlace> place;
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;
  std::vector<Operand> watched;
  std::string error;  // For kFailed.
  // For kNonFinite: each output element follows from the inputs' elements that broadcast to it.
  bool is_elementwise = false;
  std::string worker;  // "HOST:PORT", if the node ran in another process.
  std::string device;  // That computed it there. Empty if it is known before any step.
};

using Instant = std::chrono::steady_clock::time_point;

struct StepTime {
  uint32_t step = 0;      // Its index in the schedule.
  NodeId node = kNoNode;  // Its main node; none for a step that only moves data.
  TaskPlace place;
  Instant begin;  // After its waits.
  Instant end;
};

// What one process did for a run, or for one pass through one of its stages. Its times are by the
// subscriber's clock.
struct PartReport {
  struct Source {
    size_t part = 0;  // An earlier one of the run's.
    size_t bytes = 0;
  };

  std::string worker;  // "HOST:PORT"; empty for the process that has the model.
  Instant begin;       // When it had all its inputs.
  Instant end;
  std::shared_ptr<const ScheduleInfo> schedule;  // The same object for as long as runs share a schedule.
  std::vector<StepTime> timeline;                // The steps that ran, by index.
  std::vector<Source> sources;                   // The parts that sent it tensors.
  std::optional<uint32_t> stage;                 // In a model that has stages; counted in each process.
};

struct RunMessage {
  std::string actor;  // That received it.
  Frame frame;        // A Message of protocol.capnp.
};

struct RunReport {
  uint64_t run = 0;
  Status outcome;
  Instant begin;
  Instant end;
  std::shared_ptr<const Schedule> schedule;  // Null if the run got none, had stages or ran elsewhere.

  std::vector<PartReport> parts;  // If a timeline is wanted: those that got as far as a schedule.

  bool is_recorded = false;  // Whether the rest is filled in, as Interest::record asks.
  std::vector<NamedTensor> inputs;
  // Beside `inputs`, or empty: whether an earlier part had computed it ahead of the run.
  std::vector<bool> known_inputs;
  std::vector<uint64_t> output_hashes;  // By hash_of(). None if it failed.
  std::vector<uint32_t> launch_order;   // As they got their cores.
  std::vector<RunMessage> messages;     // In an order that respects cause and effect.
};

// Of a tensor's type and bytes. Traces store it, so it never changes.
uint64_t hash_of(const Tensor& tensor);

// Derive from this and pass it to Model::attach(). It becomes an actor with a thread of its own, so its calls
// come one at a time, and may block: a run waits once it is some 32 MiB ahead. A node is reported after the
// nodes that it reads from. Reports of runs that are in flight together are mixed.
//
// After an error or an exception it gets nothing more but detach(). Runs go on, and the Subscription tells.
// It may not call the runtime.
class Subscriber {
 public:
  virtual ~Subscriber() = default;

  // On the thread that attaches it. An error here is that call's.
  virtual Result<Interest> attach(const ObservedModel& model) = 0;
  // If it asked for a scan; before the run's nodes. The slot is the input's place among the model's.
  virtual Status input_is_not_finite(uint64_t /*run*/, const Operand& /*input*/) { return {}; }
  virtual Status node_ran(const NodeReport& /*report*/) { return {}; }
  // For every run whose inputs the model took, after all else about it.
  virtual Status run_ended(const RunReport& /*report*/) { return {}; }
  virtual Status detach() { return {}; }
};

}  // namespace cuelight
