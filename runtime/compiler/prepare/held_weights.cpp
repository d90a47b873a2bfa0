#include "cuelight/runtime/compiler/prepare/held_weights.h"

#include <cstring>

namespace cuelight {

// Weights that differ mostly do so in their first bytes, so this is cheaper than hashing them.
bool HeldWeights::ByElements::operator()(const Tensor& a, const Tensor& b) const {
  if (a.dtype() != b.dtype() || a.size() != b.size())
    return std::pair(a.dtype(), a.size()) < std::pair(b.dtype(), b.size());
  return a.data() != b.data() && std::memcmp(a.data(), b.data(), a.bytes().size()) < 0;
}

void HeldWeights::add(const Tensor& weight) {
  if (held_[{weight.data(), weight.bytes().size()}].values++ == 0) bytes_ += weight.bytes().size();
}

void HeldWeights::remove(const Tensor& weight) {
  const auto found = held_.find({weight.data(), weight.bytes().size()});
  if (--found->second.values > 0) return;
  bytes_ -= weight.bytes().size();
  for (const Known::iterator known : found->second.known) known_.erase(known);
  held_.erase(found);
}

Tensor HeldWeights::shared(const Tensor& weight) {
  constexpr size_t kLeastSharedBytes = 4096;  // A smaller copy costs about as much as its node.
  if (weight.bytes().size() < kLeastSharedBytes) return weight;
  const auto [known, is_new] = known_.insert(weight);
  if (is_new) held_.at({weight.data(), weight.bytes().size()}).known.push_back(known);
  return known->reshaped(weight.shape());
}

}  // namespace cuelight
