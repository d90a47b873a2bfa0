#include "commands.h"
#include "cuelight/dump/config/json_value.h"

namespace cuelight::cli {

Result<Exit> operators(const OperatorsArguments& arguments) {
  std::vector<OperatorInfo> supported = supported_operators();
  std::ranges::sort(supported, {}, &OperatorInfo::name);
  if (arguments.json) {
    std::vector<Json> list;
    list.reserve(supported.size());
    for (const auto& [name, since] : supported)
      list.push_back(Json::object({{"name", name}, {"since", since}}));
    print_indented(Json(list));
  } else {
    fmt::print("| operator | from opset |\n|---|---|\n");
    for (const auto& [name, since] : supported) fmt::print("| {} | {} |\n", name, since);
  }
  return Exit::kDone;
}

}  // namespace cuelight::cli
