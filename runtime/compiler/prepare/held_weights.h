#pragma once

#include <map>
#include <set>

#include "cuelight/runtime/tensor/tensor.h"

namespace cuelight {

// Counts the bytes of a graph's constants while it is folded. Constants that share bytes count once.
class HeldWeights {
 public:
  // Once for each value that has the constant.
  void add(const Tensor& weight);
  void remove(const Tensor& weight);
  size_t bytes() const { return bytes_; }

  // For a weight that has been added: the first to be given here that has the same elements, in its shape.
  Tensor shared(const Tensor& weight);

 private:
  struct ByElements {
    bool operator()(const Tensor& a, const Tensor& b) const;
  };
  using Known = std::set<Tensor, ByElements>;
  struct Held {
    int values = 0;
    std::vector<Known::iterator> known;  // One for each element type that it has been given in.
  };

  std::map<std::pair<const std::byte*, size_t>, Held> held_;
  Known known_;
  size_t bytes_ = 0;
};

}  // namespace cuelight
