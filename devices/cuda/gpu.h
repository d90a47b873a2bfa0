#pragma once

#include <functional>
#include <memory>

#include "cuelight/devices/cuda/kernels/all.h"
#include "cuelight/messages/result.h"

// All that the device needs of a GPU. module/ has this from CUDA, in a library that is loaded on demand, and
// the tests have it from a simulation. Calls are safe from any thread, but a queue has one user at a time.

namespace cuelight::cuda {

// y = alpha a b + addend + bias, for each matrix of a batch, with sums in float32. The operands are y, a, b,
// and perhaps the bias, which has an element for each column, and the addend, which is laid out like y and
// may be it. All start at multiples of 64 bytes.
struct ProductCall {
  static constexpr int64_t kMostBatch = 65535;  // The most blocks along a grid's last axis.

  // Row-major, or if transposed column-major. Strides are in elements.
  struct Matrices {
    bool is_transposed = false;
    int64_t stride = 0;
    int64_t batch_stride = 0;
  };

  DType dtype = DType::kFloat32;  // Or float16.
  int64_t batch = 1, rows = 0, depth = 0, columns = 0;
  Matrices a, b, y;  // The last is not transposed.
  float alpha = 1;
  bool has_bias = false, has_addend = false;
};

// Of channels-last maps, with sums in float32. The operands are y, x and the weights, which are [filters,
// down, across, channels of a group]. Each axis has its pad_begin at both ends.
struct ConvolutionCall {
  DType dtype = DType::kFloat32;                              // Or float16.
  int64_t images = 0, groups = 1, channels = 0, filters = 0;  // Of all groups together.
  Slide down, across;
  bool adds_to_output = false;
};

// One of those, ready for any queue. Its last operand is its workspace, at a multiple of kGpuAlignment.
class LibraryCall {
 public:
  virtual ~LibraryCall() = default;
  virtual size_t workspace_bytes() const = 0;
};
constexpr int kWorkspaceOperand = kMostOperands - 1;
constexpr size_t kGpuAlignment = 256;
constexpr size_t gpu_aligned(size_t bytes) { return bytes + -bytes % kGpuAlignment; }

class GpuEvent {
 public:
  virtual ~GpuEvent() = default;
};

// Work that has been recorded, with its addresses.
class GpuGraph {
 public:
  virtual ~GpuGraph() = default;
};

// Its work is done in order, at any time up to the end of finish(). A fault may show in any later call.
class GpuQueue {
 public:
  virtual ~GpuQueue() = default;

  // Each side is the GPU's memory or pinned memory.
  virtual Status copy(void* to, const void* from, size_t bytes) = 0;
  virtual Status launch(const Kernel& kernel, const Operands& operands) = 0;
  virtual Status call(const LibraryCall& call, const Operands& operands) = 0;
  // What `enqueue` does with those three is recorded, and not done. Null if that did not work, which other
  // threads of the process can cause, and is no failure.
  virtual std::unique_ptr<GpuGraph> capture(const std::function<Status()>& enqueue) = 0;
  virtual Status replay(const GpuGraph& graph) = 0;
  virtual Status signal(GpuEvent& event) = 0;
  // For the latest signal() that has been called.
  virtual Status await(const GpuEvent& event) = 0;
  virtual Status finish() = 0;
};

// What it gives out may outlive it.
class Gpu {
 public:
  struct Facts {
    std::string kernels;  // The hardware and the libraries, which between them decide the bits.
    double multiply_adds_per_nanosecond = 1;
    double bytes_per_nanosecond = 1;
    size_t memory_bytes = 0;
  };
  using Memory = std::shared_ptr<std::byte>;

  virtual ~Gpu() = default;

  virtual const Facts& facts() const = 0;
  // At a multiple of kGpuAlignment. No queue may still need it when it is freed.
  virtual Result<Memory> allocate(size_t bytes) = 0;
  // Host memory that queues and kernels can reach.
  virtual Result<Memory> allocate_pinned(size_t bytes) = 0;
  // Between the GPU's memory and any of the host's.
  virtual Status copy_now(void* to, const void* from, size_t bytes) = 0;
  virtual Result<std::unique_ptr<GpuQueue>> make_queue() = 0;
  virtual Result<std::unique_ptr<GpuEvent>> make_event() = 0;
  // kUnsupported where the library has no way to do it.
  virtual Result<std::shared_ptr<const LibraryCall>> prepare(const ProductCall& call) = 0;
  virtual Result<std::shared_ptr<const LibraryCall>> prepare(const ConvolutionCall& call) = 0;

  // After any error but those two and a lack of memory, until recover() has worked.
  virtual bool has_failed() const = 0;
  // Its memory is kept. It fails if the GPU is of no more use to this process.
  virtual Status recover() = 0;
};

// A module exports one of these by that name, which changes with any header of this folder or kernels/.
using OpenGpu = void(int number, Result<std::shared_ptr<Gpu>>& opened);
#define CUELIGHT_OPEN_GPU cuelight_open_gpu_4

}  // namespace cuelight::cuda
