#pragma once

#include "cuelight/actors/cuelight.h"
#include "inference.pb.h"
#include "server/models/dispatcher.h"

namespace cuelight::server {

// The state tensors that a configuration asks for, with their first values.
Result<std::vector<StateBinding>> bind_states(const Runtime& runtime, const inference::ModelConfig& config);
// Adds those that patterns such as "past.*=present.*" pick among a model's inputs. Returns how many.
Result<size_t> configure_states(std::span<const std::string> patterns, const ModelInfo& model,
                                inference::ModelConfig& config);

// The open sequences of a model. Each is a conversation with state tensors of its own.
class Sequences {
 public:
  Sequences(const Model& model, const inference::SequenceBatching& config, size_t most,
            Statistics& statistics);
  ~Sequences();

  // Before any is opened.
  Status check_controls() const;
  // Gives the job its states and its control inputs, and submits it. If that is refused, nothing has changed.
  Status submit(const InferRequest& request, Dispatcher::Job job, Dispatcher& dispatcher);
  bool has(const SequenceId& id) const;
  void forget(const SequenceId& id);
  // Returns how many are left.
  size_t forget_idle();

 private:
  struct Sequence {
    std::optional<StateSet> states;
    uint64_t priority = 0;  // One for all its requests, so that none overtakes another.
    Clock::time_point last_use;
    std::shared_ptr<void> use = std::make_shared<int>();  // Each of its jobs has a copy.
  };

  Result<Inputs> controls_for(const InferRequest& request) const;
  // With the mutex held.
  void count(int64_t change);

  const Model& model_;
  const inference::SequenceBatching& config_;
  size_t most_;
  Statistics& statistics_;
  mutable std::mutex mutex_;
  std::map<SequenceId, Sequence> open_;
};

}  // namespace cuelight::server
