#pragma once

#include "diagnosis/compare.h"
#include "output/tensor_report.h"
#include "output/terminal.h"

namespace cuelight::cli {

// Shows the progress of work on a trace. Ctrl-C ends the process only once its temporary files have gone.
class ShownWork {
 public:
  ShownWork(std::string_view label, double timeout_seconds)
      : progress_(label),
        work_{from_seconds(timeout_seconds), interrupts_.token(),
              std::bind_front(&Progress::show, &progress_),
              [](const Error& error) { print_error("warning: " + error.message); }} {}

  const diagnosis::Work& get() const { return work_; }

 private:
  const CancellingInterrupts interrupts_;
  Progress progress_;
  const diagnosis::Work work_;
};

// The recorded model runs here, on the CPU, whatever the options say of the other side.
inline Result<Runtime> runtime_for_recorded(const RuntimeOptions& given) {
  return Runtime::create({.threads = given.threads,
                          .log_level = given.log_level,
                          .operator_libraries = given.operator_libraries});
}

inline std::filesystem::path unless_same_file(const std::string& model, const std::string& trace) {
  std::error_code absent;
  return std::filesystem::equivalent(model, trace, absent) ? "" : model;
}

inline void print_nodes(std::span<const NodeName> nodes) {
  constexpr size_t kMostShown = 20;  // --json has them all.
  for (const auto& [name, op] : nodes.first(std::min(nodes.size(), kMostShown)))
    print_line("  {} ({})", name, op);
  if (nodes.size() > kMostShown) print_line("  and {} more", nodes.size() - kMostShown);
}

}  // namespace cuelight::cli
