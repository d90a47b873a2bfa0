#pragma once

#include <set>

#include "cuelight/actors/link/shard_wire.h"
#include "cuelight/actors/worker/worker_context.h"
#include "cuelight/runtime/plan/plan_file.h"

namespace cuelight {

// Gathers one part's plan: its weights from the store or else from the client. It keeps them in use.
class PartReceiver {
 public:
  PartReceiver(WorkerContext& context, const Link& client) : context_(context), client_(client) {}

  // With `stagePart`, once.
  Status begin(const LinkMessage& incoming);
  Status handle_weights(const LinkMessage& incoming);
  // Empty until it has all, or has failed.
  const std::optional<Result<Plan>>& plan() const { return plan_; }

 private:
  void keep(std::shared_ptr<const WeightBatch> batch);
  void assemble_if_whole();

  WorkerContext& context_;
  const Link& client_;
  std::shared_ptr<const void> alive_ = std::make_shared<int>();
  std::optional<ReceivedShares> shares_;
  Tensor message_;
  std::vector<std::string> digests_;
  std::set<std::string> missing_;
  size_t batches_being_stored_ = 0;
  std::set<std::shared_ptr<const WeightBatch>> batches_;
  std::optional<Result<Plan>> plan_;
};

}  // namespace cuelight
