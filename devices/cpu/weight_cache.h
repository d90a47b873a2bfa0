#pragma once

#include <mutex>
#include <string>
#include <unordered_map>
#include <unordered_set>

#include "cuelight/devices/cpu/kernel.h"
#include "cuelight/devices/device.h"

namespace cuelight::cpu {

// One model's packed weights. Each lives as long as a kernel holds it.
class WeightCache {
 public:
  using Fill = WeightSpace::Fill;

  explicit WeightCache(std::shared_ptr<WeightSpace> space = nullptr) : space_(std::move(space)) {}

  // Tells constants apart: a model's weight by its address, which all its stages share, and one that the
  // compiler computed by its content.
  static std::string key_of(const Tensor& constant, ValueId weight_id);
  static Result<PackedWeights> pack_unshared(size_t bytes, const Fill& fill);

  Result<PackedWeights> find_or_pack(const std::string& key, size_t bytes, const Fill& fill);
  // For what is not packed, but shared in the same way. Null unless a kernel holds it.
  std::shared_ptr<const void> find(const std::string& key);
  void remember(const std::string& key, const std::shared_ptr<const void>& shared);
  // In a forked child, where the parent's kernels never end.
  void inherit(WeightCache& parents);
  void release_plain(const Tensor& packed) const;
  // A kernel reads this weight where it is.
  Status note_plain(const Tensor& weight);

 private:
  std::shared_ptr<WeightSpace> space_;
  std::mutex mutex_;
  std::unordered_map<std::string, std::weak_ptr<const std::byte>> packed_;
  size_t sweep_at_ = 0;
  std::unordered_set<const std::byte*> plain_;
};

}  // namespace cuelight::cpu
