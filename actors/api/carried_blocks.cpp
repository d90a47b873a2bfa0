#include "cuelight/actors/api/carried_blocks.h"

#include "cuelight/runtime/plan/in_place_outputs.h"

namespace cuelight {
namespace {

// Asking for the schedule first takes as long as copying this much.
constexpr size_t kLeastCarriedBytes = size_t{64} << 10;

}  // namespace

bool CarriedBlocks::suit(const Feeds& inputs) {
  return std::ranges::any_of(
      inputs, [](const auto& input) { return input && input->bytes().size() >= kLeastCarriedBytes; });
}

std::shared_ptr<Tensor> CarriedBlocks::block_held_only_by(const Tensor& input) const {
  for (const std::weak_ptr<Tensor>& known : blocks_) {
    if (known.use_count() != 1) continue;
    if (auto block = known.lock(); block && block->data() == input.data()) return block;
  }
  return nullptr;
}

Result<std::vector<std::optional<Tensor>>> CarriedBlocks::place_outputs(const Schedule& schedule,
                                                                        Request& request) {
  const Program& program = schedule.program;
  std::vector<std::optional<Tensor>> outputs(program.outputs.size());
  request.buffers.resize(outputs.size());
  std::erase_if(blocks_, [](const auto& block) { return block.expired(); });
  for (const auto [input, output] : find_in_place_outputs(schedule)) {
    const TensorType& type = program.type_of(program.outputs[output]);
    const size_t bytes = type.byte_size();
    if (bytes < kLeastCarriedBytes) continue;
    std::shared_ptr<Tensor> block = block_held_only_by(*request.inputs[input]);
    if (!block || block->bytes().size() < bytes) {
      // Spare room makes the copies of a growing tensor rare. It counts against a cap, so there it is less.
      const size_t spare = bytes / (request.account ? 16 : 2);
      Result<Tensor> roomy = Failure(Error());
      if (block) roomy = Tensor::allocate({DType::kUint8, {static_cast<int64_t>(bytes + spare)}});
      CUELIGHT_ASSIGN(Tensor memory, roomy ? std::move(roomy) : Tensor::allocate(type));
      blocks_.push_back(block = std::make_shared<Tensor>(std::move(memory)));
    }
    request.buffers[output] = {block->mutable_data(), bytes};
    outputs[output] = Tensor(type, block->data(), block);
  }
  return outputs;
}

}  // namespace cuelight
