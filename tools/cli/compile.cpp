#include "commands.h"
#include "terminal.h"

namespace cuelight::cli {

Result<Exit> compile(const CompileArguments& arguments) {
  CUELIGHT_ASSIGN(const Runtime runtime, Runtime::create(arguments.model.runtime));
  const HeldInterrupts held;
  CUELIGHT_TRY(runtime.compile(arguments.model.path, arguments.plan, arguments.model.options));
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(arguments.plan, error);
  if (!error) print_line("Wrote {} ({})", arguments.plan, bytes_text(size));
  return Exit::kDone;
}

}  // namespace cuelight::cli
