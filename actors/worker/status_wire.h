#pragma once

#include "cuelight/actors/workers.h"
#include "cuelight/messages/protocol.h"

namespace cuelight {

void write_hosted_model(wire::HostedModel::Builder out, const HostedModel& model);
HostedModel read_hosted_model(wire::HostedModel::Reader in);
WorkerStatus read_worker_status(wire::WorkerStatus::Reader in);

}  // namespace cuelight
