#include "output/tensor_report.h"

#include <fmt/format.h>

#include <cmath>

#include "cuelight/dump/files/statistics.h"
#include "cuelight/runtime/support/printable.h"
#include "output/terminal.h"

namespace cuelight::cli {
namespace {

constexpr int64_t kValuesShown = 8;  // They fit one line.
constexpr size_t kLongestShownText = 60;

// Of the finite values. TensorStatistics::mean scales them by the largest, which can make the smallest
// underflow. They are all that is left where the large ones cancel.
double finite_mean(const Tensor& tensor) {
  const auto count = static_cast<double>(tensor.size());
  double share = 0;  // The sum divided by `count`.
  int64_t finite = 0;
  DoubleBlocks blocks(tensor);
  for (auto block = blocks.next(); !block.empty(); block = blocks.next()) {
    for (const double value : block) {
      if (!std::isfinite(value)) continue;
      share += value / count;
      ++finite;
    }
  }
  return finite > 0 ? share * (count / static_cast<double>(finite)) : std::nan("");
}

// Where each row of a batch of class scores is largest, NaN aside. Empty for a tensor of another look, or
// one that is shown whole.
std::vector<int64_t> top_classes(const Tensor& tensor) {
  constexpr int64_t kMostRows = 64;  // Longer lists belong in an output file.
  const Shape& shape = tensor.shape();
  if (!is_floating(tensor.dtype()) || shape.size() < 2 || shape[0] > kMostRows || shape[1] < 2 ||
      shape[0] * shape[1] != tensor.size() || tensor.size() <= kValuesShown) {
    return {};
  }
  std::vector<int64_t> classes(shape[0]);
  for (int64_t row = 0; row < shape[0]; ++row) {
    const auto score = [&](int64_t index) { return tensor.as_double(row * shape[1] + index); };
    for (int64_t index = 1; index < shape[1]; ++index) {
      if (score(index) > score(classes[row]) || std::isnan(score(classes[row]))) classes[row] = index;
    }
    if (std::isnan(score(classes[row]))) return {};
  }
  return classes;
}

std::vector<NamedTensor> named_elements(const NamedTensor& sequence) {
  std::vector<NamedTensor> named;
  for (const Tensor& element : elements_of(sequence.tensor))
    named.push_back({fmt::format("{}[{}]", sequence.name, named.size()), element});
  return named;
}

// `item_text` of the first of `count` items.
template <class ItemText>
std::string first_items(int64_t count, std::string_view separator, ItemText item_text) {
  std::vector<std::string> items(std::min(count, kValuesShown));
  for (int64_t index = 0; index < std::ssize(items); ++index) items[index] = item_text(index);
  if (count > kValuesShown) items.emplace_back("...");
  return fmt::format("{}", fmt::join(items, separator));
}

std::string maps_text(const std::string& name, const Maps& maps) {
  std::string text = maps.is_sequence()
                         ? text_line("{}: a sequence of {}", name, count_text(maps.count(), "map"))
                         : text_line("{}: a map", name);
  const int64_t keys = maps.keys.size();
  for (int64_t row = 0; row < std::min(maps.count(), kValuesShown); ++row) {
    text +=
        text_line("  {{{}}}", first_items(keys, ", ", [&](int64_t key) {
                    return element_text(maps.keys, key) + ": " + element_text(maps.values, row * keys + key);
                  }));
  }
  return maps.count() > kValuesShown ? text + "  ...\n" : text;
}

}  // namespace

std::vector<Tensor> elements_of(const Tensor& sequence) {
  return unpack_sequence(sequence).value_or(std::vector<Tensor>());
}

Maps maps_in(const Tensor& packed) { return unpack_sorted_maps(packed).value_or(Maps()); }

std::string element_text(const Tensor& tensor, int64_t index) {
  if (tensor.dtype() == DType::kString)
    return '"' + printable(string_at(tensor, index), kLongestShownText) + '"';
  if (tensor.dtype() == DType::kInt64) return std::to_string(tensor.values<int64_t>()[index]);
  if (tensor.dtype() == DType::kUint64) return std::to_string(tensor.values<uint64_t>()[index]);
  const double value = tensor.as_double(index);
  const bool narrow_float = is_floating(tensor.dtype()) && tensor.dtype() != DType::kFloat64;
  return narrow_float ? fmt::format("{}", static_cast<float>(value)) : fmt::format("{}", value);
}

std::string summary_text(const NamedTensor& tensor) {
  std::string text = text_line("{}: {}", tensor.name, to_string(tensor.tensor.type()));
  if (tensor.tensor.dtype() == DType::kSequence) {
    const std::vector<NamedTensor> elements = named_elements(tensor);
    text = text_line("{}: a sequence of {}", tensor.name, count_text(elements.size(), "tensor"));
    for (size_t index = 0; index < std::min<size_t>(elements.size(), kValuesShown); ++index)
      text += summary_text(elements[index]);
    return text;
  }
  if (tensor.tensor.dtype() == DType::kMaps) return maps_text(tensor.name, maps_in(tensor.tensor));
  const int64_t count = tensor.tensor.size();
  if (count == 0) return text;
  const std::string first =
      first_items(count, " ", [&](int64_t index) { return element_text(tensor.tensor, index); });
  if (tensor.tensor.dtype() == DType::kString) return text + text_line("  {}", first);
  const TensorStatistics statistics = measure_tensor(tensor.tensor);
  text += fmt::format("  min {:g}, max {:g}, mean {:g}, {} NaN, {} infinite\n  {}\n", statistics.min,
                      statistics.max, finite_mean(tensor.tensor), statistics.nans,
                      statistics.negative_infinities + statistics.positive_infinities, first);
  const std::vector<int64_t> classes = top_classes(tensor.tensor);
  return classes.empty() ? text : text + text_line("  argmax of each row: {}", fmt::join(classes, " "));
}

Json summary_json(const NamedTensor& tensor) {
  if (tensor.tensor.dtype() == DType::kMaps) {
    const Maps maps = maps_in(tensor.tensor);
    return Json::object({{"name", tensor.name},
                         {"dtype", name_of(DType::kMaps)},
                         {"keys", summary_json({"keys", maps.keys})},
                         {"values", summary_json({"values", maps.values})}});
  }
  if (tensor.tensor.dtype() == DType::kString) {
    std::vector<std::string_view> first(std::min(tensor.tensor.size(), kValuesShown));
    for (int64_t index = 0; index < std::ssize(first); ++index)
      first[index] = string_at(tensor.tensor, index);
    return Json::object({{"name", tensor.name},
                         {"dtype", name_of(DType::kString)},
                         {"shape", tensor.tensor.shape()},
                         {"first", first}});
  }
  if (!is_element_type(tensor.tensor.dtype())) {
    return Json::object({{"name", tensor.name},
                         {"dtype", name_of(tensor.tensor.dtype())},
                         {"elements", Json::list(named_elements(tensor), summary_json)}});
  }
  const TensorStatistics statistics = measure_tensor(tensor.tensor);
  return Json::object({{"name", tensor.name},
                       {"dtype", name_of(tensor.tensor.dtype())},
                       {"shape", tensor.tensor.shape()},
                       {"min", statistics.min},
                       {"max", statistics.max},
                       {"mean", finite_mean(tensor.tensor)},
                       {"nan_count", statistics.nans},
                       {"inf_count", statistics.negative_infinities + statistics.positive_infinities},
                       {"argmax", top_classes(tensor.tensor)}});
}

std::string gear_line(const ModelInfo& model, size_t gear) {
  std::string shapes;
  for (size_t input = 0; input < model.inputs.size(); ++input) {
    if (model.inputs[input].has_default) continue;
    shapes += fmt::format("{}{} {}", shapes.empty() ? "" : ", ", model.inputs[input].name,
                          to_string(model.gears[gear].inputs[input].shape));
  }
  return fmt::format("{}: {}", gear, shapes);
}

Json types_json(std::span<const NamedTensor> tensors) {
  std::vector<Json> list;
  for (const auto& [name, tensor] : tensors) {
    list.push_back(
        Json::object({{"name", name}, {"dtype", name_of(tensor.dtype())}, {"shape", tensor.shape()}}));
  }
  return list;
}

Json node_name_json(const NodeName& node) { return Json::object({{"node", node.name}, {"op", node.op}}); }

}  // namespace cuelight::cli
