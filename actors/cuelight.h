#pragma once

// The public API. Every call is safe from any thread, and none throws.

#include <chrono>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "cuelight/dump/diff.h"
#include "cuelight/dump/dump.h"
#include "cuelight/dump/profile.h"
#include "cuelight/dump/trace.h"
#include "cuelight/messages/result.h"
#include "cuelight/runtime/graph/port.h"
#include "cuelight/runtime/plan/options.h"
#include "cuelight/runtime/plan/part_info.h"
#include "cuelight/runtime/plan/schedule_info.h"
#include "cuelight/runtime/plan/task_graph.h"
#include "cuelight/runtime/tensor/tensor.h"
#include "cuelight/runtime/tensor/tensor_file.h"

namespace cuelight {

std::string_view version();

struct OperatorInfo {
  std::string name;
  int since = 0;  // The oldest supported opset.
};
std::vector<OperatorInfo> supported_operators();

enum class LogLevel : uint8_t { kDebug, kInfo, kWarning, kOff };

// A pool grows on demand up to these. A model is scheduled onto no more than its pool can hold, and a run
// waits until the pool has all that it needs.
struct PoolLimits {
  static constexpr uint32_t kMaxStreams = 65536;  // Each is an actor.

  uint32_t streams = 256;  // The 4 runs in flight of 64 single-stream models.
  uint32_t events = 65536;
};

// Streams and events that only the models which are given this pool share. Copies are the same pool.
class StreamPool {
 public:
  struct State;
  explicit StreamPool(std::shared_ptr<State> state) : state_(std::move(state)) {}
  const State& state() const { return *state_; }

 private:
  std::shared_ptr<State> state_;
};

// A stream of the caller's own. Runs that are given it use it as their logical stream 0, one at a time.
// Copies are the same stream.
class Stream {
 public:
  struct State;
  explicit Stream(std::shared_ptr<State> state) : state_(std::move(state)) {}
  const State& state() const { return *state_; }

  // The real stream's id, as the log gives it.
  uint64_t id() const;

 private:
  std::shared_ptr<State> state_;
};

// With workers of either kind, all of a runtime's models run on them.
struct ClusterOptions {
  static constexpr size_t kMaxWorkers = 256;  // Each model has a link to each.

  std::vector<std::string> workers;  // "HOST:PORT", by which the workers also reach each other.
  // Worker processes to start on this machine. They end with the runtime, and each has its threads (or an
  // equal share of all), device and memory cap.
  int local_workers = 0;
  // The cuelight command, for local workers. Unless given: this program if it is that, or else from PATH.
  std::filesystem::path program;
  // A folder from make_keys(). Unless given: CUELIGHT_KEYS, or else the user's own, which first use makes.
  std::filesystem::path keys;

  bool is_used() const { return !workers.empty() || local_workers > 0; }
};

struct RuntimeOptions {
  static constexpr int kMaxThreads = 1024;

  int threads = 0;  // 0 takes all that the affinity mask and the cgroup quota allow.
  std::string device = "cpu";
  LogLevel log_level = LogLevel::kWarning;  // The log goes to standard error.
  PoolLimits pool;                          // Of the device's own pool.
  // In bytes, for the weights and arenas of all its models; 0 is none. Runs wait for each other to stay under
  // it.
  size_t memory_cap = 0;
  ClusterOptions cluster;
};

// How a model is put on workers.
enum class Spread : uint8_t {
  kSplit,      // A part on each.
  kReplicate,  // All of it on each.
};

// A plan keeps the options that it was compiled with; those given when it is loaded narrow them further.
struct ModelOptions {
  // Fixes or bounds the inputs' sizes: "ids:1,1~512;mask:1,-1", where -1 is any size that the model allows.
  std::string input_shape;
  // Tensors to return in place of the model's outputs.
  std::vector<std::string> outputs;
  bool fuse = true;
  // Each field that is set replaces the plan's.
  ScheduleOptions schedule;

