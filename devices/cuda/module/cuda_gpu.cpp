#include "cuelight/devices/cuda/module/context.h"

namespace cuelight::cuda {
namespace {

std::string version_text(int version) { return fmt::format("{}.{}", version / 1000, version % 1000 / 10); }

Status check_presence(int number) {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0) return unavailable("no NVIDIA driver is installed");
  int count = 0;
  const cudaError_t result = cudaGetDeviceCount(&count);
  if (result == cudaErrorInsufficientDriver) {
    return unavailable("the NVIDIA driver is for CUDA {}, and this needs {}", version_text(driver),
                       version_text(CUDART_VERSION));
  }
  if (result == cudaErrorNoDevice) return unavailable("the NVIDIA driver finds no GPU");
  if (result != cudaSuccess) return unavailable("CUDA cannot start: {}", cudaGetErrorString(result));
  return number < count ? Status() : unavailable("the GPUs here are numbered 0 to {}", count - 1);
}

// At a wait, the pool gives back what it holds past its threshold, which counts what is in use too.
cudaError_t trim_pool(Context& context, int64_t change) {
  constexpr int64_t kSpareBytes = int64_t{256} << 20;  // For the state tensors that each token replaces.
  uint64_t threshold = (context.allocated_bytes += change) + kSpareBytes;
  const cudaError_t result =
      cudaMemPoolSetAttribute(context.pool, cudaMemPoolAttrReleaseThreshold, &threshold);
  return result == cudaSuccess ? cudaStreamSynchronize(context.utility_stream) : result;
}

class CudaGpu final : public Gpu {
 public:
  static Result<std::shared_ptr<Gpu>> open(int number) {
    CUELIGHT_TRY(check_presence(number));
    CUELIGHT_ASSIGN(std::shared_ptr<Context> context, Context::open(number));
    cudaDeviceProp gpu{};
    CUELIGHT_TRY(context->use(
        [&] { return context->check(cudaGetDeviceProperties(&gpu, number), "describing itself"); }));
    // A multiprocessor has 64 or 128 lanes at some 1.5 GHz, and memory is sized to match.
    Facts facts{fmt::format("{}, cuBLASLt {}, cuDNN {}", gpu.name, cublasLtGetVersion(), cudnnGetVersion()),
                100.0 * gpu.multiProcessorCount, 10.0 * gpu.multiProcessorCount, gpu.totalGlobalMem};
    return std::make_shared<CudaGpu>(std::move(context), std::move(facts));
  }

  CudaGpu(std::shared_ptr<Context> context, Facts facts)
      : context_(std::move(context)), facts_(std::move(facts)) {}

  const Facts& facts() const override { return facts_; }

  // From a pool, as cudaFree() would wait for every run on the GPU.
  Result<Memory> allocate(size_t bytes) override {
    const auto give_back = [context = context_, bytes](std::byte* freed) {
      context->use_in_destructor([&] {
        cudaFreeAsync(freed, context->utility_stream);
        trim_pool(*context, -static_cast<int64_t>(bytes));
      });
    };
    Memory memory;
    CUELIGHT_TRY(context_->use([&] {
      void* start = nullptr;
      cudaError_t result = cudaMallocFromPoolAsync(&start, std::max<size_t>(bytes, 1), context_->pool,
                                                   context_->utility_stream);
      if (result == cudaSuccess) {
        result = trim_pool(*context_, bytes);  // Other streams may use it only after that wait.
        memory.reset(static_cast<std::byte*>(start), give_back);
      }
      return context_->check(result, fmt::format("allocating {} bytes", bytes));
    }));
    return memory;
  }

  // With unified addressing, kernels reach it by the host's address.
  Result<Memory> allocate_pinned(size_t bytes) override {
    void* start = nullptr;
    CUELIGHT_TRY(context_->use([&] {
      return context_->check(cudaHostAlloc(&start, bytes, cudaHostAllocMapped),
                             fmt::format("pinning {} bytes of the host's", bytes));
    }));
    return Memory(static_cast<std::byte*>(start), [context = context_](std::byte* freed) {
      context->use_in_destructor([&] { cudaFreeHost(freed); });
    });
  }

  Status copy_now(void* to, const void* from, size_t bytes) override {
    return context_->use([&] {
      const cudaError_t result =
          cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, context_->utility_stream);
      return context_->check(result == cudaSuccess ? cudaStreamSynchronize(context_->utility_stream) : result,
                             "a copy");
    });
  }

  Result<std::unique_ptr<GpuQueue>> make_queue() override { return make_stream(context_); }
  Result<std::unique_ptr<GpuEvent>> make_event() override { return make_cuda_event(context_); }
  Result<std::shared_ptr<const LibraryCall>> prepare(const ProductCall& call) override {
    return prepare_product(context_, call);
  }
  Result<std::shared_ptr<const LibraryCall>> prepare(const ConvolutionCall& call) override {
    return prepare_convolution(context_, call);
  }

  bool has_failed() const override { return context_->has_failed; }

  // Without a reset, which would take the GPU from a host that uses it.
  Status recover() override {
    CUELIGHT_TRY(context_->use(
        [&] { return context_->check(cudaStreamSynchronize(context_->utility_stream), "recovering"); }));
    context_->has_failed = false;
    return {};
  }

 private:
  std::shared_ptr<Context> context_;
  Facts facts_;
};

}  // namespace

extern "C" [[gnu::visibility("default")]] void CUELIGHT_OPEN_GPU(int number,
                                                                 Result<std::shared_ptr<Gpu>>& opened) {
  opened = CudaGpu::open(number);
}

}  // namespace cuelight::cuda
