#pragma once

// The public API. Every call is safe from any thread, and none throws. Beside it stand queue.h, images.h and
// workers.h.

#include <functional>

#include "cuelight/actors/info.h"
#include "cuelight/actors/options.h"
#include "cuelight/dump/diff.h"
#include "cuelight/dump/dump.h"
#include "cuelight/dump/profile.h"
#include "cuelight/dump/trace.h"
#include "cuelight/messages/escape.h"
#include "cuelight/messages/result.h"
#include "cuelight/runtime/plan/task_graph.h"
#include "cuelight/runtime/tensor/maps.h"
#include "cuelight/runtime/tensor/sequence.h"
#include "cuelight/runtime/tensor/strings.h"
#include "cuelight/runtime/tensor/tensor_file.h"

namespace cuelight {

std::string_view version();
// The built-in ones.
std::vector<OperatorInfo> supported_operators();
// Those that a runtime with these options has. It loads their libraries.
Result<std::vector<OperatorInfo>> supported_operators(const RuntimeOptions& options);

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

// What Model::replay() would find, for a run of the recorded inputs that was made in another way.
ReplayedRun judge_replay(const TracedRun& recorded, Result<std::vector<Tensor>> outputs,
                         const ModelInfo& model);

// A run that goes on without its caller, whether or not this is kept. Copies share it.
class PendingRun {
 public:
  struct State;
  explicit PendingRun(std::shared_ptr<State> state) : state_(std::move(state)) {}

  // Whether it has ended by then.
  bool wait_for(std::chrono::nanoseconds patience) const;
  // Waits for its end.
  Result<Outputs> get() const;
  // Does not wait. If it returns true, the run ends as cancelled, and leaves its state tensors as they were.
  // If false, it came too late to change the result.
  bool cancel() const;

 private:
  std::shared_ptr<State> state_;
};

// Called once, on a thread of the runtime's, in the order that runs end. Others wait while it blocks.
using RunCallback = std::function<void(Result<Outputs>)>;

// A loaded model. Copies share it; the last one waits for its runs and unloads it. It keeps its runtime
// alive.
class Model {
 public:
  struct State;
  explicit Model(std::shared_ptr<State> state) : state_(std::move(state)) {}
  const State& state() const { return *state_; }
  const std::shared_ptr<State>& shared_state() const { return state_; }

  const ModelInfo& info() const;
  // Those of info(), with the sizes that follow from the inputs' where the model leaves them open.
  Result<std::vector<Port>> infer_outputs() const;
  Result<NodeInfo> node(std::string_view name) const;
  MemoryUse memory_use() const;

  // Blocks, and computes on the calling thread meanwhile. Inputs with no name fill, in order, the required
  // inputs that no other names. They are read in place, and not touched once this has returned.
  Result<Outputs> run(std::span<const NamedTensor> inputs, const RunOptions& options = {}) const;
  // Likewise, but returns at once. Tensors that own no memory, and output buffers, must last until it ends.
  PendingRun submit(std::span<const NamedTensor> inputs, const RunOptions& options = {},
                    RunCallback callback = {}) const;

  // A new conversation, for RunOptions::states. Each tensor has the name and the initial value of one that
  // the model was loaded with.
  Result<StateSet> make_states() const;

  // The schedule that run() would use for these inputs. A model that has stages is run to find out, and
  // this joins the first schedule of each stage that the run came to.
  Result<ScheduleInfo> describe(std::span<const NamedTensor> inputs) const;
  // Succeeds only if it is proven that runs like this one can be joined along the first axis of their inputs,
  // into one of `rows` rows, in which each gets the bits that it would get alone. The error says what stands
  // in the way. It reads only the inputs' types, and takes about as long as making two schedules.
  Status check_joining(std::span<const NamedTensor> inputs, int64_t rows) const;
  // Where it runs at present. Empty without workers, and while it is being placed again.
  Result<std::vector<PartInfo>> parts() const;

  // The subscriber sees the runs that begin from now on. It changes no bit of their outputs, and the time
  // that they spend on it does not count towards their deadlines. One subscriber is attached only once.
  Result<Subscription> attach(std::shared_ptr<Subscriber> subscriber) const;

  // Runs the recorded inputs again. If this model came from the same trace, on a runtime with as many threads
  // as it records, the run has the recorded schedule and its launches start in the recorded order.
  ReplayedRun replay(const TracedRun& recorded, const RunOptions& options = {}) const;

  enum class Runs : bool { kAwait, kCancel };
  // For all copies. Returns when its runs have ended and it has let go of its memory. Later calls get an
  // error.
  void unload(Runs runs = Runs::kAwait) const;
  // Stopped when an unload() is complete, on the thread that called that.
  std::stop_token unloaded() const;

