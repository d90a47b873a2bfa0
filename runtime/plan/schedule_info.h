#pragma once

#include <string>
#include <vector>

#include "cuelight/runtime/tensor/tensor.h"

// A schedule in the user's terms: names in place of ids.

namespace cuelight {

struct Schedule;

struct StepInfo {
  std::string kernel;
  std::vector<std::string> nodes;    // The ONNX nodes that it covers.
  std::vector<std::string> inputs;   // Tensor names; weights are left out.
  std::vector<std::string> outputs;  // Tensor names.
  std::vector<size_t> after;         // The steps whose outputs it reads, by index.
  size_t stream = 0;
  size_t task = 0;  // Its place on that stream.
  size_t launch = 0;
  int cores = 0;
  std::string name;    // Of its main node, or for a step that only moves data of the tensor.
  size_t part = 0;     // On a cluster.
  size_t stage = 0;    // Counts the stages in the order in which a run first came to them.
  std::string device;  // "cpu" also for a step that a GPU has no kernel for.
  // Between shards: counts from 1 the tensors that they exchange, and is 0 for any other step.
  size_t exchange = 0;
  size_t sent_bytes = 0;  // To each receiver. Only the step that sends has any.
};

// One step, or a super kernel of several.
struct LaunchInfo {
  std::string scope;  // Or a piece of one, "<scope>_split_<a>_<b>". Empty for a step that is in none.
  std::vector<size_t> steps;
  std::vector<size_t> streams;
  int cores = 0;
  // Why it is apart from the scope's piece before it, as one word and as a sentence; else empty.
  std::string cut;  // "obstacle", "bypass", "deadlock", "width" or "length"
  std::string cut_detail;
};

struct EventInfo {
  struct Wait {
    size_t step = 0;
    bool in_memory = false;  // Inside a super kernel, which keeps its cores meanwhile.
  };
  size_t after_step = 0;
  std::vector<Wait> waits;
};

// How a model runs for one set of input shapes.
struct ScheduleInfo {
  std::vector<TensorType> output_types;
  std::vector<StepInfo> steps;
  std::vector<LaunchInfo> launches;
  std::vector<EventInfo> events;
  size_t streams = 0;
  int reserved_cores = 0;  // What a run must reserve first, if its super kernels wait in memory.
  size_t work_bytes = 0;   // The arena of one run.

  // The step, and so the nodes, behind a task of a logical stream. Null if there is none.
  const StepInfo* find_step(size_t part, size_t stream, size_t task) const;
};

ScheduleInfo schedule_info(const Schedule& schedule);

// Puts the steps, launches and events of `next` after those of `whole`. With `own_streams`, also its streams,
// and its arena counts besides theirs.
void append_schedule(ScheduleInfo& whole, ScheduleInfo next, bool own_streams);

}  // namespace cuelight
