#include <fmt/format.h>

#include "commands.h"
#include "cuelight/dump/config/json_value.h"
#include "input/task_graph_file.h"
#include "output/terminal.h"

namespace cuelight::cli {
namespace {

Json split_json(const Split& split) {
  return Json::object(
      {{"node", split.node}, {"split", name_of(split.kind)}, {"reason", name_of(split.reason)}});
}

Json verdict_json(const Verdict& verdict) {
  return Json::object({{"rounds", verdict.rounds},
                       {"splits", Json::list(verdict.splits, split_json)},
                       {"scopes", verdict.scopes}});
}

void print_text(std::string_view label, const Verdict& verdict) {
  if (verdict.splits.empty()) {
    print_line("{}: safe as given", label);
  } else {
    print_line("{}: safe after {}, in {}", label, count_text(verdict.splits.size(), "split"),
               count_text(verdict.rounds, "round"));
  }
  for (const Split& split : verdict.splits) {
    print_line("  {} node {} ({}: {})", split.kind == Split::Kind::kBefore ? "cut before" : "exclude",
               split.node, name_of(split.reason),
               split.reason == Split::Reason::kSyncall ? "no one launch shape suits its scope's kernels"
                                                       : "some order of launches could stall");
  }
  fmt::print("  scopes:{}", verdict.scopes.empty() ? " none" : "");
  for (const std::vector<int64_t>& scope : verdict.scopes) fmt::print(" [{}]", fmt::join(scope, " "));
  print_line("");
}

}  // namespace

Result<Exit> verify(const VerifyArguments& arguments) {
  CUELIGHT_ASSIGN(std::vector<LabelledGraph> graphs, read_task_graphs(arguments.path));
  CUELIGHT_ASSIGN(const Runtime runtime, Runtime::create(arguments.runtime));
  std::vector<Verdict> verdicts;
  Progress progress("Verifying");
  for (auto& [label, graph] : graphs) {
    progress.show(static_cast<double>(verdicts.size()), static_cast<double>(graphs.size()));
    Result<Verdict> verdict = runtime.verify(std::move(graph));
    if (!verdict) return within(fmt::format("{}: {}", arguments.path, label), verdict.error());
    verdicts.push_back(std::move(*verdict));
  }
  progress.clear();

  if (arguments.json) {
    print_indented(Json::list(verdicts, verdict_json));
    return Exit::kDone;
  }
  for (size_t index = 0; index < graphs.size(); ++index) print_text(graphs[index].label, verdicts[index]);
  const size_t safe = std::ranges::count_if(verdicts, [](const Verdict& one) { return one.splits.empty(); });
  print_line("{}: {} safe as given, {} split", count_text(graphs.size(), "graph"), safe,
             graphs.size() - safe);
  return Exit::kDone;
}

}  // namespace cuelight::cli
