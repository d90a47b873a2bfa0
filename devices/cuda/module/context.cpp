#include "cuelight/devices/cuda/module/context.h"

#include <cuda.h>

#include "cuelight/devices/cuda/module/launch.h"

namespace cuelight::cuda {
namespace {

template <class Function>
Function* driver_function(const char* name) {
  constexpr unsigned kFirstCuda13 = 13000;  // A driver may be older than the toolkit.
  void* found = nullptr;
  cudaGetDriverEntryPointByVersion(name, &found, kFirstCuda13, cudaEnableDefault, nullptr);
  return reinterpret_cast<Function*>(found);
}

// Callers lend their threads, and may use another GPU themselves. To go back with cudaSetDevice() would make
// a context on GPU 0 for a thread that had none. In the usual mode, a host's capture on any thread would
// forbid our allocations and waits.
class CurrentGpu {
 public:
  explicit CurrentGpu(int number) {
    static auto* const get = driver_function<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
    if (get) get(&before_);
    result = cudaSetDevice(number);
    cudaThreadExchangeStreamCaptureMode(&mode_);
  }
  CurrentGpu(const CurrentGpu&) = delete;
  CurrentGpu& operator=(const CurrentGpu&) = delete;
  ~CurrentGpu() {
    static auto* const set = driver_function<decltype(cuCtxSetCurrent)>("cuCtxSetCurrent");
    cudaThreadExchangeStreamCaptureMode(&mode_);
    if (set && before_) set(before_);
  }

  cudaError_t result;

 private:
  CUcontext before_ = nullptr;
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

}  // namespace

Result<std::shared_ptr<Context>> Context::open(int number) {
  auto context = std::make_shared<Context>(number);
  CUELIGHT_TRY(context->use([&] { return context->create_handles(); }));
  return context;
}

Status Context::create_handles() {
  CUELIGHT_TRY(check(find_kernels(), "loading cuelight's kernels"));
  CUELIGHT_TRY(check(cudaStreamCreateWithFlags(&utility_stream, cudaStreamNonBlocking), "making a stream"));
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  properties.location.id = number;
  CUELIGHT_TRY(check(cudaMemPoolCreate(&pool, &properties), "making a memory pool"));
  CUELIGHT_TRY(check(cublasLtCreate(&cublas), "starting cuBLASLt"));
  return check(cudnnCreate(&cudnn), "starting cuDNN");
}

Context::~Context() {
  use_in_destructor([this] {
    if (cudnn) cudnnDestroy(cudnn);
    if (cublas) cublasLtDestroy(cublas);
    if (utility_stream) cudaStreamSynchronize(utility_stream);
    if (utility_stream) cudaStreamDestroy(utility_stream);
    if (pool) cudaMemPoolDestroy(pool);
  });
}

Status Context::use(const std::function<Status()>& work) {
  const CurrentGpu current(number);
  CUELIGHT_TRY(check(current.result, "choosing it"));
  return work();
}

void Context::use_in_destructor(const std::function<void()>& work) {
  std::ignore = use([&] {
    work();
    return Status();
  });
}

Failure Context::fail(std::string_view doing, const char* why) {
  if (!is_capturing) has_failed = true;
  // After a fault in a kernel every call fails, and by NVIDIA's manual only a new process helps.
  const bool is_lost = utility_stream && cudaStreamSynchronize(utility_stream) != cudaSuccess;
  return unavailable("cuda:{} failed in {}: {}{}", number, doing, why,
                     is_lost ? "; after that, CUDA needs the process to start again" : "");
}

Status Context::check(cudaError_t result, std::string_view doing) {
  if (result == cudaSuccess) return {};
  cudaGetLastError();  // Clears it, unless it has broken the context.
  if (result == cudaErrorMemoryAllocation)
    return unavailable("cuda:{} is out of memory in {}", number, doing);
  return fail(doing, cudaGetErrorString(result));
}

Status Context::check(cublasStatus_t result, std::string_view doing) {
  if (result == CUBLAS_STATUS_SUCCESS) return {};
  if (result == CUBLAS_STATUS_ALLOC_FAILED) return check(cudaErrorMemoryAllocation, doing);
  if (result == CUBLAS_STATUS_NOT_SUPPORTED) return unsupported("cuBLASLt does not support it, in {}", doing);
  return fail(doing, cublasLtGetStatusString(result));
}

Status Context::check(cudnnStatus_t result, std::string_view doing) {
  if (result == CUDNN_STATUS_SUCCESS) return {};
  if (result == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED ||
      result == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED)
    return check(cudaErrorMemoryAllocation, doing);
  // No other shape or algorithm mends these, and no restart of the device does.
  if (result >= CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDA_DRIVER &&
      result <= CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE) {
    return unavailable("cuDNN lacks a library, or does not suit the driver, CUDA or cuda:{}, in {}: {}",
                       number, doing, cudnnGetErrorString(result));
  }
  if (CUDNN_STATUS_CATEGORY(result) == CUDNN_STATUS_NOT_SUPPORTED)
    return unsupported("cuDNN does not support it, in {}: {}", doing, cudnnGetErrorString(result));
  return fail(doing, cudnnGetErrorString(result));
}

}  // namespace cuelight::cuda
