#pragma once

#include "cuelight/actors/workers.h"
#include "server/service.h"
#include "server/transport/http_message.h"

namespace cuelight::server {

// In Prometheus's text format.
HttpResponse server_metrics(const Service& service, size_t connections);
HttpResponse worker_metrics(const WorkerStatus& status);

}  // namespace cuelight::server