  // A plan does not keep these.
  int priority = 0;  // Of the ready launches that fit, the highest starts first.
  std::optional<StreamPool> pool;
  Spread placement = Spread::kSplit;
};

struct RunOptions {
  std::chrono::nanoseconds timeout = std::chrono::minutes(10);
  std::stop_token cancel;
  std::optional<Stream> stream;
};

struct ModelInfo {
  std::string name;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  size_t nodes = 0;  // After constant folding.
  size_t weight_bytes = 0;
};

// A subscriber's place on a model. Copies share it; the last one detaches it.
class Subscription {
 public:
  struct State;
  explicit Subscription(std::shared_ptr<State> state) : state_(std::move(state)) {}

  // Waits until the subscriber has dealt with all runs that have returned. Its first error, if it had one.
  Status flush() const;
  // Later runs no longer report to it. Waits for those in flight, and then like flush().
  Status detach() const;

 private:
  std::shared_ptr<State> state_;
};

struct ReplayedRun {
  enum class Finding : uint8_t {
    kSame,          // The same bits, or the same failure.
    kDifferent,     // Other bits, or another outcome.
    kIncomparable,  // One met a cancel, its deadline or a lack of memory; or other streams failed first.
  };
  Finding finding = Finding::kSame;
  std::string detail;  // Unless it is the same.
  Result<std::vector<Tensor>> outputs;
};

// A loaded model. Copies share it; the last one unloads it. It keeps its runtime alive.
class Model {
 public:
  struct State;
  explicit Model(std::shared_ptr<State> state) : state_(std::move(state)) {}

  const ModelInfo& info() const;

  // Blocks, and computes on the calling thread meanwhile. Inputs with no name fill, in order, the required
  // inputs that no other names. They are read in place, and not touched once this has returned.
  // The outputs are in the order of info().outputs.
  Result<std::vector<Tensor>> run(std::span<const NamedTensor> inputs, const RunOptions& options = {}) const;

  // The schedule that run() would use for these inputs.
  Result<ScheduleInfo> describe(std::span<const NamedTensor> inputs) const;

  // Where it runs at present. Empty without workers, and while it is being placed again.
  Result<std::vector<PartInfo>> parts() const;

  // The subscriber sees the runs that begin from now on. It changes no bit of their outputs, and the time
  // that they spend on it does not count towards their deadlines. One subscriber is attached only once.
  Result<Subscription> attach(std::shared_ptr<Subscriber> subscriber) const;

  // Runs the recorded inputs again. If this model came from the same trace, on a runtime with as many threads
  // as it records, the run has the recorded schedule and its launches start in the recorded order.
  ReplayedRun replay(const TracedRun& recorded, const RunOptions& options = {}) const;

 private:
  std::shared_ptr<State> state_;
};

// Owns a device, its threads and the actors. Copies share them. A process may have several runtimes.
class Runtime {
 public:
  struct State;
  explicit Runtime(std::shared_ptr<State> state) : state_(std::move(state)) {}
  static Result<Runtime> create(const RuntimeOptions& options = {});

  int threads() const;

  // `path` is an ONNX model or a plan.
  Result<Model> load(const std::filesystem::path& path, const ModelOptions& options = {}) const;
  Result<Model> load(const Trace& trace, size_t model) const;
  // Writes a plan. On failure, a file at `plan_path` stays as it was.
  Status compile(const std::filesystem::path& path, const std::filesystem::path& plan_path,
                 const ModelOptions& options = {}) const;

  // Where load() would put the model now, and the sizes that it would have for these inputs, whose data is
  // read only where it decides a shape. The workers are asked for their room, and sent nothing.
  Result<std::vector<PartInfo>> preview(const std::filesystem::path& path,
                                        std::span<const NamedTensor> inputs,
                                        const ModelOptions& options = {}) const;

  Result<StreamPool> make_pool(const PoolLimits& limits) const;
  // A stream's priority, if it has one, stands for the model's in the runs on it.
  Result<Stream> make_stream(std::optional<int> priority = {}) const;

  // Takes a bare task graph through the deadlock loop, with this runtime's device, or a worker's, as the
  // judge.
  Result<Verdict> verify(TaskGraph graph) const;

 private:
  std::shared_ptr<State> state_;
};

}  // namespace cuelight
