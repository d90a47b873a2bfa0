#include "commands.h"
#include "output/inspection.h"

namespace cuelight::cli {
namespace {

Result<Inspection> describe(const Model& model, const std::vector<NamedTensor>& given,
                            const OpenSizes& sizes) {
  CUELIGHT_ASSIGN(CompletedInputs inputs, complete_inputs(model.info(), given, sizes));
  Result<ScheduleInfo> schedule = model.describe(inputs.tensors);
  if (!schedule) return inputs.explain(schedule.error());
  return Inspection{model.info(), std::move(inputs), std::move(*schedule), {}};
}

Result<Inspection> load_and_describe(const ModelArguments& where, const InspectArguments& arguments) {
  CUELIGHT_ASSIGN(const Model model, load(where));
  CUELIGHT_ASSIGN(const std::vector<NamedTensor> given,
                  read_inputs(model, arguments.inputs, Missing::kAreMadeUp));
  Result<Inspection> inspection = describe(model, given, {});
  if (inspection) return inspection;
  for (const OpenSizes& sizes : kUsualSizes) {
    if (Result<Inspection> larger = describe(model, given, sizes)) return larger;
  }
  return inspection;
}

}  // namespace

Result<Exit> inspect(const InspectArguments& arguments) {
  ModelArguments alone = arguments.model;
  alone.runtime.cluster = {};
  alone.runtime.memory_cap = 0;
  if (!arguments.model.runtime.cluster.workers.empty()) alone.runtime.device = "cpu";
  CUELIGHT_ASSIGN(Inspection inspection, load_and_describe(alone, arguments));
  if (const ModelArguments& model = arguments.model; model.runtime.cluster.is_used() && !arguments.dot) {
    CUELIGHT_ASSIGN(std::vector<PartInfo> parts,
                    Runtime::create(model.runtime).and_then([&](const Runtime& runtime) {
                      return runtime.preview(model.path, inspection.inputs.tensors, model.options);
                    }));
    // Only a worker's GPU knows which steps it has kernels for.
    const auto is_unlike = [&](const PartInfo& part) { return part.device != inspection.model.device; };
    if (std::ranges::any_of(parts, is_unlike)) {
      CUELIGHT_ASSIGN(inspection, load_and_describe(model, arguments));
    }
    inspection.parts = std::move(parts);
  }
  (arguments.dot ? print_dot : arguments.json ? print_json : print_text)(inspection);
  return Exit::kDone;
}

}  // namespace cuelight::cli
