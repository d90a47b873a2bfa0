#include "commands.h"
#include "cuelight/dump/config/json_value.h"

namespace cuelight::cli {

Result<Exit> operators(const OperatorsArguments& arguments) {
  CUELIGHT_ASSIGN(std::vector<OperatorInfo> supported, supported_operators(arguments.runtime));
  std::ranges::sort(supported, {}, &OperatorInfo::name);
  if (arguments.json) {
    std::vector<Json> list;
    list.reserve(supported.size());
    for (const auto& [name, since, is_custom] : supported)
      list.push_back(Json::object({{"name", name}, {"since", since}, {"custom", is_custom}}));
    print_indented(Json(list));
  } else {
    fmt::print("| operator | from opset |\n|---|---|\n");
    for (const auto& [name, since, is_custom] : supported)
      print_line("| {}{} | {} |", name, is_custom ? " (custom)" : "", since);
  }
  return Exit::kDone;
}

}  // namespace cuelight::cli
