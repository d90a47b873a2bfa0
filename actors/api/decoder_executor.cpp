#include "cuelight/actors/api/decoder_executor.h"

#include <bit>

#include "cuelight/actors/api/cache_writes.h"
#include "cuelight/actors/api/model_state.h"

namespace cuelight {
namespace {

constexpr uint32_t kDecoderStage = 1;
// A schedule serves the lengths up to a power of two. That sizes only scratch memory, so the first is large.
constexpr uint64_t kLeastBucket = 2048;

int64_t bucket_for(const Decoder::Lengths& lengths) {
  int64_t rows = std::max<int64_t>(lengths.total, 1);
  for (const int64_t last : lengths.last_keys.values<int32_t>()) rows = std::max(rows, last + 1);
  return static_cast<int64_t>(std::max(std::bit_ceil(static_cast<uint64_t>(rows)), kLeastBucket));
}

}  // namespace

DecoderExecutor::DecoderExecutor(const Model::State& model, std::shared_ptr<ScheduleBuilder> builder,
                                 Decoder decoder)
    : LocalExecutor(model, std::move(builder)),
      decoder_(std::move(decoder)),
      output_pool_(std::make_shared<OutputPool>(model.memory->cap())) {}

// The caches and the lengths have their types, but no data yet.
std::shared_ptr<Request> DecoderExecutor::request_for(const Request& whole,
                                                      const Decoder::Lengths& lengths) const {
  const auto request = std::make_shared<Request>();
  request->stage = kDecoderStage;
  request->time_used = whole.time_used;
  request->input_bytes = whole.input_bytes;
  request->inputs.reserve(decoder_.plan().graph->inputs.size());
  for (const uint32_t port : decoder_.input_ports()) {
    request->inputs.push_back(whole.inputs[port]);
    if (!whole.known.empty()) request->known.push_back(whole.known[port]);
  }
  const int64_t bucket = bucket_for(lengths);
  for (const StatePorts& cache : decoder_.caches()) {
    TensorType type = whole.inputs[cache.input]->type();
    type.shape[2] = bucket;
    if (!check_limits(type)) return nullptr;
    request->inputs.emplace_back(Tensor(std::move(type), nullptr));
  }
  request->inputs.emplace_back(lengths.last_keys);
  request->inputs.emplace_back(Tensor({DType::kInt64, {2}}, nullptr));
  for (const uint32_t port : decoder_.output_ports()) {
    if (!whole.buffers.empty()) request->buffers.push_back(whole.buffers[port]);
  }
  return request;
}

std::optional<Result<Answer>> DecoderExecutor::try_in_place(RunId id, const Request& whole,
                                                            const RunSettings& settings) const {
  const auto begin = std::chrono::steady_clock::now();
  if (settings.schedule_only || !CacheWrites::suit(whole, decoder_.caches())) return std::nullopt;
  const std::optional<Decoder::Lengths> lengths =
      decoder_.lengths_for(whole.inputs, model_.runtime->device->target().evaluate);
  const std::shared_ptr<Request> request = lengths ? request_for(whole, *lengths) : nullptr;
  if (!request) return std::nullopt;

  const Result<SharedSchedule> schedule = schedule_for(*request, settings);
  if (!schedule) {
    const ErrorKind kind = schedule.error().kind;
    if (kind == ErrorKind::kInvalid || kind == ErrorKind::kUnsupported) return std::nullopt;
    return Result<Answer>(Failure(schedule.error()));
  }
  const Program& program = (*schedule)->schedule().program;
  const std::optional<int64_t> new_rows = decoder_.new_rows_in(program);
  CacheWrites writes(whole, decoder_.caches());
  if (!new_rows || !writes.plan(*lengths, *new_rows)) return std::nullopt;

  const auto run = [&]() -> Result<Answer> {
    CUELIGHT_TRY(writes.prepare(*output_pool_, model_.memory->cap(), settings.cancel));
    std::optional<Tensor>* input = &request->inputs[decoder_.input_ports().size()];
    for (const Tensor& block : writes.blocks()) {
      *input = Tensor((*input)->type(), block.data());
      ++input;
    }
    const std::array<int64_t, 2> run_lengths{lengths->total, writes.blocks()[0].shape()[2]};
    request->inputs.back() = Tensor(request->inputs.back()->type(), run_lengths.data());
    request->input_bytes += writes.counted_bytes();
    request->schedule = *schedule;
    request->time_used += std::chrono::steady_clock::now() - begin;
    CUELIGHT_ASSIGN(Answer own, ask(id, request, settings));

    const size_t outputs = model_.plan->graph->outputs.size();
    Answer answer{.outputs = std::vector<Tensor>(outputs), .known = std::vector<bool>(outputs)};
    for (size_t index = 0; index < own.outputs.size(); ++index) {
      const uint32_t port = decoder_.output_ports()[index];
      answer.outputs[port] = std::move(own.outputs[index]);
      answer.known[port] = program.facts[program.graph->outputs[index].value].data.has_value();
    }
    writes.finish(answer.outputs);
    return answer;
  };
  return run();
}

}  // namespace cuelight
