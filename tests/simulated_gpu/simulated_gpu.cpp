// The device `simulated:N`, which is as hard on its user as a GPU may be. The host cannot touch its memory,
// and its queues can touch no other but pinned memory. Nothing is done until something waits for it, and a
// copy reads its source only then. It refuses what the libraries' manuals forbid.

#include <algorithm>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "arithmetic.h"
#include "controls.h"

extern "C" {
[[gnu::visibility("default")]] cuelight::test::Simulation cuelight_simulation;
}

namespace cuelight::test {
namespace {

using namespace cuda;

constexpr uintptr_t kGpuBit = uintptr_t{1} << 54;  // No process has such an address.
constexpr size_t kGpuBytes = size_t{8} << 30;
constexpr size_t kWorkspaceBytes = 1000;

bool is_on_gpu(const void* address) { return (reinterpret_cast<uintptr_t>(address) & kGpuBit) != 0; }

// One mutex guards all of it.
struct Machine {
  Failure fail(std::string_view why) {
    has_failed = true;
    return unavailable("the simulated GPU failed: {}", why);
  }

  Status check_health() { return is_broken ? fail("an earlier kernel did") : Status(); }

  Result<void*> reach(const void* address, size_t bytes = 1) {
    const auto at = reinterpret_cast<uintptr_t>(address);
    const auto after = blocks.upper_bound(at);
    if (after == blocks.begin() || at + bytes > std::prev(after)->second)
      return fail("an address is not of its memory");
    return reinterpret_cast<void*>(at & ~kGpuBit);
  }

  Status copy(void* to, const void* from, size_t bytes, bool is_pinned) {
    const auto find = [&](const void* it) {
      return is_pinned || is_on_gpu(it) ? reach(it, bytes) : const_cast<void*>(it);
    };
    CUELIGHT_ASSIGN(void* target, find(to));
    CUELIGHT_ASSIGN(const void* source, find(from));
    if (is_on_gpu(to) != is_on_gpu(from))
      (is_on_gpu(to) ? cuelight_simulation.bytes_up : cuelight_simulation.bytes_down) += bytes;
    std::memcpy(target, source, bytes);
    return {};
  }

  template <class Work>
  Status run(const Work& work, Operands operands) {
    if (cuelight_simulation.kernels_until_fault-- == 0) {
      is_broken = cuelight_simulation.faults_stick;
      return fail("as the test asked");
    }
    for (void*& operand : operands.at) {
      CUELIGHT_ASSIGN(operand, operand ? reach(operand) : nullptr);
    }
    compute(work, operands);
    return {};
  }

  std::recursive_mutex mutex;
  std::map<uintptr_t, uintptr_t> blocks;  // From start to end.
  std::atomic<bool> has_failed = false;
  bool is_broken = false;
};

using Task = std::function<Status()>;

struct Line {
  // Until so many of its tasks have been done in all.
  Status advance(uint64_t until) {
    Status status;
    for (; done < until; ++done, tasks.pop_front()) {
      if (status) status = tasks.front()();
    }
    return status;
  }
  uint64_t end() const { return done + tasks.size(); }

  std::deque<Task> tasks;
  uint64_t done = 0;
};

struct Event final : GpuEvent {
  std::shared_ptr<Line> line;
  uint64_t place = 0;
};

struct Recording final : GpuGraph {
  std::vector<Task> tasks;
};

struct Call final : LibraryCall {
  explicit Call(std::variant<ProductCall, ConvolutionCall> own) : what(own) {}
  size_t workspace_bytes() const override { return kWorkspaceBytes; }

  std::variant<ProductCall, ConvolutionCall> what;
};

class Queue final : public GpuQueue {
 public:
  explicit Queue(std::shared_ptr<Machine> machine) : machine_(std::move(machine)) {}

  Status copy(void* to, const void* from, size_t bytes) override {
    return add([=, machine = machine_] { return machine->copy(to, from, bytes, true); });
  }

  Status launch(const Kernel& kernel, const Operands& operands) override {
    return add([=, machine = machine_] { return machine->run(kernel, operands); });
  }

  Status call(const LibraryCall& call, const Operands& operands) override {
    for (int operand = 0; operand < kMostOperands; ++operand) {
      if (reinterpret_cast<uintptr_t>(operands.at[operand]) %
              (operand == kWorkspaceOperand ? kGpuAlignment : 64) !=
          0)
        return machine_->fail("a library's operand is not aligned");
    }
    return add([what = static_cast<const Call&>(call).what, operands, machine = machine_]() -> Status {
      CUELIGHT_ASSIGN(void* workspace, machine->reach(operands.at[kWorkspaceOperand], kWorkspaceBytes));
      std::memset(workspace, 0xff, kWorkspaceBytes);
      return std::visit([&](const auto& own) { return machine->run(own, operands); }, what);
    });
  }

  std::unique_ptr<GpuGraph> capture(const std::function<Status()>& enqueue) override {
    ++cuelight_simulation.captures;
    recording_ = std::make_unique<Recording>();
    const Status status = enqueue();
    std::unique_ptr<GpuGraph> graph = std::move(recording_);
    return status && !cuelight_simulation.invalidates_captures ? std::move(graph) : nullptr;
  }

  Status replay(const GpuGraph& graph) override {
    ++cuelight_simulation.replays;
    for (const Task& task : static_cast<const Recording&>(graph).tasks) CUELIGHT_TRY(add(task));
    return {};
  }

