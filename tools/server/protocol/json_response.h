#pragma once

#include "server/protocol/request.h"

namespace google::protobuf {
class Message;
}

namespace cuelight::server {

struct JsonBody {
  std::string bytes;
  std::optional<size_t> json_length;  // Set if raw tensors follow the JSON.
};
Result<JsonBody> write_json_response(const InferResponse& response);

// As Triton writes it: with the schema's own names, all numbers as numbers, and the fields that have their
// defaults.
std::string message_json(const google::protobuf::Message& message);
// Of a message's only field.
std::string first_field_json(const google::protobuf::Message& message);
std::string error_json(std::string_view message);

}  // namespace cuelight::server
