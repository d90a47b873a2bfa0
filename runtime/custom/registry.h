#pragma once

#include <filesystem>
#include <map>

#include "cuelight/runtime/custom/operator.h"
#include "cuelight/runtime/ops/rule.h"

namespace cuelight {

// A runtime's custom operators. The built-in ones are the same for all, and none can be replaced.
class OperatorRegistry {
 public:
  using ByName = std::map<std::string_view, std::shared_ptr<const OpRule>>;

  static Result<OperatorRegistry> create(std::span<const CustomOperator> operators,
                                         std::span<const std::filesystem::path> libraries);

  // For Node::custom_rule. Null if it has no such operator.
  std::shared_ptr<const OpRule> find(std::string_view op) const;
  const ByName& rules() const { return rules_; }

  // Gives the nodes of a stored graph their rules in place of unresolved_rule(), and checks them. It lists
  // all operators that it lacks.
  Result<std::shared_ptr<const Graph>> resolve(const std::shared_ptr<const Graph>& graph) const;

 private:
  Status add(CustomOperator op);
  Status add_library(const std::filesystem::path& path);

  ByName rules_;
};

// For a stored node whose operator may be a custom one; else null. The node then passes check_graph, so a
// trace can be read and a worker watched without the operator, but it cannot run.
std::shared_ptr<const OpRule> unresolved_rule(std::string_view op);

}  // namespace cuelight
