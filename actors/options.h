#pragma once

// What callers give to the public API, cuelight.h.

#include <chrono>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "cuelight/runtime/custom/operator.h"
#include "cuelight/runtime/graph/attributes.h"
#include "cuelight/runtime/graph/overrides.h"
#include "cuelight/runtime/plan/options.h"
#include "cuelight/runtime/tensor/tensor.h"

namespace cuelight {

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

// A stream of the caller's own. Runs that are given it, of any models, go one at a time in the order of their
// calls, so one may read what an earlier one writes. It is their logical stream 0. Copies are the same
// stream.
class Stream {
 public:
  struct State;
  explicit Stream(std::shared_ptr<State> state) : state_(std::move(state)) {}
  const State& state() const { return *state_; }

  // The real stream's id, as the log gives it.
  uint64_t id() const;
  // Waits for the runs that it has been given.
  Status synchronize() const;

 private:
  std::shared_ptr<State> state_;
};

// A tensor that goes from each run to the next, such as a cache of keys, and stays where those run. Runs and
// calls that use it go one at a time, in order, and a run that fails leaves it as it was. Copies are the same
// tensor.
class StateTensor {
 public:
  struct State;
  explicit StateTensor(std::shared_ptr<State> state) : state_(std::move(state)) {}
  State& state() const { return *state_; }

  const std::string& name() const;
  // These wait for earlier runs, unless `cancel` is stopped, and then they change nothing.
  // If it was on a worker that is lost, this and runs fail until it is written or reset.
  Result<Tensor> read(const std::stop_token& cancel = {}) const;
  // It keeps a copy.
  Status write(const Tensor& value, const std::stop_token& cancel = {}) const;
  // To the value that it was made with.
  Status reset(const std::stop_token& cancel = {}) const;

 private:
  std::shared_ptr<State> state_;
};

// One conversation with a model: a state tensor for each of those that the model was loaded with. See
// Model::make_states(). Runs of different sets do not wait for each other. Copies are the same set.
class StateSet {
 public:
  explicit StateSet(std::vector<StateTensor> tensors)
      : tensors_(std::make_shared<const std::vector<StateTensor>>(std::move(tensors))) {}

  // In the order of ModelOptions::states.
  std::span<const StateTensor> tensors() const { return *tensors_; }
  // These wait as a StateTensor's calls do, and take all the tensors between the same two runs.
  Status reset(const std::stop_token& cancel = {}) const;
  // A set that goes on by itself from the present values. No data is copied until both have run.
  Result<StateSet> copy(const std::stop_token& cancel = {}) const;

 private:
  std::shared_ptr<const std::vector<StateTensor>> tensors_;
};

// Gives a device the memory for its packed weights and arenas. It is called from any thread, one call at a
// time.
class Allocator {
 public:
  virtual ~Allocator() = default;
  // Aligned to kTensorAlignment; null if there is none.
  virtual void* allocate(size_t bytes) = 0;
  virtual void free(void* memory, size_t bytes) = 0;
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

  int threads = 0;                          // 0 takes all that the affinity mask and the cgroup quota allow.
  std::string device = "cpu";               // Or "cuda:N".
  LogLevel log_level = LogLevel::kWarning;  // The log goes to standard error.
  PoolLimits pool;                          // Of the device's own pool.
  // In bytes, for the weights of all its models and the tensors of their runs; 0 is none. Runs take turns to
  // stay under it.
  size_t memory_cap = 0;
  std::shared_ptr<Allocator> allocator;
  ClusterOptions cluster;
  std::vector<CustomOperator> operators;
  // Shared libraries of further ones, whose code it runs. Local workers load these too, but get no
  // `operators`.
  std::vector<std::filesystem::path> operator_libraries;
};

// How a model is put on workers.
enum class Spread : uint8_t {
  kSplit,      // A part on each.
  kReplicate,  // All of it on each.
  kShard,      // A share of its large nodes on each, so that they compute one run together.
};

// For Spread::kShard.
struct ShardOptions {
  bool shares_memory = true;             // Between workers on one host, in place of TLS.
  std::optional<LinkCost> assumed_link;  // To decide by, in place of what the workers measure.
};

// Feeds an output of each run to an input of the next. Callers then neither give the one nor get the other.
struct StateBinding {
  std::string input;
  std::string output;
  StateTensor tensor;
};

// A plan keeps the options that it was compiled with; those given when it is loaded narrow them further.
struct ModelOptions {
  // Fixes or bounds the inputs' sizes: "ids:1,1~512;mask:1,-1", where -1 is any size that the model allows.
  std::string input_shape;
  // Gears: the only shapes that it takes, each scheduled ahead. At most one of the three may be given.
  std::string dynamic_batch_size;  // "1,2,8"
  std::string dynamic_image_size;  // "224,224;448,320"
  std::string dynamic_dims;        // "32,32;64,64", with one size for each -1 of `input_shape`
  std::filesystem::path aipp;      // A file of image preprocessing; see images.h.
  // Tensors to return in place of the model's outputs.
  std::vector<std::string> outputs;
  ModelOverrides overrides;  // A plan refuses initializers, and keeps its sizes.
  bool fuse = true;
  // Rounds float16 and bfloat16 after each node, as a device of that precision does. Otherwise the CPU keeps
  // float32 up to a Cast or the model's outputs.
  bool round_each_node = false;
  std::optional<Precision> precision;  // If set, it replaces the plan's.
  // Each field that is set replaces the plan's.
  ScheduleOptions schedule;

  // A plan keeps none of the rest. Memory that is given must last until the model is unloaded.
  int priority = 0;  // Of the ready launches that fit, the highest starts first.
  std::optional<StreamPool> pool;
  // With it, the runs that give no "random_seed" draw the same sequence of seeds after each load.
  std::optional<uint64_t> seed;
  Spread placement = Spread::kSplit;
  std::vector<StateBinding> states;
  std::map<std::string, std::span<const std::byte>> external_data;  // By the file name that the model gives.
  std::span<std::byte> weight_memory;  // For its packed weights: see Runtime::measure().
  std::span<std::byte> work_memory;    // For its arenas. As many runs go at once as fit.
  // These end the call that is given the options, such as a load, and have no bearing on the model's runs.
  std::optional<std::chrono::nanoseconds> timeout;
  std::stop_token cancel;

  // Outputs, such as a decoder's logits, of which only the last row is computed. A row is an index of the
  // second-last axis. A plan keeps this.
  std::vector<std::string> last_rows;
  ShardOptions shard;
};

// Where a run is to write one of its outputs. It may be larger than that, and overlap no input or other
// output. Only the present of a GroupQueryAttention may start where its past does.
struct OutputBuffer {
  std::string name;
  std::span<std::byte> bytes;
};

struct RunOptions {
  std::chrono::nanoseconds timeout = std::chrono::minutes(10);
  std::stop_token cancel;
  std::optional<Stream> stream;
  std::vector<OutputBuffer> outputs;  // The others are allocated.
  std::optional<StateSet> states;     // In place of those that the model was loaded with.
};

// A built-in or custom one. Outside ONNX's default domain, its name begins with its domain.
struct Operator {
  std::string op;
  std::vector<Attribute> attributes;
  size_t outputs = 1;
  int opset = 0;  // Of its domain. 0 is the newest, or a custom operator's `since`.
};

}  // namespace cuelight
