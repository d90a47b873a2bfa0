#include "commands.h"
#include "output/terminal.h"

namespace cuelight::cli {

Result<Exit> forget(const ForgetArguments& arguments) {
  CUELIGHT_ASSIGN(const Runtime runtime, Runtime::create(arguments.runtime));
  CUELIGHT_TRY(runtime.forget(arguments.name));
  print_line("Forgot '{}'", arguments.name);
  return Exit::kDone;
}

}  // namespace cuelight::cli
