#include "cuelight/actors/worker/weight_store.h"

#include "cuelight/actors/link/digest.h"
#include "cuelight/actors/system/log.h"
#include "cuelight/runtime/plan/plan.h"
#include "cuelight/runtime/support/work_limits.h"

namespace cuelight {
namespace {

// Each is a mapping, of which a process may have 65,530, and has its digests in memory.
constexpr size_t kMostUnusedBatches = 4096;

}  // namespace

Result<std::shared_ptr<const WeightBatch>> WeightBatch::make(std::span<const Tensor> tensors,
                                                             std::span<const std::string> digests,
                                                             const Log& log) {
  WeightBlock block;
  std::vector<uint64_t> offsets;
  for (size_t index = 0; index < tensors.size(); ++index) {
    CUELIGHT_ASSIGN(const std::string digest, digest_of_weight(tensors[index].bytes()));
    if (digest != digests[index]) return invalid("a weight does not match its digest");
    offsets.push_back(block.add(tensors[index].bytes()));
  }
  auto batch = std::make_shared<WeightBatch>();
  batch->bytes = block.size();
  if (auto file = MappedFile::spill(block.pieces())) {
    batch->file = std::move(*file);
  } else {
    CUELIGHT_TRY(check_stop());
    log.write(LogLevel::kWarning, "{} bytes of plain weights stay in memory: {}", batch->bytes,
              file.error().message);
  }
  for (size_t index = 0; index < tensors.size(); ++index) {
    const Tensor& sent = tensors[index];
    batch->by_digest[digests[index]] =
        batch->file ? Tensor(sent.type(), batch->file->bytes().data() + offsets[index], batch->file) : sent;
  }
  return batch;
}

std::shared_ptr<const WeightBatch> WeightStore::find(const std::string& digest) const {
  const auto found = by_digest_.find(digest);
  return found == by_digest_.end() ? nullptr : found->second.lock();
}

void WeightStore::add(std::shared_ptr<const WeightBatch> batch) {
  for (const auto& [digest, tensor] : batch->by_digest) {
    by_digest_.emplace(digest, batch);
    received_bytes_ += tensor.bytes().size();
  }
  batches_.push_front(std::move(batch));
}

void WeightStore::trim() {
  const auto unused = std::stable_partition(batches_.begin(), batches_.end(),
                                            [](const auto& batch) { return batch.use_count() > 1; });
  size_t bytes = 0;
  size_t count = 0;
  const auto first_dropped = std::find_if(unused, batches_.end(), [&](const auto& batch) {
    bytes += batch->bytes;
    if (batch->file) batch->file->release_pages();
    return bytes > most_unused_bytes_ || ++count > kMostUnusedBatches;
  });
  if (first_dropped == batches_.end()) return;
  batches_.erase(first_dropped, batches_.end());
  std::erase_if(by_digest_, [](const auto& entry) { return entry.second.expired(); });
}

size_t WeightStore::cached_bytes() const {
  size_t bytes = 0;
  for (const auto& batch : batches_) bytes += batch->bytes;
  return bytes;
}

}  // namespace cuelight
