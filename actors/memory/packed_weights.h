#pragma once

#include "cuelight/actors/memory/block_allocator.h"
#include "cuelight/actors/memory/device_memory.h"
#include "cuelight/runtime/support/file.h"

namespace cuelight {

// Where one binder's packed weights lie, and what they and the plain ones that it reads count for.
class PackedWeightSpace final : public WeightSpace, public std::enable_shared_from_this<PackedWeightSpace> {
 public:
  struct Backing {
    DeviceMemory& shared;
    DeviceMemory::Claim claim;
    size_t least_claim = 0;
    std::span<std::byte> block;  // The caller's, if any. What lies in it does not count against the cap.
    std::shared_ptr<UsageCounter> usage;                   // The model's.
    std::vector<std::shared_ptr<const MappedFile>> files;  // Where its plain weights lie.
  };

  // With no backing, it only measures.
  explicit PackedWeightSpace(std::optional<Backing> backing = {});

  Result<std::shared_ptr<const std::byte>> place(size_t bytes, const Fill& fill) override;
  Status count_plain(size_t bytes) override { return count(0, bytes); }
  void release_plain(std::span<const std::byte> plain) override;
  // Waits for a weight that is being packed. From then on it only measures.
  void close();

  size_t packed_bytes() const { return packed_bytes_; }
  size_t plain_bytes() const { return plain_bytes_; }

 private:
  // Changes the two counts, and the claim with them.
  Status count(ptrdiff_t more_packed, ptrdiff_t more_plain);
  Result<std::shared_ptr<std::byte>> take(size_t bytes);
  Result<std::shared_ptr<std::byte>> take_from_chunks(size_t bytes);

  // Handlers free weights, and may not wait for packing, so there are two. To change `backing_` takes both.
  std::mutex packing_mutex_;
  std::mutex counting_mutex_;
  std::optional<Backing> backing_;
  std::shared_ptr<BlockAllocator> block_;
  std::vector<std::weak_ptr<BlockAllocator>> chunks_;
  std::atomic<size_t> packed_bytes_ = 0;
  std::atomic<size_t> plain_bytes_ = 0;
};

}  // namespace cuelight
