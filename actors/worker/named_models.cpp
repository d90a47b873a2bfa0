#include "cuelight/actors/worker/named_models.h"

#include <fmt/format.h>

#include "cuelight/runtime/support/printable.h"

namespace cuelight {

Result<std::shared_ptr<const NamedModel>> NamedModel::create(const std::string& name,
                                                             std::shared_ptr<Model::State> model,
                                                             uint64_t part_id) {
  CUELIGHT_TRY(check_model_name(name));
  CUELIGHT_ASSIGN(const CallCounter::Guard guard, model->calls.enter());
  CUELIGHT_ASSIGN(ModelInterface interface, ModelInterface::of(*model->plan, model->info));
  return std::make_shared<NamedModel>(NamedModel{name, std::move(model), std::move(interface), part_id});
}

Status NamedModels::remove(const std::string& name) {
  CUELIGHT_TRY(find(name));
  by_name_.erase(name);
  return {};
}

Result<std::shared_ptr<const NamedModel>> NamedModels::find(const std::string& name) const {
  if (const auto found = by_name_.find(name); found != by_name_.end()) return found->second;
  constexpr size_t kLongestList = 400;
  std::vector<std::string> names;
  for (const auto& [other, model] : by_name_) names.push_back(fmt::format("'{}'", other));
  return unavailable("it has no model named '{}'{}{}", printable(name), names.empty() ? "" : ", only ",
                     printable(fmt::format("{}", fmt::join(names, ", ")), kLongestList));
}

bool NamedModels::has(const NamedModel& model) const {
  const auto found = by_name_.find(model.name);
  return found != by_name_.end() && found->second.get() == &model;
}

}  // namespace cuelight
