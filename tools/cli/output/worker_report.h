#pragma once

// What `watch` prints of a worker and its models.

#include "cuelight/actors/workers.h"
#include "cuelight/dump/config/json_value.h"

namespace cuelight::cli {

// "'resnet', part 1 of 2, for 10.0.0.7:50312"
std::string hosted_text(const HostedModel& model);
Json hosted_json(const HostedModel& model);

std::string status_text(const std::string& address, const WorkerStatus& status);
Json status_json(const std::string& address, const WorkerStatus& status);

}  // namespace cuelight::cli
