#include "cuelight/actors/api/cache_writes.h"

#include "cuelight/runtime/support/round_up.h"
#include "cuelight/runtime/support/size_text.h"

namespace cuelight {
namespace {

// A cache grows by a share of its length, so that moving it costs little for each row. The spare rows count
// against a memory cap, so under one they are fewer.
int64_t capacity_for(int64_t rows, size_t memory_cap) {
  return memory_cap == SIZE_MAX ? round_up(rows + rows / 2, 64) : round_up(rows + rows / 16, 16);
}

}  // namespace

bool CacheWrites::suit(const Request& request, std::span<const StatePorts> caches) {
  return std::ranges::all_of(caches, [&](const StatePorts& cache) {
    const std::optional<Tensor>& past = request.inputs[cache.input];
    if (!past || past->dtype() != DType::kFloat32 || past->shape().size() != 4) return false;
    const Shape& first = request.inputs[caches[0].input]->shape();
    return past->shape()[0] == first[0] && past->shape()[2] == first[2] && first[0] > 0;
  });
}

CacheWrites::~CacheWrites() { release_blocks(); }

TensorType CacheWrites::with_rows(const StatePorts& cache, int64_t rows) const {
  TensorType type = past(cache).type();
  type.shape[2] = rows;
  return type;
}

std::span<std::byte> CacheWrites::buffer_for(const StatePorts& cache) const {
  return request_.buffers.empty() ? std::span<std::byte>() : request_.buffers[cache.output];
}

bool CacheWrites::is_shared(const StatePorts& cache) const {
  return !request_.shared_buffers.empty() && request_.shared_buffers[cache.output].data();
}

bool CacheWrites::plan(const RunLengths& lengths, int64_t new_rows) {
  const int64_t past_rows = past(caches_[0]).shape()[2];
  const bool is_prompt = lengths.total == new_rows;
  rows_ = std::max(lengths.total, past_rows);
  if (new_rows == 0 || lengths.total < new_rows) return false;
  for (const int64_t last : lengths.last_keys.values<int32_t>()) {
    const int64_t kept = is_prompt ? 0 : last + 1 - new_rows;
    if (last < 0 || last >= (is_prompt ? new_rows : rows_) || kept < 0 || kept > past_rows) return false;
    kept_.push_back(kept);
    filled_.push_back(kept + new_rows);
  }
  stay_ = !request_.keep_on_device.empty() && std::ranges::all_of(caches_, [&](const StatePorts& cache) {
    return request_.keep_on_device[cache.output];
  });
  return std::ranges::all_of(caches_, [&](const StatePorts& cache) {
    if (is_shared(cache))
      return rows_ == past_rows && request_.shared_buffers[cache.output].size() >= past(cache).bytes().size();
    const std::span<std::byte> buffer = buffer_for(cache);
    return !buffer.data() || (buffer.size() >= with_rows(cache, rows_).byte_size() &&
                              reinterpret_cast<uintptr_t>(buffer.data()) % sizeof(float) == 0);
  });
}

bool CacheWrites::claim_blocks() {
  for (const StatePorts& cache : caches_) {
    const CacheRows* const rows = cache_rows_of(past(cache));
    const bool fits = rows && rows->filled == kept_ && rows->block.shape()[2] >= std::ranges::max(filled_) &&
                      (claimed_.empty() || rows->block.shape()[2] == claimed_[0]->block.shape()[2]);
    if (!fits || rows->is_extended.exchange(true)) {
      release_blocks();
      return false;
    }
    claimed_.push_back(rows);
  }
  return true;
}

void CacheWrites::release_blocks() {
  for (const CacheRows* rows : std::exchange(claimed_, {})) rows->is_extended = false;
}

Status CacheWrites::prepare(OutputPool& pool, size_t memory_cap, const std::stop_token& cancel) {
  blocks_.reserve(caches_.size());
  if (stay_ && claim_blocks()) {
    for (const CacheRows* claimed : claimed_) blocks_.push_back(claimed->block);
    return {};
  }
  const int64_t rows = stay_ ? capacity_for(std::ranges::max(filled_), memory_cap) : rows_;
  for (const StatePorts& cache : caches_) {
    if (!is_shared(cache) && !buffer_for(cache).data()) new_bytes_ += with_rows(cache, rows).byte_size();
  }
  if (new_bytes_ > memory_cap)
    return unavailable("the caches need {}, and the memory cap is {}", size_text(new_bytes_),
                       size_text(memory_cap));
  for (const StatePorts& cache : caches_) {
    if (cancel.stop_requested())
      return failure(ErrorKind::kCancelled, "the run was cancelled before it began");
    if (is_shared(cache)) {
      blocks_.push_back(past(cache));
      continue;
    }
    const TensorType type = with_rows(cache, rows);
    std::byte* const buffer = buffer_for(cache).data();
    CUELIGHT_ASSIGN(Tensor block, buffer  ? Tensor(type, buffer)
                                  : stay_ ? Tensor::allocate(type)
                                          : pool.allocate(type));
    copy_cache_rows(past(cache), kept_, block);
    if (!stay_) clear_cache_rows(filled_, block);
    blocks_.push_back(std::move(block));
  }
  return {};
}

void CacheWrites::finish(std::vector<Tensor>& outputs) {
  claimed_.clear();
  for (size_t index = 0; index < caches_.size(); ++index) {
    Tensor& block = blocks_[index];
    outputs[caches_[index].output] =
        stay_ ? tensor_of_rows(std::move(block), filled_, rows_) : std::move(block);
  }
}

}  // namespace cuelight
