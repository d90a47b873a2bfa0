#pragma once

#include "server/service.h"
#include "server/transport/access.h"
#include "server/transport/grpc_listener.h"
#include "server/transport/http_message.h"

namespace cuelight::server {

// The pieces of a target's path, without their escapes.
std::vector<std::string> path_segments(std::string_view target);
// All paths under /v2.
void route_http(const Service& service, std::span<const std::string> path, HttpRequest request,
                const Respond& respond);

// Fills in the settings' `streaming_method`, `screen` and `handle`.
void route_grpc(const Service& service, const Access& access, GrpcSettings& settings);

}  // namespace cuelight::server
