#pragma once

#include "cuelight/actors/memory/output_pool.h"
#include "cuelight/actors/model/request.h"
#include "cuelight/runtime/decoding/in_place_plan.h"
#include "cuelight/runtime/tensor/cache_rows.h"

namespace cuelight {

// Finds the memory in which one run of an InPlacePlan adds rows to its caches. The rows that the run starts
// from are never written, so a run that fails loses nothing.
class CacheWrites {
 public:
  // Whether the pasts are float32, and alike in their samples and rows.
  static bool suit(const Request& request, std::span<const StatePorts> caches);

  CacheWrites(const Request& request, std::span<const StatePorts> caches)
      : request_(request), caches_(caches) {}
  CacheWrites(const CacheWrites&) = delete;
  CacheWrites& operator=(const CacheWrites&) = delete;
  ~CacheWrites();

  // Whether the lengths and the caller's buffers fit the pasts.
  bool plan(const RunLengths& lengths, int64_t new_rows);
  // Then each of blocks() starts with the rows that the run keeps, and all have as many rows.
  Status prepare(OutputPool& pool, size_t memory_cap, const std::stop_token& cancel);
  std::span<const Tensor> blocks() const { return blocks_; }
  // Of the blocks that it has allocated, which count against the memory cap as a run's outputs do.
  size_t new_bytes() const { return new_bytes_; }
  // After a run that has succeeded: sets the presents among the model's outputs.
  void finish(std::vector<Tensor>& outputs);

 private:
  const Tensor& past(const StatePorts& cache) const { return *request_.inputs[cache.input]; }
  TensorType with_rows(const StatePorts& cache, int64_t rows) const;
  std::span<std::byte> buffer_for(const StatePorts& cache) const;
  bool is_shared(const StatePorts& cache) const;
  bool claim_blocks();
  void release_blocks();

  const Request& request_;
  std::span<const StatePorts> caches_;
  bool stay_ = false;                   // They are all state tensors, and so may have room to grow.
  int64_t rows_ = 0;                    // Of each present.
  std::vector<int64_t> kept_, filled_;  // For each sample, before and after the run.
  std::vector<const CacheRows*> claimed_;
  std::vector<Tensor> blocks_;
  size_t new_bytes_ = 0;
};

}  // namespace cuelight
