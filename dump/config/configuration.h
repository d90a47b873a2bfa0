#pragma once

#include <filesystem>

#include "cuelight/dump/files/statistics.h"
#include "cuelight/dump/subscriber.h"

namespace cuelight {

struct NodeSlot {
  bool is_output = false;
  size_t index = 0;

  // NOLINTNEXTLINE(modernize-use-nullptr): it takes the 0 that an ordering is compared with for a pointer.
  auto operator<=>(const NodeSlot&) const = default;
};

// "input0"
std::string to_string(NodeSlot slot);

// One entry of dump_list.
struct DumpEntry {
  struct Range {
    std::string begin;
    std::string end;
  };
  struct Exclusion {
    std::string name;
    std::vector<NodeSlot> slots;  // Empty is all.
  };

  std::optional<std::string> model_name;
  std::vector<std::string> layers;  // With no ranges either, empty is all.
  std::vector<Range> ranges;
  std::vector<Exclusion> excluded_ops;
  std::vector<Exclusion> excluded_nodes;
  std::vector<std::string> watcher_nodes;
};

// The "dump" object of an acl.json, checked as far as it can be without a model.
struct DumpConfiguration {
  std::string source;  // The file, as errors name it.
  std::filesystem::path path;
  bool inputs = false;
  bool outputs = true;
  std::vector<Statistic> statistics;     // If there are any, they are written in place of tensors.
  std::vector<Interest::RunRange> runs;  // Empty is all.
  std::vector<DumpEntry> entries;
  bool dumps_operators = false;  // Single operators, which `entries` are not for.
  bool checks_overflow = false;
  bool dumps_exceptions = false;

  bool includes_run(uint64_t run) const;
};

Result<DumpConfiguration> read_dump_configuration(const std::filesystem::path& file);

}  // namespace cuelight
