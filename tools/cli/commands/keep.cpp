#include "commands.h"
#include "output/terminal.h"

namespace cuelight::cli {

Result<Exit> keep(const KeepArguments& arguments) {
  const ModelArguments& model = arguments.model;
  CUELIGHT_ASSIGN(const Runtime runtime, Runtime::create(model.runtime));
  const CancellingInterrupts interrupts;
  ModelOptions options = model.options;
  options.cancel = interrupts.token();
  const std::string name =
      arguments.name.empty() ? std::filesystem::path(model.path).stem().string() : arguments.name;
  CUELIGHT_TRY(runtime.keep(name, model.path, options));
  print_line("Kept as '{}' on {}", name, count_text(model.runtime.cluster.workers.size(), "worker"));
  return Exit::kDone;
}

}  // namespace cuelight::cli
