#include "diagnosis/report.h"

#include "commands.h"
#include "output/diagnoses.h"

namespace cuelight::cli {

Result<Exit> report(const TraceFileArguments& arguments) {
  CUELIGHT_ASSIGN(const Trace trace, Trace::open(arguments.trace));
  CUELIGHT_ASSIGN(const Runtime runtime, Runtime::create(arguments.runtime));
  CUELIGHT_TRY(diagnosis::write_report(runtime, trace, arguments.output,
                                       ShownWork("Replaying", arguments.timeout_seconds).get()));
  print_line("Wrote {}", arguments.output);
  return Exit::kDone;
}

}  // namespace cuelight::cli
