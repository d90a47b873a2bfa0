#pragma once

#include <string>
#include <vector>

#include "cuelight/actors/cuelight.h"
#include "cuelight/dump/config/json_value.h"
#include "output/terminal.h"

namespace cuelight::cli {

// What the subscribers of a command found and wrote.
struct Observations {
  struct WrittenProfile {
    std::string path;
    std::vector<StepCost> costs;
  };

  bool is_observed = false;
  bool is_checked = false;  // For overflows, to the end.
  std::vector<Overflow> overflows;
  std::vector<DumpSummary> dumps;
  std::vector<WrittenProfile> profiles;
  std::string trace;
  std::vector<Error> errors;

  // The overflows, the costliest nodes and files_text().
  std::string text(const Status& work) const;
  // What was written where.
  std::string files_text() const;
  // An object of the command's own `members`, and these.
  Json json(Json::Members members, const Status& work) const;
  // The command's end, given how its own work went. All errors make one message.
  Result<Exit> conclude(const Status& work) const;
};

}  // namespace cuelight::cli
