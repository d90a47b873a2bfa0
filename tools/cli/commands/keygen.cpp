#include "commands.h"
#include "output/terminal.h"

namespace cuelight::cli {

Result<Exit> keygen(const KeygenArguments& arguments) {
  const HeldInterrupts held;
  CUELIGHT_TRY(make_keys(arguments.folder));
  print_line("Wrote a cluster's keys in {}", arguments.folder);
  print_line("Copy the folder to each machine, and name it with --keys or CUELIGHT_KEYS");
  return Exit::kDone;
}

}  // namespace cuelight::cli
