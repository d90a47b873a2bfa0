#pragma once

#include "inference.pb.h"
#include "server/byte_budget.h"
#include "server/protocol/request.h"

namespace cuelight::server {

// The tensors are added to the charge.
Result<InferRequest> read_grpc_request(const inference::ModelInferRequest& in, ByteBudget::Charge& charge);
void write_grpc_response(const InferResponse& response, inference::ModelInferResponse& out);
// Refuses more tensors than a request may have before any takes memory.
Status parse_grpc_request(std::string_view bytes, inference::ModelInferRequest& request,
                          ByteBudget::Charge& charge);

}  // namespace cuelight::server
