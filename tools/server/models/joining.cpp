#include "server/models/joining.h"

namespace cuelight::server {
namespace {

std::string proof_key(const Inputs& inputs, size_t count) {
  std::string key = std::to_string(count);
  for (const auto& [name, tensor] : inputs)
    key += fmt::format(" {}:{} {}", name.size(), name, to_string(tensor.type()));
  return key;
}

}  // namespace

int64_t rows_of(const Inputs& inputs) {
  return inputs.empty() || inputs.front().tensor.shape().empty() ? 1 : inputs.front().tensor.shape().front();
}

bool are_alike(const Inputs& one, const Inputs& other) {
  return std::ranges::equal(one, other, [](const NamedTensor& a, const NamedTensor& b) {
    return a.tensor.type() == b.tensor.type() && a.name == b.name;
  });
}

Result<Inputs> join_inputs(std::span<const Inputs* const> requests) {
  Inputs joined = *requests.front();
  for (size_t input = 0; input < joined.size(); ++input) {
    TensorType type = joined[input].tensor.type();
    type.shape[0] *= std::ssize(requests);
    CUELIGHT_ASSIGN(joined[input].tensor, Tensor::allocate(std::move(type)));
    std::byte* to = joined[input].tensor.mutable_data();
    for (const Inputs* request : requests) to = std::ranges::copy((*request)[input].tensor.bytes(), to).out;
  }
  return joined;
}

std::vector<Tensor> piece_of(const std::vector<Tensor>& outputs, size_t index, size_t count) {
  if (count == 1) return outputs;
  std::vector<Tensor> pieces;
  for (const Tensor& output : outputs) {
    TensorType type = output.type();
    type.shape[0] /= static_cast<int64_t>(count);
    const std::byte* data = output.data() + index * type.byte_size();
    pieces.emplace_back(std::move(type), data, std::make_shared<Tensor>(output));
  }
  return pieces;
}

std::optional<bool> JoiningProofs::find(const Inputs& inputs, size_t count) const {
  const auto found = proofs_.find(proof_key(inputs, count));
  return found == proofs_.end() ? std::nullopt : std::optional(found->second);
}

void JoiningProofs::prove(const Inputs& inputs, size_t count) {
  const Status proof = model_.check_joining(inputs, rows_of(inputs) * static_cast<int64_t>(count));
  if (proofs_.size() == kMostProofs) proofs_.clear();
  proofs_[proof_key(inputs, count)] = proof.has_value();
  has_succeeded_ |= proof.has_value();
  // Any other failure is that of the request, and says nothing about the model.
  if (!has_succeeded_ && proof.error().kind == ErrorKind::kUnsupported && failures_left_-- == kMostFailures)
    note_("its requests are not batched: " + proof.error().message);
}

}  // namespace cuelight::server
