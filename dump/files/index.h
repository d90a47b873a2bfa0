#pragma once

#include "cuelight/dump/files/dumped_tensor.h"

// The format of index.jsonl.
namespace cuelight {

// With its newline. `file` is relative to the index.
std::string index_line(const DumpedTensor& dumped, std::string_view file);
// The members "device", "stream" and "task".
std::string json_place(std::string_view device, std::optional<TaskPlace> place);
// The members "node", "op" and "order".
std::string json_node(const DumpedNode& node);

// A tensor in a folder, not yet read.
struct ListedTensor {
  uint64_t run = 0;
  std::string name;
  std::string node;  // That made it, if that is known.
  std::string op;
  // In the model's order: 1 more than the place of that node, or 0; then of the node that it was dumped at;
  // its slot.
  std::array<uint64_t, 3> order{};
  std::filesystem::path file;
};

// Each tensor of each run once, by run and in the model's order, or with loops as they were written. Watched
// copies and the outputs of failed nodes are left out. Refuses an index that names a file outside `folder`.
Result<std::vector<ListedTensor>> read_dump_index(const std::filesystem::path& folder);

}  // namespace cuelight
