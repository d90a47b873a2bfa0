#pragma once

#include "server/byte_budget.h"
#include "server/protocol/request.h"

namespace cuelight::server {

// `binary` is what follows the JSON, with the binary tensor extension. The tensors are added to the charge.
Result<InferRequest> read_json_request(std::string_view json, std::string_view binary,
                                       ByteBudget::Charge& charge);

// What the body of a call to the repository says. It may be empty.
struct RepositoryRequest {
  bool only_ready = false;
  std::vector<std::string> parameters;  // Their names.
};
Result<RepositoryRequest> read_repository_request(std::string_view json);

}  // namespace cuelight::server
