#include "commands.h"
#include "terminal.h"

namespace cuelight::cli {

Result<Exit> keygen(const KeygenArguments& arguments) {
  const HeldInterrupts held;
  CUELIGHT_TRY(make_keys(arguments.folder));
  fmt::print(
      "Wrote a cluster's keys in {}\nCopy the folder to each machine, and name it with --keys or "
      "CUELIGHT_KEYS\n",
      arguments.folder);
  return Exit::kDone;
}

}  // namespace cuelight::cli
