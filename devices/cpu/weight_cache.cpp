#include "cuelight/devices/cpu/weight_cache.h"

#include <fmt/format.h>
#include <xxhash.h>

#include "cuelight/runtime/support/work_limits.h"

namespace cuelight::cpu {

std::string WeightCache::key_of(const Tensor& constant, ValueId weight_id) {
  if (weight_id != kNoValue)
    return fmt::format("/{}#{}", to_string(constant.type()), fmt::ptr(constant.data()));
  const XXH128_hash_t hash = XXH3_128bits(constant.data(), constant.bytes().size());
  return fmt::format("/{}={:x}.{:x}", to_string(constant.type()), hash.high64, hash.low64);
}

Result<PackedWeights> WeightCache::pack_unshared(size_t bytes, const Fill& fill) {
  CUELIGHT_ASSIGN(Tensor block, Tensor::allocate({DType::kUint8, {static_cast<int64_t>(bytes)}}));
  std::fill_n(block.mutable_data(), bytes, std::byte{0});
  fill(block.mutable_data());
  return PackedWeights(std::make_shared<Tensor>(block), block.data());
}

Result<PackedWeights> WeightCache::find_or_pack(const std::string& key, size_t bytes, const Fill& fill) {
  const std::lock_guard lock(mutex_);
  if (packed_.size() >= sweep_at_) {
    std::erase_if(packed_, [](const auto& entry) { return entry.second.expired(); });
    sweep_at_ = 2 * packed_.size() + 1;
  }
  std::weak_ptr<const std::byte>& entry = packed_[key];
  if (PackedWeights found = entry.lock()) return found;
  const Fill zero_and_fill = [&](std::byte* block) {
    if (!fill_with_zeros({block, bytes})) return;
    const std::function<Status()> stop_check = check_stop;
    const StopScope stop_scope(stop_check);
    try {
      fill(block);
    } catch (const Stopped&) {  // The check below fails too.
    }
  };
  CUELIGHT_ASSIGN(PackedWeights block,
                  space_ ? space_->place(bytes, zero_and_fill) : pack_unshared(bytes, fill));
  CUELIGHT_TRY(check_stop());
  entry = block;
  return block;
}

std::shared_ptr<const void> WeightCache::find(const std::string& key) {
  const std::lock_guard lock(mutex_);
  const auto entry = packed_.find(key);
  return entry == packed_.end() ? nullptr : entry->second.lock();
}

void WeightCache::remember(const std::string& key, const std::shared_ptr<const void>& shared) {
  const std::lock_guard lock(mutex_);
  packed_[key] = std::static_pointer_cast<const std::byte>(shared);
}

void WeightCache::inherit(WeightCache& parents) {
  // It is locked for ever if the fork came while a weight was being packed.
  if (const std::unique_lock lock(parents.mutex_, std::try_to_lock); lock) packed_ = parents.packed_;
}

void WeightCache::release_plain(const Tensor& packed) const {
  if (space_) space_->release_plain(packed.bytes());
}

Status WeightCache::note_plain(const Tensor& weight) {
  const std::lock_guard lock(mutex_);
  if (!space_ || plain_.contains(weight.data())) return {};
  CUELIGHT_TRY(space_->count_plain(weight.bytes().size()));
  plain_.insert(weight.data());
  return {};
}

}  // namespace cuelight::cpu
