#pragma once

#include "cuelight/runtime/ops/common/operands.h"

// Carries a struct of sizes from an expansion to its step, as one attribute for each field.

namespace cuelight {

template <class Struct>
using IntegerField = std::pair<std::string_view, int64_t Struct::*>;

template <class Struct>
std::vector<Attribute> fields_as_attributes(const Struct& from,
                                            std::span<const IntegerField<Struct>> fields) {
  std::vector<Attribute> all;
  for (const auto& [name, field] : fields) all.push_back({std::string(name), from.*field});
  return all;
}

// Each must be from 0 to `most`.
template <class Struct>
Result<Struct> read_fields(const NodeFacts& node, std::span<const IntegerField<Struct>> fields,
                           int64_t most) {
  Struct read;
  for (const auto& field : fields) {
    CUELIGHT_ASSIGN(read.*field.second, integer_attribute(node, field.first, 0, 0, most));
  }
  return read;
}

}  // namespace cuelight
