#pragma once

#include "cuelight/actors/api/local_executor.h"
#include "cuelight/actors/memory/output_pool.h"
#include "cuelight/runtime/stages/decoder.h"

namespace cuelight {

// For a Decoder on this process's CPU. A run that is observed, or whose lengths are unusual or wrong, takes
// the model's own graph instead, which gives the same bits or names the fault.
class DecoderExecutor final : public LocalExecutor {
 public:
  // The stages of `builder` are the model's plan and then the decoder's.
  DecoderExecutor(const Model::State& model, std::shared_ptr<ScheduleBuilder> builder, Decoder decoder);

 private:
  bool is_one_request() const override { return false; }
  std::optional<Result<Answer>> try_in_place(RunId id, const Request& request,
                                             const RunSettings& settings) const override;
  std::shared_ptr<Request> request_for(const Request& whole, const Decoder::Lengths& lengths) const;

  Decoder decoder_;
  std::shared_ptr<OutputPool> output_pool_;
};

}  // namespace cuelight
