#pragma once

#include <mutex>

#include "cuelight/actors/api/local_executor.h"
#include "cuelight/actors/memory/output_pool.h"
#include "cuelight/runtime/decoding/concat_decoder.h"
#include "cuelight/runtime/decoding/group_query_decoder.h"

namespace cuelight {

// For a language model on this process's CPU. Each InPlacePlan is a further stage of the model's actor. A run
// that is observed, or whose lengths are unusual or wrong, takes the model's own graph instead, which gives
// the same bits or names the fault.
class DecoderExecutor final : public LocalExecutor {
 public:
  // Null unless the model has caches. `builder` has the model's plan as its only stage.
  static Result<std::unique_ptr<Executor>> create(const Model::State& model,
                                                  const std::shared_ptr<ScheduleBuilder>& builder);
  DecoderExecutor(const Model::State& model, const std::shared_ptr<ScheduleBuilder>& builder,
                  std::vector<StatePorts> caches);

 private:
  template <class Decoder>
  struct Staged {
    Decoder decoder;
    uint32_t stage;
  };
  // The rows that a program adds to each cache.
  using NewRows = std::function<std::optional<int64_t>(const Program&)>;

  bool is_one_request() const override { return false; }
  std::optional<Result<Answer>> try_in_place(RunId id, const Request& whole,
                                             const RunSettings& settings) const override;
  // Null if there is none for these shapes.
  const Staged<ConcatDecoder>* concat_decoder_for(const Request& whole, const TokenShapes& shapes,
                                                  const RunSettings& settings) const;
  std::optional<Result<Answer>> run_in_place(RunId id, const Request& whole, const RunSettings& settings,
                                             const InPlacePlan& plan, const std::shared_ptr<Request>& request,
                                             const RunLengths& lengths, const NewRows& new_rows) const;

  std::weak_ptr<ScheduleBuilder> builder_;  // The actor lets go of it, and of its memory, at the unload.
  std::vector<StatePorts> caches_;
  std::shared_ptr<OutputPool> output_pool_;
  std::optional<Staged<GroupQueryDecoder>> group_query_;
  mutable std::mutex mutex_;
  mutable std::map<std::string, std::optional<Staged<ConcatDecoder>>> concat_;  // By TokenShapes::key.
};

}  // namespace cuelight