 private:
  std::shared_ptr<State> state_;
};

// An ONNX model or a plan: a file, or bytes that are not read once the call has returned.
struct ModelSource {
  // NOLINTBEGIN(google-explicit-constructor)
  template <std::convertible_to<std::filesystem::path> Path>
  ModelSource(const Path& file) : path(file) {}
  // `name` stands for the file in errors and dumps. External data must be given in the options.
  ModelSource(std::span<const std::byte> contents, const std::string& name = "model")
      : path(name), bytes(contents) {}
  // NOLINTEND(google-explicit-constructor)

  std::filesystem::path path;
  std::optional<std::span<const std::byte>> bytes;
};

// Owns a device, its threads and the actors. Copies share them. A process may have several runtimes.
class Runtime {
 public:
  struct State;
  class Operators;
  explicit Runtime(std::shared_ptr<State> state);
  static Result<Runtime> create(const RuntimeOptions& options = {});

  int threads() const;

  Result<Model> load(const ModelSource& source, const ModelOptions& options = {}) const;
  Result<Model> load(const Trace& trace, size_t model, const ModelOptions& options = {}) const;

  // Has each of its workers load all of the model, and keep it under that name after this runtime has ended.
  // It replaces a model of that name. The error lists the workers that do not keep it; the others do.
  Status keep(const std::string& name, const ModelSource& source, const ModelOptions& options = {}) const;
  // Fails if no worker had such a model, or if one could not be asked.
  Status forget(const std::string& name) const;
  // The model of that name that its workers keep, or that a Publication among them offers. It has no nodes
  // here, so it takes no subscriber. Of the options, only the priority, the seed, the states, the timeout and
  // the cancel token may be set.
  Result<Model> connect(const std::string& name, const ModelOptions& options = {}) const;

  // Without loading it.
  Result<ModelSizes> measure(const ModelSource& source, const ModelOptions& options = {}) const;
  // Writes a plan, which replaces no file but another plan. On failure, that stays as it was. With workers,
  // its schedules are for their cores, and their devices check them.
  Status compile(const ModelSource& source, const std::filesystem::path& plan_path,
                 const ModelOptions& options = {}) const;
  // Where load() would put the model now, and the sizes that it would have for these inputs, whose data is
  // read only where it decides a shape. The workers are asked for their room, and sent nothing.
  Result<std::vector<PartInfo>> preview(const ModelSource& source, std::span<const NamedTensor> inputs,
                                        const ModelOptions& options = {}) const;

  // A model of one node, which takes any shapes. Inputs are "input0" and so on, of these types or omitted;
  // outputs likewise. The most recently used are cached.
  Result<Model> load_operator(const Operator& op, std::span<const std::optional<DType>> inputs) const;
  // Loads it and runs it.
  Result<Outputs> run_operator(const Operator& op, std::span<const std::optional<Tensor>> inputs,
                               const RunOptions& options = {}) const;
  // Gives each operator's model, now and later, a subscriber of its own from `make`, which may not call the
  // runtime. Detaches those of the call before, and tells their first error. With no `make`, it does only
  // that.
  using MakeSubscriber = std::function<Result<std::shared_ptr<Subscriber>>()>;
  Status observe_operators(MakeSubscriber make) const;

  Result<StreamPool> make_pool(const PoolLimits& limits) const;
  // A stream's priority, if it has one, stands for the model's in the runs on it.
  Result<Stream> make_stream(std::optional<int> priority = {}) const;
  // It keeps a copy of `initial`.
  Result<StateTensor> make_state(std::string name, const Tensor& initial) const;

  // A forked child must neither call nor destroy its parent's handles, but for Model::info(). It gives them
  // to these, on a runtime of its own with the same options. No file is read, and the weights stay shared.
  // Of `options`, only those count that a plan does not keep.
  Result<Model> inherit(const Model& parents, const ModelOptions& options = {}) const;
  // It has the value at the fork. One that was on a worker or a GPU then is lost.
  Result<StateTensor> inherit(const StateTensor& parents) const;
  // Before a fork: waits for the runs of these tensors, and fetches their values from the workers. Later runs
  // wait until the result is let go, which only the parent may do.
  Result<std::shared_ptr<void>> hold(std::span<const StateTensor> states,
                                     const std::stop_token& cancel) const;

  MemoryUse memory_use() const;
  // Frees idle arenas, cached operators, and each model's schedules but for its gears and its latest.
  void trim() const;
  // Restarts the device, as happens by itself when it fails. The runs on it fail, and all handles stay valid.
  Status recover() const;

  // Takes a bare task graph through the deadlock loop, with this runtime's device, or a worker's, as the
  // judge.
  Result<Verdict> verify(TaskGraph graph) const;

 private:
  std::shared_ptr<State> state_;
  std::shared_ptr<Operators> operators_;  // Not in the state, which its models keep alive.
};

}  // namespace cuelight
