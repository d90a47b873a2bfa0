// The CUDA runtime's devices, errors and memory.

#include "machine.h"

#include <cuda.h>

#include <cstdio>
#include <cstring>
#include <map>
#include <string_view>
#include <utility>

struct CUmemPoolHandle_st {};

namespace cuelight::mock {
namespace {

constexpr size_t kLargestBlock = size_t{64} << 20;  // So that a test can run out.
constexpr size_t kBlockAlignment = 256;

struct Owned {
  std::shared_ptr<void> object;
  size_t bytes = 0;
  int gpu = 0;
  bool is_ready = true;
};

// Never destroyed, as a device may outlive this file's statics.
auto& owned = *new std::map<const void*, Owned>;
bool has_faulted = false;
thread_local int current_gpu = -1;
thread_local cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;

// Full of NaN, for whatever reads it before writing.
cudaError_t make_block(void** start, size_t bytes) {
  if (const cudaError_t error = fate(cudaErrorMemoryAllocation)) return error;
  if (bytes > kLargestBlock || posix_memalign(start, kBlockAlignment, bytes) != 0)
    return cudaErrorMemoryAllocation;
  std::memset(*start, 0xff, bytes);
  adopt({*start, std::free}, bytes);
  return cudaSuccess;
}

// A context's handle is its GPU's number, plus one.
CUresult get_context(CUcontext* context) {
  *context = reinterpret_cast<CUcontext>(intptr_t{current_gpu + 1});
  return CUDA_SUCCESS;
}

CUresult set_context(CUcontext context) {
  current_gpu = static_cast<int>(reinterpret_cast<intptr_t>(context)) - 1;
  return CUDA_SUCCESS;
}

}  // namespace

std::unique_lock<std::recursive_mutex> hold_machine() {
  static std::recursive_mutex mutex;
  return std::unique_lock(mutex);
}

bool obeys(bool is_so, const char* rule) {
  if (is_so) return true;
  ++mock_misuses;
  std::fprintf(stderr, "mocked CUDA: this rule was broken: %s\n", rule);
  return false;
}

cudaError_t fate(cudaError_t likely) {
  has_faulted &= mock_kernels_fault != 0;
  if (has_faulted) return cudaErrorIllegalAddress;
  return mock_calls_until_error-- == 0 ? likely : cudaSuccess;
}

void fault() { has_faulted = true; }

void adopt(std::shared_ptr<void> object, size_t bytes) {
  const void* address = object.get();
  owned[address] = {std::move(object), bytes, current_gpu};
  ++mock_held;
}

bool is_usable(const void* handle) {
  const auto found = owned.find(handle);
  return obeys(found != owned.end(), "a handle is used between its making and its one destruction") &&
         obeys(found->second.gpu == current_gpu, "a handle is used with its own GPU current");
}

cudaError_t destroy(const void* handle) {
  const auto lock = hold_machine();
  if (!is_usable(handle)) return cudaErrorInvalidResourceHandle;
  owned.erase(handle);
  --mock_held;
  return cudaSuccess;
}

bool reaches(const void* address, size_t bytes) {
  const auto after = owned.upper_bound(address);
  if (after == owned.begin()) return false;
  const auto& [start, block] = *std::prev(after);
  return reinterpret_cast<uintptr_t>(address) + bytes <= reinterpret_cast<uintptr_t>(start) + block.bytes &&
         block.gpu == current_gpu &&
         obeys(block.is_ready, "memory is used after its stream has allocated it");
}

bool is_aligned(const void* address, size_t bytes) {
  return reinterpret_cast<uintptr_t>(address) % bytes == 0;
}

bool may_block() {
  return obeys(capture_mode == cudaStreamCaptureModeRelaxed, "only a relaxed thread blocks during a capture");
}

}  // namespace cuelight::mock

using namespace cuelight::mock;

int mock_exchange_gpu(int number) { return std::exchange(current_gpu, number); }

cudaError_t cudaDriverGetVersion(int* version) {
  *version = mock_driver_version;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  if (mock_driver_version / 1000 < CUDART_VERSION / 1000) return cudaErrorInsufficientDriver;
  *count = mock_gpus;
  return *count > 0 ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaSetDevice(int number) {
  if (!obeys(number >= 0 && number < mock_gpus, "a GPU that is chosen exists")) return cudaErrorInvalidDevice;
  current_gpu = number;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*number*/) {
  const auto lock = hold_machine();
  *properties = {.name = "mocked", .totalGlobalMem = size_t{4} << 30, .multiProcessorCount = 1};
  return fate();
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned /*version*/,
                                             unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* /*found*/) {
  *function = std::string_view(name) == "cuCtxGetCurrent"   ? reinterpret_cast<void*>(get_context)
              : std::string_view(name) == "cuCtxSetCurrent" ? reinterpret_cast<void*>(set_context)
                                                            : nullptr;
  return cudaSuccess;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return cudaSuccess;
}

// Each call has returned its own error, and no other is kept.
cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
  const bool is_valid = properties->allocType == cudaMemAllocationTypePinned &&
                        properties->location.type == cudaMemLocationTypeDevice &&
                        properties->location.id == current_gpu;
  return obeys(is_valid, "a pool is of its GPU's pinned memory") ? make(pool) : cudaErrorInvalidValue;
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, cudaMemPoolAttr /*name*/, void* /*value*/) {
  const auto lock = hold_machine();
  return is_usable(pool) ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaMemPoolDestroy(cudaMemPool_t pool) { return destroy(pool); }

cudaError_t cudaMallocFromPoolAsync(void** start, size_t bytes, cudaMemPool_t pool, cudaStream_t stream) {
  const auto lock = hold_machine();
  if (!is_usable(pool)) return cudaErrorInvalidValue;
  if (const cudaError_t error = make_block(start, bytes)) return error;
  owned[*start].is_ready = false;
  const cudaError_t error = enqueue(stream, [block = *start] {
    if (owned.contains(block)) owned[block].is_ready = true;
  });
  if (error) destroy(*start);
  return error;
}

// At once, as nothing makes it wait for other streams' work.
cudaError_t cudaFreeAsync(void* start, cudaStream_t stream) {
  const auto lock = hold_machine();
  return is_usable(stream) ? destroy(start) : cudaErrorInvalidValue;
}

cudaError_t cudaHostAlloc(void** start, size_t bytes, unsigned /*flags*/) {
  const auto lock = hold_machine();
  return may_block() ? make_block(start, bytes) : cudaErrorStreamCaptureUnsupported;
}

cudaError_t cudaFreeHost(void* start) {
  return may_block() ? destroy(start) : cudaErrorStreamCaptureUnsupported;
}
