#include "output/differences.h"

namespace cuelight::cli {

Json difference_json(const TensorDifference& one) {
  return Json::object({{"tensor", one.tensor},
                       {"node", text_or_null(one.node)},
                       {"op", text_or_null(one.op)},
                       {"run", one.run},
                       {"differs", one.differs},
                       {"mismatch", text_or_null(one.mismatch)},
                       {"largest_error", one.largest_error},
                       {"largest_value", one.largest_value},
                       {"index", one.index},
                       {"cosine", one.cosine},
                       {"distance", one.distance}});
}

void print_difference(std::string_view label, const TensorDifference& one) {
  print_line("{}: '{}' in run {}{}", label, one.tensor, one.run,
             one.node.empty() ? "" : fmt::format(", from node '{}' ({})", one.node, one.op));
  if (!one.mismatch.empty()) print_line("  {}", one.mismatch);
  if (one.mismatch.empty() || one.largest_error > 0) {
    print_line("  largest error {:g} at index {}, in values up to {:g}; cosine similarity {:.6f}",
               one.largest_error, one.index, one.largest_value, one.cosine);
  }
}

}  // namespace cuelight::cli
