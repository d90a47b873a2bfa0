#include "diagnosis/upcast.h"

#include "commands.h"
#include "output/diagnoses.h"

namespace cuelight::cli {

Result<Exit> upcast(const UpcastArguments& arguments) {
  CUELIGHT_ASSIGN(const Trace trace, Trace::open(arguments.trace));
  CUELIGHT_ASSIGN(const Runtime runtime, Runtime::create(arguments.runtime));
  CUELIGHT_ASSIGN(const diagnosis::Upcast done,
                  diagnosis::upcast(runtime, trace, arguments.output,
                                    ShownWork("Checking", arguments.timeout_seconds).get()));
  const auto& left = done.remaining;
  if (arguments.json) {
    print_indented(Json::object(
        {{"nodes", Json::list(done.nodes, node_name_json)},
         {"runs", done.runs},
         {"verified_runs", done.verified_runs},
         {"remaining", left ? Json::object({{"run", left->run}, {"detail", left->why}}) : Json()}}));
  } else {
    if (!done.nodes.empty())
      print_line("Made {} of {} float32:", done.nodes.size(), count_text(done.node_count, "node"));
    print_nodes(done.nodes);
    print_line("Rounding after each node, nothing overflows in {} of {}", done.verified_runs,
               count_text(done.runs, "run"));
    if (left) print_line("In run {}, {}", left->run, left->why);
    done.nodes.empty() ? print_line("No node was changed, so nothing was written")
                       : print_line("Wrote {}", arguments.output);
  }
  return left ? Exit::kFound : Exit::kDone;
}

}  // namespace cuelight::cli
