#include "server/protocol/request.h"

namespace cuelight::server {
namespace {

Result<bool> as_flag(std::string_view key, const ParameterValue& value) {
  if (const bool* flag = std::get_if<bool>(&value)) return *flag;
  return invalid("parameter '{}' must be true or false", key);
}

}  // namespace

Result<uint64_t> as_count(std::string_view key, const ParameterValue& value) {
  if (const auto* count = std::get_if<uint64_t>(&value)) return *count;
  if (const auto* number = std::get_if<int64_t>(&value); number && *number >= 0) return *number;
  return invalid("parameter '{}' must be a whole number from 0 up", key);
}

Status refuse_shared_memory(std::string_view key) {
  if (!key.starts_with("shared_memory_")) return {};
  return unsupported("shared memory is not supported; send the tensors in the request");
}

Status WantedOutput::set_parameter(std::string_view key, const ParameterValue& value) {
  if (key == "binary_data") {
    CUELIGHT_ASSIGN(is_binary, as_flag(key, value));
  } else if (key == "classification") {
    CUELIGHT_ASSIGN(classes, as_count(key, value));
  }
  return refuse_shared_memory(key);
}

Status InferRequest::set_parameter(std::string_view key, const ParameterValue& value) {
  if (key == "binary_data_output") {
    CUELIGHT_ASSIGN(are_outputs_binary, as_flag(key, value));
  } else if (key == "timeout") {
    CUELIGHT_ASSIGN(timeout_microseconds, as_count(key, value));
  } else if (key == "priority") {
    CUELIGHT_ASSIGN(priority, as_count(key, value));
  } else if (key == "sequence_start") {
    CUELIGHT_ASSIGN(starts_sequence, as_flag(key, value));
  } else if (key == "sequence_end") {
    CUELIGHT_ASSIGN(ends_sequence, as_flag(key, value));
  } else if (key == "sequence_id") {
    constexpr size_t kLongestId = 1024;  // The server keeps it.
    const auto* text = std::get_if<std::string>(&value);
    if (text && text->size() > kLongestId)
      return invalid("a sequence's id has more than {} bytes", kLongestId);
    CUELIGHT_ASSIGN(const uint64_t number, text ? Result<uint64_t>(0) : as_count(key, value));
    sequence.reset();
    if (text ? !text->empty() : number != 0) sequence = text ? SequenceId(*text) : SequenceId(number);
  }
  return {};
}

size_t InferResponse::bytes() const {
  size_t sum = 0;
  for (const Output& output : outputs) sum += output.tensor.bytes().size();
  return sum;
}

}  // namespace cuelight::server