  Status signal(GpuEvent& event) override {
    const std::lock_guard lock(machine_->mutex);
    static_cast<Event&>(event).line = line_;
    static_cast<Event&>(event).place = line_->end();
    return outside_capture();
  }

  Status await(const GpuEvent& event) override {
    CUELIGHT_TRY(outside_capture());
    const std::lock_guard lock(machine_->mutex);
    const auto& own = static_cast<const Event&>(event);
    if (!own.line || own.line == line_) return {};
    return add([line = own.line, place = own.place] { return line->advance(place); });
  }

  Status finish() override {
    CUELIGHT_TRY(outside_capture());
    const std::lock_guard lock(machine_->mutex);
    CUELIGHT_TRY(line_->advance(line_->end()));
    return machine_->check_health();
  }

 private:
  Status outside_capture() const {
    return recording_ ? machine_->fail("that may not be captured") : Status();
  }

  Status add(Task task) {
    const std::lock_guard lock(machine_->mutex);
    CUELIGHT_TRY(machine_->check_health());
    recording_ ? recording_->tasks.push_back(std::move(task)) : line_->tasks.push_back(std::move(task));
    return {};
  }

  std::shared_ptr<Machine> machine_;
  std::shared_ptr<Line> line_ = std::make_shared<Line>();
  std::unique_ptr<Recording> recording_;
};

class SimulatedGpu final : public Gpu {
 public:
  const Facts& facts() const override { return facts_; }
  Result<Memory> allocate(size_t bytes) override { return take(bytes, kGpuBit); }
  Result<Memory> allocate_pinned(size_t bytes) override { return take(bytes, 0); }

  Status copy_now(void* to, const void* from, size_t bytes) override {
    const std::lock_guard lock(machine_->mutex);
    CUELIGHT_TRY(machine_->check_health());
    return machine_->copy(to, from, bytes, false);
  }

  Result<std::unique_ptr<GpuQueue>> make_queue() override {
    ++cuelight_simulation.queues_made;
    return std::make_unique<Queue>(machine_);
  }
  Result<std::unique_ptr<GpuEvent>> make_event() override { return std::make_unique<Event>(); }

  Result<std::shared_ptr<const LibraryCall>> prepare(const ProductCall& call) override {
    if (call.has_bias && cuelight_simulation.refuses_bias) return unsupported("it takes no bias");
    const auto is_wide_enough = [](const ProductCall::Matrices& it, int64_t rows, int64_t columns) {
      return rows > 0 && columns > 0 && it.stride >= (it.is_transposed ? rows : columns);
    };
    if (!is_wide_enough(call.a, call.rows, call.depth) || !is_wide_enough(call.b, call.depth, call.columns) ||
        !is_wide_enough(call.y, call.rows, call.columns) || call.y.is_transposed)
      return machine_->fail("a matrix's stride is invalid");
    return std::make_shared<Call>(call);
  }

  Result<std::shared_ptr<const LibraryCall>> prepare(const ConvolutionCall& call) override {
    for (const Slide& it : {call.down, call.across}) {
      if (it.output != 1 + (it.input + 2 * it.pad_begin - (it.kernel - 1) * it.dilation - 1) / it.stride)
        return machine_->fail("a convolution's output has the wrong size");
    }
    return std::make_shared<Call>(call);
  }

  bool has_failed() const override { return machine_->has_failed; }

  Status recover() override {
    const std::lock_guard lock(machine_->mutex);
    machine_->has_failed = false;
    return machine_->check_health();
  }

 private:
  // Full of NaN, for whatever reads it before writing.
  Result<Memory> take(size_t bytes, uintptr_t bit) {
    const std::lock_guard lock(machine_->mutex);
    CUELIGHT_TRY(machine_->check_health());
    void* block = nullptr;
    if (bytes > kGpuBytes || posix_memalign(&block, kGpuAlignment, std::max<size_t>(bytes, 1)) != 0)
      return unavailable("the simulated GPU is out of memory");
    std::memset(block, 0xff, bytes);
    const uintptr_t start = reinterpret_cast<uintptr_t>(block) | bit;
    machine_->blocks[start] = start + bytes;
    const int64_t counted = bit ? bytes : 0;
    cuelight_simulation.bytes_held += counted;
    return Memory(reinterpret_cast<std::byte*>(start), [=, machine = machine_](std::byte*) {
      const std::lock_guard freeing(machine->mutex);
      machine->blocks.erase(start);
      cuelight_simulation.bytes_held -= counted;
      std::free(block);
    });
  }

  std::shared_ptr<Machine> machine_ = std::make_shared<Machine>();
  Facts facts_{"simulated", 5, 1, size_t{3} << 30};
};

}  // namespace

extern "C" [[gnu::visibility("default")]] void CUELIGHT_OPEN_GPU(int /*number*/,
                                                                 Result<std::shared_ptr<Gpu>>& opened) {
  // For a test of another process, which cannot reach the controls.
  if (const char* kernels = std::getenv("CUELIGHT_SIMULATED_LIFE")) {
    cuelight_simulation.kernels_until_fault = std::stoll(kernels);
    cuelight_simulation.faults_stick = true;
  }
  opened = std::make_shared<SimulatedGpu>();
}

}  // namespace cuelight::test
