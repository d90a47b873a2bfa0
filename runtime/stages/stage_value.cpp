#include "cuelight/runtime/stages/stage_value.h"

#include "cuelight/runtime/tensor/sequence.h"

namespace cuelight {

StageValue::StageValue() : tensor_(nothing()) {}

StageValue StageValue::sequence_of(std::vector<Tensor> elements) {
  StageValue sequence;
  sequence.length_ = elements.size();
  sequence.elements_ = std::make_shared<List>(std::move(elements));
  return sequence;
}

Result<StageValue> StageValue::unpacked(const Tensor& tensor) {
  if (tensor.dtype() != DType::kSequence) return StageValue(tensor);
  return unpack_sequence(tensor).map(sequence_of);
}

Result<Tensor> StageValue::packed() const {
  return is_sequence() ? pack_sequence(std::span(elements_->tensors).first(length_)) : tensor_;
}

std::string_view StageValue::kind() const {
  return is_sequence() ? "a sequence" : is_nothing() ? "an empty optional" : "a tensor";
}

Result<Tensor> StageValue::tensor(std::string_view role) const {
  if (is_sequence() || is_nothing()) return invalid("{} is {}, but must be a tensor", role, kind());
  return tensor_;
}

Result<std::span<const Tensor>> StageValue::elements(std::string_view role) const {
  if (!is_sequence()) return invalid("{} is {}, but must be a sequence", role, kind());
  return std::span<const Tensor>(elements_->tensors).first(length_);
}

Result<int64_t> StageValue::integer(std::string_view role) const {
  CUELIGHT_ASSIGN(const Tensor one, tensor(role));
  if (one.size() != 1 || is_floating(one.dtype()) || one.dtype() == DType::kString)
    return invalid("{} is {}, but must be one integer or boolean", role, to_string(one.type()));
  if (size_of(one.dtype()) == sizeof(int64_t)) return one.values<int64_t>()[0];
  return static_cast<int64_t>(one.as_double(0));
}

StageValue StageValue::without_last() const {
  StageValue shorter = *this;
  --shorter.length_;
  return shorter;
}

StageValue StageValue::with_last(Tensor element) const {
  StageValue longer = *this;
  if (const std::vector<Tensor>& all = elements_->tensors; length_ < all.size())
    longer.elements_ = std::make_shared<List>(std::vector(all.data(), all.data() + length_));
  longer.elements_->tensors.push_back(std::move(element));
  ++longer.length_;
  return longer;
}

Status StageValue::count_list() const {
  if (!is_sequence()) return {};
  const Status fits = elements_->charge.cover(elements_->tensors.capacity() * kTensorOverheadBytes);
  return fits ? fits : within(fmt::format("a sequence of {} tensors", length_), fits.error());
}

}  // namespace cuelight
