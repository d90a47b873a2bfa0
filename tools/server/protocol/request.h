#pragma once

#include <chrono>
#include <functional>
#include <variant>

#include "cuelight/runtime/tensor/tensor.h"

// An inference, whichever transport it came by.

namespace cuelight::server {

using Clock = std::chrono::steady_clock;
using SequenceId = std::variant<uint64_t, std::string>;
using ParameterValue = std::variant<bool, int64_t, uint64_t, double, std::string>;

struct WantedOutput {
  std::string name;
  std::optional<bool> is_binary;
  uint64_t classes = 0;  // If not 0, only the largest so many are wanted, as text.

  Status set_parameter(std::string_view key, const ParameterValue& value);
};

struct InferRequest {
  std::string model;
  std::string version;
  std::string id;
  std::vector<NamedTensor> inputs;
  std::vector<WantedOutput> outputs;  // Empty for all.
  bool are_outputs_binary = false;
  uint64_t timeout_microseconds = 0;  // 0 is the server's.
  uint64_t priority = 0;              // 1 goes first, and 0 is the model's default.
  std::optional<SequenceId> sequence;
  bool starts_sequence = false;
  bool ends_sequence = false;

  Clock::time_point arrival = Clock::now();
  std::function<bool()> is_abandoned;  // By its client. It may be null.

  // One that it does not know is a client's own, and has no effect.
  Status set_parameter(std::string_view key, const ParameterValue& value);
};

struct InferResponse {
  struct Output {
    std::string name;
    Tensor tensor;
    bool is_binary = false;
  };

  std::string model;
  std::string version;
  std::string id;
  std::vector<Output> outputs;

  size_t bytes() const;
};

using InferCallback = std::function<void(Result<InferResponse>)>;

// Of an input's or an output's parameter.
Status refuse_shared_memory(std::string_view key);
Result<uint64_t> as_count(std::string_view key, const ParameterValue& value);

}  // namespace cuelight::server
