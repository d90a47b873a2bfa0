#pragma once

#include <map>

#include "cuelight/actors/cuelight.h"

namespace cuelight::server {

using Inputs = std::vector<NamedTensor>;

// The size of the first input's first axis, or 1.
int64_t rows_of(const Inputs& inputs);
// Whether they have the same names and types, in the same order.
bool are_alike(const Inputs& one, const Inputs& other);
// Of requests that are alike, along the first axis.
Result<Inputs> join_inputs(std::span<const Inputs* const> requests);
// One of `count` equal pieces of each output. It shares their memory.
std::vector<Tensor> piece_of(const std::vector<Tensor>& outputs, size_t index, size_t count);

// Remembers which requests the runtime has proven safe to join. For one thread.
class JoiningProofs {
 public:
  // `note` is told once if the model turns out not to allow it.
  JoiningProofs(const Model& model, bool is_allowed, std::function<void(std::string_view)> note)
      : model_(model), failures_left_(is_allowed ? kMostFailures : 0), note_(std::move(note)) {}

  bool is_worth_trying() const { return failures_left_ > 0; }
  // Empty until prove() has been called for them.
  std::optional<bool> find(const Inputs& inputs, size_t count) const;
  void prove(const Inputs& inputs, size_t count);

 private:
  // Each proof costs as much as two new shapes, so it gives up on a model for which all fail.
  static constexpr int kMostFailures = 4;
  static constexpr size_t kMostProofs = 4096;

  const Model& model_;
  int failures_left_;
  bool has_succeeded_ = false;
  std::function<void(std::string_view)> note_;
  std::map<std::string, bool> proofs_;
};

}  // namespace cuelight::server
