#pragma once

#include <filesystem>

#include "cuelight/dump/subscriber.h"

// What a failed run leaves in its folder, besides tensors.
namespace cuelight {

// `failed` is null for a run that failed in no step.
Status write_exception_report(const std::filesystem::path& folder, size_t number, const ObservedModel& model,
                              const RunReport& run, const NodeReport* failed);
// The trace's path.
Result<std::filesystem::path> write_exception_trace(const std::filesystem::path& folder,
                                                    const ObservedModel& model, const RunReport& run);

}  // namespace cuelight
