#include "commands.h"
#include "cuelight/dump/config/json_value.h"
#include "output/differences.h"

namespace cuelight::cli {
namespace {

double relative_error(const TensorDifference& one) {
  return one.largest_value > 0 ? one.largest_error / one.largest_value : 0;
}

}  // namespace

Result<Exit> diff(const DiffArguments& arguments) {
  CUELIGHT_ASSIGN(const FolderDifference found,
                  diff_folders(arguments.first, arguments.second, arguments.tolerance));
  const std::vector<TensorDifference>& tensors = found.tensors;
  const auto first = std::ranges::find_if(tensors, &TensorDifference::differs);
  const auto differing = std::ranges::count_if(tensors, &TensorDifference::differs);
  const Exit exit = differing == 0 ? Exit::kDone : Exit::kFound;
  if (arguments.json) {
    print_indented(Json::object({{"first", differing == 0 ? Json() : difference_json(*first)},
                                 {"compared", tensors.size()},
                                 {"differing", differing},
                                 {"tolerance", arguments.tolerance},
                                 {"only_in_first", found.only_in_first},
                                 {"only_in_second", found.only_in_second},
                                 {"tensors", Json::list(tensors, difference_json)}}));
    return exit;
  }
  if (differing > 0) {
    print_difference("First difference", *first);
  } else if (const auto worst = std::ranges::max_element(tensors, {}, relative_error);
             worst != tensors.end() && worst->largest_error > 0) {
    print_difference("Nearest to the tolerance", *worst);
  }
  print_line("{} compared, {} beyond a tolerance of {:g}; {} only in {}, {} only in {}",
             count_text(tensors.size(), "tensor"), differing, arguments.tolerance, found.only_in_first.size(),
             arguments.first, found.only_in_second.size(), arguments.second);
  return exit;
}

}  // namespace cuelight::cli
