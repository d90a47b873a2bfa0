#include "cuelight/actors/loading/precompile.h"

#include "cuelight/actors/api/state_tensor_state.h"
#include "cuelight/actors/loading/model_info.h"
#include "cuelight/runtime/compiler/parts/partition.h"
#include "cuelight/runtime/compiler/prepare/gears.h"

namespace cuelight {
namespace {

// Returns the types of the outputs, or none if only a part of the model was scheduled.
Result<std::vector<TensorType>> add_schedule(Precompiled& ahead, const Model::State& model, Feeds feeds,
                                             const LoadDeadline& deadline) {
  CUELIGHT_ASSIGN(Executor::ScheduleAhead made, model.executor->schedule_ahead(std::move(feeds), deadline));
  if (made.schedule) {
    ahead.schedules.push_back(made.schedule);
    ahead.arena_bytes = std::max(ahead.arena_bytes, made.schedule->arena_bytes());
  }
  ahead.is_partial |= !made.output_types;
  return std::move(made.output_types).value_or(std::vector<TensorType>());
}

Gear with_first_states(const Model::State& model, Gear gear) {
  for (size_t state = 0; state < model.states.size(); ++state)
    gear[model.plan->options.states[state].input] = model.states[state].state().initial.shape();
  return gear;
}

// Such an input takes any shape, and a model may work only with one that has axes.
bool has_input_without_axes(const Graph& graph) {
  return std::ranges::any_of(graph.inputs, [](const GraphPort& input) {
    return input.port.is_tensor() && !input.port.has_default && input.port.dims && input.port.dims->empty();
  });
}

// Of the inputs whose sizes all have a bound.
Gear largest_shapes(const Graph& graph) {
  Gear gear;
  for (const auto& [value, port, is_internal] : graph.inputs) {
    std::optional<Shape>& shape = gear.emplace_back();
    if (port.dims && !std::ranges::count(*port.dims, Dim::kUnbounded, &Dim::max))
      std::ranges::transform(*port.dims, std::back_inserter(shape.emplace()), &Dim::max);
  }
  return gear;
}

// It adds none where data decides a shape, or a rank is open.
Status add_assumed_schedule(Precompiled& ahead, const Model::State& model, const LoadDeadline& deadline) {
  const Graph& graph = *model.plan->graph;
  Status status;
  for (const Gear& shapes : {largest_shapes(graph), Gear()}) {
    for (Feeds& feeds : assumed_feeds(graph, kLikelySizes, shapes)) {
      const auto added = add_schedule(ahead, model, std::move(feeds), deadline);
      if (added) return {};
      status = within("no assumed sizes fit, so fix them with the input shape option", added.error());
    }
  }
  return status;
}

}  // namespace

Result<Precompiled> precompile(Model::State& model, const LoadDeadline& deadline, size_t copies) {
  const Graph& graph = *model.plan->graph;
  const std::vector<Gear>& gears = model.plan->options.gears;
  const std::vector<bool> shape_inputs = find_shape_inputs(graph);
  Precompiled ahead;
  std::vector<std::vector<TensorType>> outputs;
  for (const Gear& gear : gears.empty() ? std::vector<Gear>(1) : gears) {
    std::optional<Feeds> feeds = fixed_feeds(graph, shape_inputs, {}, gear);
    const bool is_certain = feeds.has_value();
    // A gear may suit only a state that has grown, so it is no error if it does not suit the first.
    if (!is_certain && !gear.empty())
      feeds = fixed_feeds(graph, shape_inputs, {}, with_first_states(model, gear));
    Result<std::vector<TensorType>> types;
    for (size_t copy = 0; feeds && types && copy < copies; ++copy)
      types = add_schedule(ahead, model, *feeds, deadline);
    CUELIGHT_TRY(deadline.check());
    const bool may_suit_other_shapes =
        !types && types.error().kind == ErrorKind::kInvalid && gears.empty() && has_input_without_axes(graph);
    ahead.is_complete &= is_certain && types && !ahead.is_partial;
    if (!types && is_certain && !may_suit_other_shapes)
      return gear.empty() ? Failure(types.error()) : within("gear " + gear_text(graph, gear), types.error());
    outputs.push_back(types.value_or(std::vector<TensorType>()));
  }
  add_gear_outputs(model.info, *model.plan, outputs, ahead.is_complete);
  return ahead;
}

Result<ModelSizes> sizes_of(Model::State& model, const LoadDeadline& deadline) {
  CUELIGHT_ASSIGN(Precompiled ahead, precompile(model, deadline));
  if (ahead.schedules.empty()) CUELIGHT_TRY(add_assumed_schedule(ahead, model, deadline));
  const size_t packed = ahead.schedules.empty() || ahead.is_partial
                            ? resident_weight_bytes(*model.plan->graph)
                            : model.memory->packed_bytes();
  return ModelSizes{model.info, BlockAllocator::block_for(packed),
                    BlockAllocator::block_for(ahead.arena_bytes), ahead.is_complete};
}

Status try_strict_checks(const Model::State& model, const LoadDeadline& deadline) {
  using Check = ScheduleOptions::StrictCheck;
  Plan plan = *model.plan;
  if (!std::ranges::count(plan.options.schedule.strict_checks, Check::Action::kAbort, &Check::action))
    return {};
  plan.options.schedule.strict_checks.clear();
  CUELIGHT_ASSIGN(const auto lenient, Model::State::create(model.runtime, std::move(plan), model.file_stem,
                                                           {}, Model::State::Use::kCompile));
  for (const Feeds& feeds :
       assumed_feeds(*model.plan->graph, std::array{kLeastSizes.front(), kLeastSizes.back()})) {
    if (!lenient->executor->schedule_ahead(feeds, deadline)) continue;
    CUELIGHT_TRY(model.executor->schedule_ahead(feeds, deadline));
    break;
  }
  return {};
}

}  // namespace cuelight
