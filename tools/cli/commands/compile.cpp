#include "commands.h"
#include "output/terminal.h"

namespace cuelight::cli {

Result<Exit> compile(const CompileArguments& arguments) {
  CUELIGHT_ASSIGN(const Runtime runtime, Runtime::create(arguments.model.runtime));
  const CancellingInterrupts interrupts;
  ModelOptions options = arguments.model.options;
  options.cancel = interrupts.token();
  CUELIGHT_TRY(runtime.compile(arguments.model.path, arguments.plan, options));
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(arguments.plan, error);
  if (!error) print_line("Wrote {} ({})", arguments.plan, bytes_text(size));
  return Exit::kDone;
}

}  // namespace cuelight::cli
