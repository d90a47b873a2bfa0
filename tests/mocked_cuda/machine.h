#pragma once

#include <bit>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>

#include "controls.h"

// The device `mocked:N` is the CUDA module's own code, with the calls that need a GPU replaced by those of
// this folder. Descriptors are made and read by NVIDIA's libraries.

namespace cuelight::mock {

// Held throughout each call.
[[nodiscard]] std::unique_lock<std::recursive_mutex> hold_machine();

// If not, that is a misuse.
bool obeys(bool is_so, const char* rule);

// How a call that can fail goes: it has the error of an earlier fault, or `likely` if it is the test's pick.
cudaError_t fate(cudaError_t likely = cudaErrorUnknown);
void fault();

// A handle or block belongs to the GPU that is current when it is made, and is used only with that current.
void adopt(std::shared_ptr<void> object, size_t bytes = 0);
bool is_usable(const void* handle);
cudaError_t destroy(const void* handle);

template <class T>
cudaError_t make(T** handle, T value = {}) {
  const auto lock = hold_machine();
  if (const cudaError_t error = fate(cudaErrorMemoryAllocation)) return error;
  auto object = std::make_shared<T>(std::move(value));
  *handle = object.get();
  adopt(std::move(object));
  return cudaSuccess;
}

// Whether the current GPU can reach all of that now.
bool reaches(const void* address, size_t bytes = 1);
bool is_aligned(const void* address, size_t bytes);
// Waits and allocations are forbidden while any thread captures in the usual mode, as a host program's may.
bool may_block();

// It is done only once something waits for it, or is recorded if the stream is capturing.
cudaError_t enqueue(cudaStream_t stream, std::function<void()> task);

// With the 10 bits of significand that a tensor core keeps.
inline float as_tf32(float value) { return std::bit_cast<float>(std::bit_cast<uint32_t>(value) & ~0x1fffU); }

}  // namespace cuelight::mock
