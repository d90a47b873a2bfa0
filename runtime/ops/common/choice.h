#pragma once

#include <cctype>

#include "cuelight/runtime/ops/rule.h"

namespace cuelight {

// A text attribute as an Enum. `names` is in the order of its values, and starts with the default.
template <class Enum>
Result<Enum> choice(const NodeFacts& node, std::string_view attribute,
                    std::initializer_list<std::string_view> names) {
  const auto* given = node.attributes().find<std::string>(attribute);
  // In either case, as ONNX Runtime reads some of them so.
  const auto is_given = [&](std::string_view name) {
    return std::ranges::equal(*given, name, {}, [](unsigned char letter) { return std::tolower(letter); });
  };
  const auto* found = given ? std::ranges::find_if(names, is_given) : names.begin();
  if (found == names.end()) return unsupported("{} '{}' is not supported", attribute, *given);
  return static_cast<Enum>(found - names.begin());
}

}  // namespace cuelight
