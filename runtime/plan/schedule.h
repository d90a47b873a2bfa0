#pragma once

#include <string>
#include <vector>

#include "cuelight/runtime/plan/program.h"

namespace cuelight {

enum class LaunchId : uint32_t {};
enum class StreamId : uint32_t {};  // A logical stream: the device picks a real one for each run.
enum class EventId : uint32_t {};

constexpr LaunchId kNoLaunch = kNone<LaunchId>;
constexpr EventId kNoEvent = kNone<EventId>;

// Where a step runs. A stream, and a launch, runs its steps in the program's order.
struct Task {
  StreamId stream{};
  LaunchId launch{};
  int cores = 1;
  std::vector<StepId> waits;  // Steps on other streams that must have ended.
};

// Why a launch is apart from the piece of its scope that comes before it. Numbered as in plan.capnp.
enum class Cut : uint16_t { kNone, kObstacle, kBypass, kDeadlock, kWidth, kLength };

struct LaunchOrigin {
  std::string scope;  // Empty for a step that is in none.
  Cut cut = Cut::kNone;
  StepId obstacle = kNoStep;  // For kObstacle and kBypass.
};

// The compiler's decisions for a program on a device of `device_cores`. This is what a plan stores.
struct Placement {
  int device_cores = 1;
  uint32_t stream_count = 1;
  Table<StepId, Task> tasks;
  Table<LaunchId, LaunchOrigin> origins;
  Table<BufferId, uint64_t> offsets;  // Into the arena, for the buffers that lie there.
  uint64_t arena_bytes = 0;
};

// What a device grants cores to: one step, or a super kernel. The waits of its first step and the notify of
// its last are messages between streams; the others happen in memory, while it holds its cores.
struct Launch {
  std::string name;  // Its scope's, or "<scope>_split_<a>_<b>" for a piece of one.
  std::vector<StepId> steps;
  std::vector<StreamId> streams;  // That of its first step comes first.
  int cores = 1;
};

struct Event {
  StepId step;                      // Fires when this ends.
  std::vector<StreamId> listeners;  // The streams that wait for it by message.
};

// A placement as its runs need it. All of it is derived, so none of it has to be verified.
struct Wiring {
  Table<StepId, uint32_t> task_index;  // A step's place on its stream.
  Table<StepId, EventId> notifies;
  Table<LaunchId, Launch> launches;
  Table<StreamId, std::vector<LaunchId>> streams;
  Table<EventId, Event> events;
  // If a super kernel can hold its cores while it waits for another launch: the most that a run holds at
  // once.
  int reserved_cores = 0;
};

// The placement has passed the verifier.
Wiring wire_up(const Placement& placement);
size_t count_events(const Placement& placement);

struct Schedule {
  Program program;
  Placement placement;
  Wiring wiring;
  Table<LaunchId, double> nanoseconds_from;  // The estimates of all steps from its first on.

  // "task 3, node 'b' (Add),"
  std::string describe_task(StepId step) const;
  // "task 3, node 'b' (Add), waited for event 0 from task 0, node 'a' (Relu), on stream 1"
  std::string describe_wait(StepId waiter, StepId awaited) const;
};

// "1 core", "2 cores"
std::string cores_text(int cores);

}  // namespace cuelight
