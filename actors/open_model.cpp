#include "cuelight/actors/open_model.h"

#include <malloc.h>

#include "cuelight/actors/log.h"
#include "cuelight/runtime/compiler/directives.h"
#include "cuelight/runtime/compiler/interface.h"
#include "cuelight/runtime/compiler/simplify.h"
#include "cuelight/runtime/compiler/stand_ins.h"
#include "cuelight/runtime/images/rewrite.h"
#include "cuelight/runtime/onnx/import.h"
#include "cuelight/runtime/plan/plan_file.h"
#include "cuelight/runtime/tensor/file.h"

namespace cuelight {
namespace {

// Smaller weights are not worth a file, and such models then load where nothing can be written.
constexpr size_t kLeastSpilledBytes = size_t{8} << 20;

Result<Plan> read_model(const std::shared_ptr<const MappedFile>& file, const std::filesystem::path& path) {
  if (looks_like_plan(file->bytes())) return read_plan(file);
  CUELIGHT_ASSIGN(Graph graph, import_onnx(file->bytes(), path));
  return Plan{.graph = std::make_shared<Graph>(std::move(graph))};
}

}  // namespace

Result<Plan> ready_weights(Plan plan, Graph graph, bool spill, const Target& target, const Log& log) {
  CUELIGHT_ASSIGN(const size_t widened_bytes, widen_weights(graph, target.evaluate));
  if (spill && widened_bytes + (plan.weight_files.empty() ? weight_bytes(graph) : 0) >= kLeastSpilledBytes) {
    if (auto file = spill_weights(graph)) {
      plan.release_weight_pages();
      plan.weight_files = {std::move(*file)};
      malloc_trim(0);
    } else {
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
  CUELIGHT_TRY(restrict_input_shapes(graph, options.input_shape));
  CUELIGHT_TRY(add_preprocessing(graph, plan.options.gears, options.aipp));
  CUELIGHT_TRY(select_outputs(graph, options.outputs));
  CUELIGHT_TRY(simplify(graph, target.evaluate));
  plan.options.fuse &= options.fuse;
  if (!options.outputs.empty()) drop_unmatched_patterns(graph, plan.options.schedule);
  if (override_options(plan.options.schedule, options.schedule)) plan.schedules.clear();
  return ready_weights(std::move(plan), std::move(graph), spill, target, log);
}

Result<Plan> open_model(const std::filesystem::path& path, const ModelOptions& options, bool spill,
                        const Target& target, const Log& log) {
  CUELIGHT_ASSIGN(auto file, MappedFile::open(path));
  Result<Plan> plan = read_model(file, path);
  file.reset();  // An ONNX file has been copied from.
  if (plan) plan = prepare_plan(std::move(*plan), options, spill, target, log);
  if (!plan) return within(path.string(), plan.error());
  return plan;
}

}  // namespace cuelight
