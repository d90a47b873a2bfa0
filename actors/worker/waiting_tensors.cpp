#include "cuelight/actors/worker/waiting_tensors.h"

#include "cuelight/actors/memory/device_memory.h"
#include "cuelight/runtime/support/file.h"

namespace cuelight {

Result<Tensor> WaitingTensors::admit(const Tensor& tensor) {
  constexpr size_t kLeastCountedBytes = size_t{64} << 10;  // A smaller one is not worth a mapping.
  const std::span<const std::byte> bytes = tensor.bytes();
  if (bytes.size() < kLeastCountedBytes || !tensor.data() || !tensor.is_on_host()) return tensor;
  if (in_memory_->read().bytes <= most_bytes_) {
    const auto owner = std::make_shared<Tensor>(tensor);
    return Tensor(tensor.type(), tensor.data(),
                  counted({owner, owner->mutable_data()}, bytes.size(), in_memory_));
  }
  const auto file = MappedFile::spill({&bytes, 1});
  if (!file) return within("the memory cap leaves no room for a tensor that waits", file.error());
  return Tensor(tensor.type(), (*file)->bytes().data(), *file);
}

}  // namespace cuelight
