#pragma once

#include <span>
#include <string>

#include "cuelight/actors/cuelight.h"
#include "cuelight/dump/config/json_value.h"

namespace cuelight::cli {

// Of a sequence that cuelight made. None for any other value.
std::vector<Tensor> elements_of(const Tensor& sequence);
// Likewise, with the keys in rising order.
Maps maps_in(const Tensor& packed);

// With all the digits that tell it from its neighbours. A long string loses its middle.
std::string element_text(const Tensor& tensor, int64_t index);

// The name, type, statistics and first values, as lines of text.
std::string summary_text(const NamedTensor& tensor);
Json summary_json(const NamedTensor& tensor);

// "1: ids [1,64], mask [1,64]"
std::string gear_line(const ModelInfo& model, size_t gear);

// A list of {name, dtype, shape}.
Json types_json(std::span<const NamedTensor> tensors);

Json node_name_json(const NodeName& node);

}  // namespace cuelight::cli
