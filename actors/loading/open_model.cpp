#include "cuelight/actors/loading/open_model.h"

#include <malloc.h>

#include "cuelight/actors/system/log.h"
#include "cuelight/runtime/compiler/half_precision.h"
#include "cuelight/runtime/compiler/prepare/gear_options.h"
#include "cuelight/runtime/compiler/prepare/interface.h"
#include "cuelight/runtime/compiler/prepare/last_rows.h"
#include "cuelight/runtime/compiler/prepare/resolved_options.h"
#include "cuelight/runtime/compiler/prepare/simplify.h"
#include "cuelight/runtime/images/rewrite.h"
#include "cuelight/runtime/onnx/import.h"
#include "cuelight/runtime/plan/header.h"
#include "cuelight/runtime/plan/plan_file.h"
#include "cuelight/runtime/support/work_limits.h"
#include "cuelight/runtime/tensor/input_file.h"

namespace cuelight {
namespace {

Result<Tensor> hold_bytes(std::span<const std::byte> bytes, bool copies) {
  TensorType type{DType::kUint8, {std::ssize(bytes)}};
  return copies ? Tensor::copy_of(std::move(type), bytes) : Tensor(std::move(type), bytes.data());
}

template <class Source>
Result<Plan> import_model(const Source& source, const std::filesystem::path& path,
                          const ModelOptions& options, PlanLifetime lifetime,
                          const OperatorRegistry& custom) {
  SuppliedFiles supplied;
  for (const auto& [name, data] : options.external_data) {
    CUELIGHT_ASSIGN(supplied[name], hold_bytes(data, lifetime == PlanLifetime::kForLinks));
  }
  MappedFiles mapped;
  CUELIGHT_ASSIGN(Graph graph, import_onnx(source, path, supplied, &mapped, custom, options.overrides));
  return Plan{.graph = std::make_shared<Graph>(std::move(graph)), .weight_files = std::move(mapped)};
}

Status expect_no_initializers(const ModelOptions& options) {
  if (options.overrides.initializers.empty()) return {};
  return invalid("a plan's initializers cannot be replaced; load the ONNX model that it was compiled from");
}

Result<std::shared_ptr<const InputFile>> open_model_file(const std::filesystem::path& path) {
  Result<std::shared_ptr<const InputFile>> file = InputFile::open(path);
  if (file || file.error().kind != ErrorKind::kInvalid) return file;
  std::error_code absent;
  return caused_by(
      std::filesystem::exists(path, absent) ? ErrorCause::kModelFormat : ErrorCause::kMissingModel,
      std::move(file));
}

Result<Plan> read_model_bytes(std::span<const std::byte> bytes, const ModelOptions& options,
                              PlanLifetime lifetime, const OperatorRegistry& custom) {
  if (!looks_like_plan(bytes)) return import_model(bytes, {}, options, lifetime, custom);
  CUELIGHT_TRY(expect_no_initializers(options));
  const bool outlives_call = lifetime != PlanLifetime::kForTheCall;
  if (outlives_call && bytes.size() >= kLeastSpilledBytes) {
    if (const auto file = MappedFile::spill({&bytes, 1}))
      return read_plan({{{DType::kUint8, {std::ssize(bytes)}}, (*file)->bytes().data(), *file}, *file});
  }
  return hold_bytes(bytes, outlives_call).and_then(read_plan_in_memory);
}

Result<Plan> read_model_file(const InputFile& file, const std::filesystem::path& path,
                             const ModelOptions& options, PlanLifetime lifetime,
                             const OperatorRegistry& custom) {
  CUELIGHT_ASSIGN(const Tensor start,
                  file.read(0, std::min<uint64_t>(file.size(), PlanHeader::kMagic.size())));
  if (!looks_like_plan(start.bytes())) return import_model(file, path, options, lifetime, custom);
  CUELIGHT_TRY(expect_no_initializers(options));
  return file.snapshot().and_then(read_plan);
}

GearOptions gear_options(const ModelOptions& options) {
  GearOptions gears{options.input_shape, options.dynamic_batch_size, options.dynamic_image_size,
                    options.dynamic_dims};
  for (const StateBinding& state : options.states) gears.state_inputs.push_back(state.input);
  return gears;
}

bool lies_in(const Tensor& weight, std::span<const std::byte> file) {
  const std::less<> is_before;
  return !is_before(weight.data(), file.data()) && is_before(weight.data(), file.data() + file.size());
}

bool lies_in_external_data(const Tensor& weight, const ModelOptions& options) {
  return std::ranges::any_of(options.external_data,
                             [&](const auto& file) { return lies_in(weight, file.second); });
}

}  // namespace

Result<Plan> ready_weights(Plan plan, Graph graph, bool spill, const Target& target, const Log& log,
                           const WeightFilter& borrowed) {
  CUELIGHT_ASSIGN(const size_t widened_bytes,
                  widen_weights(graph, target, rounding_of(plan.options, target)));
  const auto needs_no_spill = [&](const Tensor& weight) {
    return (borrowed && borrowed(weight)) || std::ranges::any_of(plan.weight_files, [&](const auto& file) {
             return lies_in(weight, file->bytes());
           });
  };
  if (spill && widened_bytes + weight_bytes(graph, needs_no_spill) >= kLeastSpilledBytes) {
    if (auto file = spill_weights(graph, needs_no_spill)) {
      plan.release_weight_pages();
      plan.weight_files.push_back(std::move(*file));
      malloc_trim(0);
    } else {
      CUELIGHT_TRY(check_stop());
      log.write(LogLevel::kWarning, "the plain weights stay in memory beside the packed ones: {}",
                file.error().message);
    }
  }
  plan.graph = std::make_shared<Graph>(std::move(graph));
  return plan;
}

Result<Plan> prepare_plan(Plan plan, const ModelOptions& options, bool spill, const Target& target,
                          const Log& log) {
  Graph graph = *std::exchange(plan.graph, nullptr);
  const GearOptions gears = gear_options(options);
  CUELIGHT_TRY(restrict_input_shapes(graph, options.input_shape, gears.has_gears()));
  CUELIGHT_ASSIGN(plan.options.gears, choose_gears(graph, std::move(plan.options.gears), gears));
  CUELIGHT_TRY(add_preprocessing(graph, plan.options.gears, options.aipp));
  CUELIGHT_TRY(select_outputs(graph, options.outputs));
  plan.options.round_each_node |= options.round_each_node;
  plan.options.precision = options.precision.value_or(plan.options.precision);
  plan.options.fuse &= options.fuse;
  CUELIGHT_TRY(simplify(graph, target.evaluate, rounding_of(plan.options, target),
                        plan.options.fuse && target.kind == DeviceKind::kCpu));
  CUELIGHT_TRY(keep_last_rows(graph, options.last_rows));
  label_marked_scopes(graph, plan.options.schedule);
  if (!options.outputs.empty()) drop_unmatched_patterns(graph, plan.options.schedule);
  if (override_options(plan.options.schedule, options.schedule)) plan.schedules.clear();
  return ready_weights(std::move(plan), std::move(graph), spill, target, log,
                       [&](const Tensor& weight) { return lies_in_external_data(weight, options); });
}

Result<Plan> open_model(const ModelSource& source, const ModelOptions& options, PlanLifetime lifetime,
                        const OperatorRegistry& custom, const Target& target, const Log& log) {
  Result<Plan> plan;
  if (source.bytes) {
    plan = read_model_bytes(*source.bytes, options, lifetime, custom);
  } else {
    CUELIGHT_ASSIGN(const auto file, open_model_file(source.path));
    plan = read_model_file(*file, source.path, options, lifetime, custom);
  }
  plan = std::move(plan).and_then([&](Plan read) -> Result<Plan> {
    CUELIGHT_ASSIGN(read.graph, custom.resolve(read.graph));
    return prepare_plan(std::move(read), options, lifetime != PlanLifetime::kForTheCall, target, log);
  });
  if (!plan) return within(source.path.string(), plan.error());
  return plan;
}

}  // namespace cuelight
