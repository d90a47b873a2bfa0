#include "cuelight/actors/api/decoder_executor.h"

#include "cuelight/actors/api/cache_writes.h"
#include "cuelight/actors/api/model_state.h"
#include "cuelight/runtime/support/work_limits.h"

namespace cuelight {
namespace {

// Each keeps a graph and a schedule until the unload. Real traffic has one for each batch size.
constexpr size_t kMostConcatDecoders = 16;

Result<uint32_t> add_in_place_stage(ScheduleBuilder& builder, const InPlacePlan& in_place) {
  CUELIGHT_ASSIGN(ResolvedOptions resolved,
                  resolve_options(*in_place.plan.graph, in_place.plan.options.schedule));
  return builder.add_stage(in_place.plan, std::move(resolved));
}

// The caches and CacheSpans::kLengths have their types, but no data yet. Null if a type is past the limits.
std::shared_ptr<Request> in_place_request(const Request& whole, const InPlacePlan& plan, uint32_t stage,
                                          const RunLengths& lengths, Instant begin) {
  auto request = std::make_shared<Request>();
  request->stage = stage;
  request->shard = whole.shard;
  request->time_used = whole.time_used + (std::chrono::steady_clock::now() - begin);
  request->input_bytes = whole.input_bytes;
  request->inputs.reserve(plan.plan.graph->inputs.size());
  for (const uint32_t port : plan.input_ports) {
    request->inputs.push_back(whole.inputs[port]);
    if (!whole.known.empty()) request->known.push_back(whole.known[port]);
  }
  const int64_t bucket = lengths.bucket();
  for (const StatePorts& cache : plan.caches) {
    TensorType type = whole.inputs[cache.input]->type();
    type.shape[2] = bucket;
    if (!check_limits(type)) return nullptr;
    request->inputs.emplace_back(Tensor(std::move(type), nullptr));
  }
  request->inputs.insert(request->inputs.end(), lengths.values.begin(), lengths.values.end());
  request->inputs.emplace_back(lengths.last_keys);
  request->inputs.emplace_back(Tensor({DType::kInt64, {2}}, nullptr));
  for (const uint32_t port : plan.output_ports) {
    if (!whole.buffers.empty()) request->buffers.push_back(whole.buffers[port]);
  }
  return request;
}

}  // namespace

Result<std::unique_ptr<Executor>> DecoderExecutor::create(const Model::State& model,
                                                          const std::shared_ptr<ScheduleBuilder>& builder) {
  const Plan& plan = *model.plan;
  if (model.runtime->device->has_own_memory() || !plan.options.gears.empty()) return nullptr;
  std::optional<GroupQueryDecoder> group_query = GroupQueryDecoder::of(plan);
  std::vector<StatePorts> caches =
      group_query ? group_query->in_place().caches : find_concat_caches(*plan.graph);
  // Which of its graphs the Concat form takes depends on earlier runs, in which shards need not agree.
  if (caches.size() < 2 || (plan.options.shard && !group_query)) return nullptr;
  uint32_t stage = 0;
  if (group_query) {
    CUELIGHT_ASSIGN(stage, add_in_place_stage(*builder, group_query->in_place()));
  }
  auto executor = std::make_unique<DecoderExecutor>(model, builder, std::move(caches));
  if (group_query) executor->group_query_ = {std::move(*group_query), stage};
  return executor;
}

DecoderExecutor::DecoderExecutor(const Model::State& model, const std::shared_ptr<ScheduleBuilder>& builder,
                                 std::vector<StatePorts> caches)
    : LocalExecutor(model, builder),
      builder_(builder),
      caches_(std::move(caches)),
      output_pool_(std::make_shared<OutputPool>(model.memory->cap())) {}

std::optional<Result<Answer>> DecoderExecutor::try_in_place(RunId id, const Request& whole,
                                                            const RunSettings& settings) const {
  if (settings.schedule_only || !CacheWrites::suit(whole, caches_)) return std::nullopt;
  const Instant begin = std::chrono::steady_clock::now();
  const Evaluate& evaluate = model_.runtime->device->target().evaluate;
  const auto run = [&](const auto& staged, const std::optional<RunLengths>& lengths,
                       const NewRows& new_rows) {
    const InPlacePlan& plan = staged.decoder.in_place();
    const auto request = lengths ? in_place_request(whole, plan, staged.stage, *lengths, begin) : nullptr;
    return request ? run_in_place(id, whole, settings, plan, request, *lengths, new_rows) : std::nullopt;
  };
  if (group_query_) {
    const GroupQueryDecoder& decoder = group_query_->decoder;
    return run(*group_query_, decoder.lengths_for(whole.inputs, evaluate),
               [&](const Program& program) { return decoder.new_rows_in(program); });
  }
  // What another part has folded may follow from the length.
  if (std::ranges::count(whole.known, true) > 0) return std::nullopt;
  const std::optional<TokenShapes> shapes = TokenShapes::of(*model_.plan->graph, caches_, whole.inputs);
  const Staged<ConcatDecoder>* concat = shapes ? concat_decoder_for(whole, *shapes, settings) : nullptr;
  if (!concat) return std::nullopt;
  return run(*concat, concat->decoder.lengths_for(whole.inputs, *shapes, evaluate),
             [](const Program&) { return 1; });
}

auto DecoderExecutor::concat_decoder_for(const Request& whole, const TokenShapes& shapes,
                                         const RunSettings& settings) const -> const Staged<ConcatDecoder>* {
  {
    const std::lock_guard lock(mutex_);
    if (const auto found = concat_.find(shapes.key); found != concat_.end())
      return found->second ? &*found->second : nullptr;
    if (concat_.size() >= kMostConcatDecoders) return nullptr;
  }
  const auto make = [&] {
    const Instant end =
        std::chrono::steady_clock::now() + read_duration(settings.timeout.count()) - whole.time_used;
    const LimitScope limits({[&] {
      const bool is_over = settings.cancel.stop_requested() || std::chrono::steady_clock::now() > end;
      return is_over ? failure(ErrorKind::kCancelled, "its schedule was being made") : Status();
    }});
    return ConcatDecoder::of(*model_.plan, caches_, whole.inputs, shapes, model_.runtime->device->target());
  };
  Result<std::optional<ConcatDecoder>> made = make();
  if (!made && made.error().kind == ErrorKind::kCancelled) return nullptr;

  const std::lock_guard lock(mutex_);
  const auto [entry, is_new] = concat_.try_emplace(shapes.key);
  if (const auto builder = builder_.lock(); is_new && made && *made && builder) {
    if (const Result<uint32_t> stage = add_in_place_stage(*builder, (*made)->in_place()))
      entry->second = {std::move(**made), *stage};
  }
  return entry->second ? &*entry->second : nullptr;
}

std::optional<Result<Answer>> DecoderExecutor::run_in_place(
    RunId id, const Request& whole, const RunSettings& settings, const InPlacePlan& plan,
    const std::shared_ptr<Request>& request, const RunLengths& lengths, const NewRows& new_rows) const {
  const Instant begin = std::chrono::steady_clock::now();
  const Result<SharedSchedule> schedule = schedule_for(*request, settings);
  if (!schedule) {
    const ErrorKind kind = schedule.error().kind;
    if (kind == ErrorKind::kInvalid || kind == ErrorKind::kUnsupported) return std::nullopt;
    return Result<Answer>(Failure(schedule.error()));
  }
  const Program& program = (*schedule)->schedule().program;
  const std::optional<int64_t> rows = new_rows(program);
  CacheWrites writes(whole, plan.caches);
  if (!rows || !writes.plan(lengths, *rows)) return std::nullopt;

  const auto run = [&]() -> Result<Answer> {
    CUELIGHT_TRY(writes.prepare(*output_pool_, model_.memory->cap(), settings.cancel));
    std::optional<Tensor>* input = &request->inputs[plan.input_ports.size()];
    for (const Tensor& block : writes.blocks()) {
      *input = Tensor((*input)->type(), block.data());
      ++input;
    }
    const std::array<int64_t, 2> run_lengths{lengths.total, writes.blocks()[0].shape()[2]};
    request->inputs.back() = Tensor(request->inputs.back()->type(), run_lengths.data());
    request->input_bytes += writes.new_bytes();
    request->schedule = *schedule;
    request->time_used += std::chrono::steady_clock::now() - begin;
    CUELIGHT_ASSIGN(Answer own, ask(id, request, settings));

    const size_t outputs = model_.plan->graph->outputs.size();
    Answer answer{.outputs = std::vector<Tensor>(outputs), .known = std::vector<bool>(outputs)};
    for (size_t index = 0; index < own.outputs.size(); ++index) {
      const uint32_t port = plan.output_ports[index];
      answer.outputs[port] = std::move(own.outputs[index]);
      answer.known[port] = program.facts[program.graph->outputs[index].value].data.has_value();
    }
    writes.finish(answer.outputs);
    return answer;
  };
  return run();
}

}  // namespace cuelight
