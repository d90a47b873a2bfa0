#include "cuelight/runtime/plan/plan.h"

#include <xxhash.h>

#include <array>
#include <set>

#include "cuelight/runtime/support/file.h"
#include "cuelight/runtime/support/printable.h"

namespace cuelight {
namespace {

// Covers what a placement depends on: which step touches which bytes, how many, and on what.
uint64_t digest_of(const Program& program) {
  std::vector<uint64_t> words;
  for (const Buffer& buffer : program.buffers) {
    words.insert(words.end(), {static_cast<uint64_t>(buffer.home), buffer.bytes, index_of(buffer.writer)});
  }
  for (const Step& step : program.steps) {
    words.insert(words.end(), {index_of(step.main), step.nodes.size(), step.inputs.size()});
    program.for_each_buffer(step.inputs, [&](BufferId buffer) { words.push_back(index_of(buffer)); });
  }
  return XXH3_64bits_withSeed(words.data(), words.size() * sizeof(uint64_t),
                              static_cast<uint64_t>(program.device));
}

}  // namespace

Status check_gear(const Graph& graph, const Gear& gear) {
  if (gear.size() != graph.inputs.size())
    return invalid("it has {} shapes for {} inputs", gear.size(), graph.inputs.size());
  for (size_t input = 0; input < gear.size(); ++input) {
    if (!gear[input]) continue;
    const Port& port = graph.inputs[input].port;
    if (port.has_default || !port.is_tensor() || !port.dtype || !port.dims ||
        !takes_shape(port, *gear[input])) {
      return invalid("{} is outside what input '{}' takes, {}", to_string(*gear[input]), printable(port.name),
                     type_text(port));
    }
    CUELIGHT_TRY(check_limits({*port.dtype, *gear[input]}));
  }
  return {};
}

void Plan::release_weight_pages() const {
  for (const auto& file : weight_files) file->release_pages();
}

StoredSchedule store(const Schedule& schedule) { return {digest_of(schedule.program), schedule.placement}; }

const Placement* find_placement(const Plan& plan, const Program& program, int device_cores) {
  if (plan.schedules.empty()) return nullptr;
  const uint64_t digest = digest_of(program);
  for (const StoredSchedule& stored : plan.schedules) {
    if (stored.program_digest == digest && stored.placement.device_cores == device_cores)
      return &stored.placement;
  }
  return nullptr;
}

size_t weight_bytes(const Graph& graph, const WeightFilter& except) {
  size_t bytes = 0;
  std::set<std::pair<const std::byte*, size_t>> seen;
  for (const Value& value : graph.values) {
    if (!value.constant || (except && except(*value.constant))) continue;
    const std::span<const std::byte> own = value.constant->bytes();
    if (seen.emplace(own.data(), own.size()).second) bytes += own.size();
  }
  return bytes;
}

Result<std::shared_ptr<const MappedFile>> spill_weights(Graph& graph, const WeightFilter& except) {
  WeightBlock block;
  std::vector<std::pair<Tensor*, uint64_t>> offsets;
  for (Value& value : graph.values) {
    for (std::optional<Tensor>* weight : {&value.constant, &value.widened}) {
      if (*weight && !(except && except(**weight)))
        offsets.emplace_back(&**weight, block.add_once((*weight)->bytes()));
    }
  }
  CUELIGHT_ASSIGN(std::shared_ptr<const MappedFile> file, MappedFile::spill(block.pieces()));
  for (const auto& [weight, offset] : offsets)
    *weight = Tensor(weight->type(), file->bytes().data() + offset, file);
  return file;
}

uint64_t WeightBlock::add_once(std::span<const std::byte> bytes) {
  const auto [entry, is_new] = offsets_.try_emplace({bytes.data(), bytes.size()});
  if (is_new) entry->second = add(bytes);
  return entry->second;
}

uint64_t WeightBlock::add(std::span<const std::byte> bytes) {
  static constexpr std::array<std::byte, kTensorAlignment> kZeros{};
  const uint64_t offset = size_;
  const size_t padding = -bytes.size() % kTensorAlignment;
  if (!bytes.empty()) pieces_.push_back(bytes);
  if (padding > 0) pieces_.push_back(std::span(kZeros).first(padding));
  size_ += bytes.size() + padding;
  return offset;
}

}  // namespace cuelight
