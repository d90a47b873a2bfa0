#pragma once

#include "cuelight/actors/api/model_state.h"
#include "cuelight/actors/link/model_interface.h"

namespace cuelight {

// A model that any client may run. Its part stays loaded for as long as this lasts.
struct NamedModel {
  static Result<std::shared_ptr<const NamedModel>> create(const std::string& name,
                                                          std::shared_ptr<Model::State> model,
                                                          uint64_t part_id);

  std::string name;
  std::shared_ptr<Model::State> model;
  ModelInterface interface;
  uint64_t part_id = 0;  // 0 for one that a program has published.
};

class NamedModels {
 public:
  // In place of any that has its name.
  void add(const std::shared_ptr<const NamedModel>& model) { by_name_[model->name] = model; }
  Status remove(const std::string& name);
  void clear() { by_name_.clear(); }
  // The error lists the names that there are.
  Result<std::shared_ptr<const NamedModel>> find(const std::string& name) const;
  bool has(const NamedModel& model) const;

 private:
  std::map<std::string, std::shared_ptr<const NamedModel>> by_name_;
};

}  // namespace cuelight
