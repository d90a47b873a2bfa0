#pragma once

#include "cuelight/dump/config/configuration.h"

namespace cuelight {

struct DumpSelection {
  std::map<NodeId, Interest::Wish> wishes;
  bool has_entry_for_model = false;
};

// What the entries that are for this model select, together. Fails for a name that the model lacks, unless it
// is watched.
Result<DumpSelection> select_for_dump(const DumpConfiguration& configuration, const ObservedModel& model);

}  // namespace cuelight
