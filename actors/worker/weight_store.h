#pragma once

#include <list>
#include <map>

#include "cuelight/runtime/support/file.h"
#include "cuelight/runtime/tensor/tensor.h"

namespace cuelight {

class Log;

// Weights that came in one message, and that share a temporary file with no name.
struct WeightBatch {
  // Refuses a tensor that does not have the digest at its place.
  static Result<std::shared_ptr<const WeightBatch>> make(std::span<const Tensor> tensors,
                                                         std::span<const std::string> digests,
                                                         const Log& log);

  std::map<std::string, Tensor> by_digest;
  std::shared_ptr<const MappedFile> file;  // Null if they stay in memory.
  size_t bytes = 0;
};

// A worker's weights, by content. A batch is in use for as long as anyone else holds it.
class WeightStore {
 public:
  explicit WeightStore(size_t most_unused_bytes) : most_unused_bytes_(most_unused_bytes) {}

  // Null if none has it.
  std::shared_ptr<const WeightBatch> find(const std::string& digest) const;
  void add(std::shared_ptr<const WeightBatch> batch);
  // Drops the batches that have been unused the longest, down to the limit.
  void trim();

  size_t cached_bytes() const;
  uint64_t received_bytes() const { return received_bytes_; }

 private:
  size_t most_unused_bytes_;
  uint64_t received_bytes_ = 0;
  std::list<std::shared_ptr<const WeightBatch>> batches_;  // The latest used first.
  std::multimap<std::string, std::weak_ptr<const WeightBatch>> by_digest_;
};

}  // namespace cuelight
