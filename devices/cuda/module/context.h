#pragma once

#include <cublasLt.h>
#include <cuda_runtime_api.h>
#include <cudnn.h>

#include <atomic>
#include <mutex>

#include "cuelight/devices/cuda/gpu.h"

namespace cuelight::cuda {

// A GPU's primary context, and what one device keeps in it. All that is made in it holds it, and touches CUDA
// only through use().
class Context {
 public:
  static Result<std::shared_ptr<Context>> open(int number);
  explicit Context(int number) : number(number) {}
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  // Calls `work` with this GPU current.
  Status use(const std::function<Status()>& work);
  // For destructors.
  void use_in_destructor(const std::function<void()>& work);

  // Inside use(). An error that is neither a lack of memory nor of support counts as a failure of the device.
  Status check(cudaError_t result, std::string_view doing);
  Status check(cublasStatus_t result, std::string_view doing);
  Status check(cudnnStatus_t result, std::string_view doing);

  // Meanwhile no error of this thread is a failure: the work is queued again, and a real one shows then.
  static inline thread_local bool is_capturing = false;

  const int number;
  std::atomic<bool> has_failed = false;
  cudaMemPool_t pool = nullptr;
  std::atomic<int64_t> allocated_bytes = 0;  // Of that.
  cudaStream_t utility_stream = nullptr;     // For allocations, and copies outside runs.
  cublasLtHandle_t cublas = nullptr;
  std::mutex cudnn_mutex;
  cudnnHandle_t cudnn = nullptr;  // Only for choosing algorithms: each queue has its own.

 private:
  Status create_handles();
  Failure fail(std::string_view doing, const char* why);
};

// What the module's calls to its libraries have in common.
class PreparedCall : public LibraryCall {
 public:
  // Inside use().
  virtual Status run(const Operands& operands, cudaStream_t stream, cudnnHandle_t cudnn) const = 0;
};

Result<std::shared_ptr<const LibraryCall>> prepare_product(const std::shared_ptr<Context>& context,
                                                           const ProductCall& call);
Result<std::shared_ptr<const LibraryCall>> prepare_convolution(const std::shared_ptr<Context>& context,
                                                               const ConvolutionCall& call);
Result<std::unique_ptr<GpuQueue>> make_stream(const std::shared_ptr<Context>& context);
Result<std::unique_ptr<GpuEvent>> make_cuda_event(const std::shared_ptr<Context>& context);

}  // namespace cuelight::cuda
