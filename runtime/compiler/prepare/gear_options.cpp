#include "cuelight/runtime/compiler/prepare/gear_options.h"

#include <fmt/format.h>

#include <map>
#include <set>

#include "cuelight/runtime/compiler/prepare/gears.h"
#include "cuelight/runtime/compiler/prepare/interface.h"
#include "cuelight/runtime/compiler/prepare/option_text.h"
#include "cuelight/runtime/support/printable.h"

namespace cuelight {
namespace {

// A size that the gears fill, and which of a gear's numbers it takes.
struct OpenAxis {
  size_t input = 0;
  size_t axis = 0;
  size_t number = 0;
};

enum class GearKind : uint8_t { kBatch, kImage, kDims };

// Those that the input shape option names come first, in its order.
std::vector<size_t> geared_inputs(const Graph& graph, const GearOptions& options) {
  const std::set<std::string_view> states(options.state_inputs.begin(), options.state_inputs.end());
  std::vector<size_t> inputs;
  for (size_t input = 0; input < graph.inputs.size(); ++input) {
    const Port& port = graph.inputs[input].port;
    if (!port.has_default && port.is_tensor() && !states.contains(port.name)) inputs.push_back(input);
  }
  std::map<std::string_view, size_t> places;
  for (const std::string_view name : named_inputs(options.input_shape)) places.emplace(name, places.size());
  std::ranges::stable_sort(inputs, {}, [&](size_t input) {
    const auto found = places.find(graph.inputs[input].port.name);
    return found == places.end() ? places.size() : found->second;
  });
  return inputs;
}

Result<std::vector<OpenAxis>> find_open_axes(const Graph& graph, std::span<const size_t> inputs,
                                             GearKind kind) {
  std::vector<OpenAxis> axes;
  for (const size_t input : inputs) {
    const Port& port = graph.inputs[input].port;
    const auto misfit = [&](std::string_view rule) {
      return invalid("input '{}' is {}, but {}; set its sizes with the input shape option",
                     printable(port.name), type_text(port), rule);
    };
    if (!port.dims) return misfit("gears need its rank");
    size_t count = 0;
    for (size_t axis = 0; axis < port.dims->size(); ++axis) {
      if ((*port.dims)[axis].is_fixed()) continue;
      if (kind == GearKind::kBatch && axis > 0) return misfit("batch gears fill only the first axis");
      axes.push_back({input, axis, kind == GearKind::kDims ? axes.size() : count});
      ++count;
    }
    if (kind == GearKind::kImage && count != 0 && count != 2)
      return misfit("image gears fill two open sizes, a height and a width");
  }
  if (axes.empty()) return invalid("no input has an open size, a -1, for the gears to fill");
  return axes;
}

std::vector<std::string_view> split_list(std::string_view text, char separator) {
  std::vector<std::string_view> pieces = option_text::split(text, separator);
  if (!pieces.empty() && pieces.back().empty()) pieces.pop_back();
  return pieces;
}

Result<std::vector<int64_t>> parse_gear(std::string_view text, GearKind kind, const Graph& graph,
                                        std::span<const OpenAxis> axes) {
  const int64_t least = kind == GearKind::kDims ? 0 : 1;
  std::vector<int64_t> numbers;
  for (const std::string_view piece : split_list(text, ',')) {
    numbers.push_back(option_text::parse_size(piece).value_or(-1));
    if (numbers.back() < least) return invalid("'{}' is not a size of {} or more", printable(piece), least);
  }
  const size_t needed = axes.back().number + 1;
  if (numbers.size() == needed) return numbers;
  std::vector<std::string> places;
  for (const OpenAxis& open : axes.last(needed))
    places.push_back(
        fmt::format("axis {} of '{}'", open.axis, printable(graph.inputs[open.input].port.name)));
  return invalid("it must have {} size{}, for {}, and has {}", needed, needed == 1 ? "" : "s",
                 fmt::join(places, ", "), numbers.size());
}

Result<Gear> fill_gear(const Graph& graph, std::span<const size_t> inputs, std::span<const OpenAxis> axes,
                       std::span<const int64_t> numbers) {
  Gear gear(graph.inputs.size());
  for (const size_t input : inputs)
    std::ranges::transform(*graph.inputs[input].port.dims, std::back_inserter(gear[input].emplace()),
                           &Dim::min);
  for (const OpenAxis& open : axes) (*gear[open.input])[open.axis] = numbers[open.number];
  CUELIGHT_TRY(check_gear(graph, gear));
  return gear;
}

Result<std::vector<Gear>> parse_gears(const Graph& graph, const GearOptions& options) {
  if (!options.batch_sizes.empty() + !options.image_sizes.empty() + !options.dims.empty() > 1)
    return invalid("the dynamic batch size, image size and dims exclude each other; give one");
  const auto [kind, text] = !options.batch_sizes.empty()   ? std::pair(GearKind::kBatch, options.batch_sizes)
                            : !options.image_sizes.empty() ? std::pair(GearKind::kImage, options.image_sizes)
                                                           : std::pair(GearKind::kDims, options.dims);
  const std::vector<size_t> inputs = geared_inputs(graph, options);
  CUELIGHT_ASSIGN(const std::vector<OpenAxis> axes, find_open_axes(graph, inputs, kind));
  const std::vector<std::string_view> entries = split_list(text, kind == GearKind::kBatch ? ',' : ';');
  if (entries.empty() || entries.size() > kMostGears)
    return invalid("{} gears are given; give 1 to {}", entries.size(), kMostGears);

  std::vector<Gear> gears;
  for (const std::string_view entry : entries) {
    Result<Gear> gear =
        parse_gear(entry, kind, graph, axes).and_then([&](const std::vector<int64_t>& numbers) {
          return fill_gear(graph, inputs, axes, numbers);
        });
    if (gear && std::ranges::count(gears, *gear)) gear = invalid("it is given twice");
    if (!gear) return within(fmt::format("gear '{}'", printable(entry)), gear.error());
    gears.push_back(std::move(*gear));
  }
  return gears;
}

// Either may leave a state's input open.
bool is_same_gear(const Gear& one, const Gear& other) {
  return std::ranges::equal(one, other, [](const auto& a, const auto& b) { return !a || !b || a == b; });
}

}  // namespace

Result<std::vector<Gear>> choose_gears(const Graph& graph, std::vector<Gear> compiled,
                                       const GearOptions& options) {
  std::vector<Gear> gears;
  if (options.has_gears()) {
    CUELIGHT_ASSIGN(gears, parse_gears(graph, options));
    for (const Gear& gear : gears) {
      const auto is_it = [&](const Gear& other) { return is_same_gear(gear, other); };
      if (!compiled.empty() && std::ranges::none_of(compiled, is_it)) {
        return invalid("the plan has no gear {}; its gears are {}; compile the model again for others",
                       gear_text(graph, gear), gears_text(graph, compiled));
      }
    }
    return gears;
  }
  std::ranges::copy_if(compiled, std::back_inserter(gears),
                       [&](const Gear& gear) { return check_gear(graph, gear).has_value(); });
  const std::set<std::string_view> states(options.state_inputs.begin(), options.state_inputs.end());
  for (size_t input = 0; input < graph.inputs.size(); ++input) {
    if (!states.contains(graph.inputs[input].port.name)) continue;
    for (Gear& gear : gears) gear[input].reset();
  }
  if (gears.empty() && !compiled.empty())
    return invalid("the input shapes leave none of the plan's gears, which are {}",
                   gears_text(graph, compiled));
  return gears;
}

}  // namespace cuelight
