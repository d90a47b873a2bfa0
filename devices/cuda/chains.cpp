#include "cuelight/devices/cuda/chains.h"

#include <set>

namespace cuelight::cuda {
namespace {

// Null unless that is all of the step.
const Map* map_of(const BoundStep& step) {
  return step.items.size() == 1 ? std::get_if<Map>(std::get_if<Kernel>(&step.items[0].work)) : nullptr;
}

// Maps over as many elements cut them into axes in their own ways. These are the element counts at which an
// axis of any of them begins, from 1 to all, or none if one map's axes straddle another's.
std::optional<Shape> common_cuts(std::span<const BoundStep* const> steps) {
  std::set<int64_t> cuts = {1};
  for (const BoundStep* step : steps) {
    const Walk<3>& walk = map_of(*step)->inputs;
    int64_t inside = 1;
    for (int axis = walk.rank; axis-- > 0;) cuts.insert(inside *= walk.sizes[axis]);
  }
  const auto straddles = [](int64_t inner, int64_t outer) { return outer % inner != 0; };
  if (cuts.size() > kMostAxes + 1 || std::ranges::adjacent_find(cuts, straddles) != cuts.end())
    return std::nullopt;
  return Shape(cuts.begin(), cuts.end());
}

// How a map goes through one of its operands.
struct Access {
  uint32_t base = kNoBase;
  uintptr_t begin = 0, end = 0;
  DType dtype = DType::kFloat32;
  Shape strides;  // For the axis at each cut, the innermost first.

  bool operator==(const Access&) const = default;
  bool overlaps(const Access& other) const {
    return base == other.base && begin < other.end && other.begin < end;
  }
};

Access access_of(const BoundStep& step, int operand, const Shape& cuts) {
  const Map& map = *map_of(step);
  const auto offset_of = [&](int64_t index) {
    return operand == 0 ? index : map.inputs.at(index).of[operand - 1];
  };
  const Address& address = step.items[0].operands[operand];
  const DType dtype = map.formula.types[operand];
  Access access{address.base, address.offset,
                address.offset + (offset_of(cuts.back() - 1) + 1) * size_of(dtype), dtype};
  std::transform(cuts.begin(), cuts.end() - 1, std::back_inserter(access.strides), offset_of);
  return access;
}

BoundStep::Item item_of(Chain chain, const Address& result, std::span<const Access> inputs,
                        const Shape& cuts) {
  std::array<Address, kMostOperands> operands{result};
  chain.inputs.rank = static_cast<int>(cuts.size()) - 1;
  for (int cut = 0, axis = chain.inputs.rank; axis-- > 0; ++cut) {
    chain.inputs.sizes[axis] = cuts[cut + 1] / cuts[cut];
    for (size_t input = 0; input < inputs.size(); ++input)
      chain.inputs.strides[axis].of[input] = inputs[input].strides[cut];
  }
  for (size_t input = 0; input < inputs.size(); ++input)
    operands[input + 1] = {inputs[input].base, inputs[input].begin};
  return {chain, operands};
}

std::optional<BoundStep::Item> chain_of(std::span<const BoundStep* const> steps) {
  const std::optional<Shape> cuts = common_cuts(steps);
  if (!cuts) return std::nullopt;
  Chain chain;
  std::vector<Access> inputs, results;
  for (const BoundStep* step : steps) {
    Chain::Link& link = chain.links[chain.length++];
    link.formula = map_of(*step)->formula;
    int operand = 0;
    for (Chain::Source& source : link.sources) {
      const Access read = access_of(*step, ++operand, *cuts);
      if (read.base == kNoBase && read.begin == 0) continue;
      const auto latest = std::find_if(results.rbegin(), results.rend(),
                                       [&](const Access& result) { return result.overlaps(read); });
      if (latest != results.rend()) {
        if (*latest != read) return std::nullopt;
        source = {Chain::Source::Kind::kLink, static_cast<uint8_t>(results.rend() - latest - 1)};
        continue;
      }
      const size_t input = std::ranges::find(inputs, read) - inputs.begin();
      if (input == inputs.size()) inputs.push_back(read);
      source = {Chain::Source::Kind::kInput, static_cast<uint8_t>(input)};
    }
    results.push_back(access_of(*step, 0, *cuts));
  }
  // The last result may have the bytes of an input that only earlier steps read, and other threads still do.
  const auto is_overwritten = [&](const Access& input) {
    return input.overlaps(results.back()) && input != results.back();
  };
  if (inputs.size() > Chain::kMostInputs || std::ranges::any_of(inputs, is_overwritten)) return std::nullopt;
  return item_of(chain, steps.back()->items[0].operands[0], inputs, *cuts);
}

}  // namespace

ChainFinder::ChainFinder(const Program& program, const Table<StepId, BoundStep>& steps)
    : program_(program), steps_(steps), reads_(program.buffers.size()) {
  for (const StepId step : program.steps.ids())
    program.for_each_read(step, [&](BufferId buffer) { ++reads_[buffer]; });
}

// Whether no one else needs what any step but the last writes.
bool ChainFinder::keeps_its_results(std::span<const StepId> ids) const {
  return std::ranges::all_of(ids.first(ids.size() - 1), [&](StepId writer) {
    const BufferId result = program_.buffer_of(program_.steps[writer].outputs[0]);
    size_t reads = 0;
    for (const StepId id : ids)
      program_.for_each_read(id, [&](BufferId buffer) { reads += buffer == result; });
    return program_.buffers[result].home == Buffer::Home::kArena && reads == reads_[result];
  });
}

std::vector<ChainedSteps> ChainFinder::find(std::span<const StepId> ids) const {
  std::vector<ChainedSteps> chains;
  for (size_t first = 0; first < ids.size(); ++first) {
    std::vector<const BoundStep*> maps;
    for (const StepId id : ids.subspan(first, std::min<size_t>(ids.size() - first, Chain::kMostLinks))) {
      const Map* map = map_of(steps_[id]);
      if (!map || (!maps.empty() && map->elements() != map_of(*maps[0])->elements())) break;
      maps.push_back(&steps_[id]);
    }
    for (; maps.size() > 1; maps.pop_back()) {
      if (!keeps_its_results(ids.subspan(first, maps.size()))) continue;
      std::optional<BoundStep::Item> item = chain_of(maps);
      if (!item) continue;
      chains.push_back({first, maps.size(), std::move(*item)});
      first += maps.size() - 1;
      break;
    }
  }
  return chains;
}

}  // namespace cuelight::cuda
