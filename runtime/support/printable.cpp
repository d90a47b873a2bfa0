#include "cuelight/runtime/support/printable.h"

#include "cuelight/messages/escape.h"

namespace cuelight {
namespace {

bool is_continuation(char byte) { return (byte & 0xc0) == 0x80; }

}  // namespace

std::string printable(std::string_view name, size_t longest) {
  if (name.size() <= longest) return escape_controls(name);
  size_t head_end = longest / 2;
  size_t tail_start = name.size() - longest / 2;
  while (head_end > 0 && is_continuation(name[head_end])) --head_end;
  while (tail_start < name.size() && is_continuation(name[tail_start])) ++tail_start;
  return escape_controls(name.substr(0, head_end)) + "..." + escape_controls(name.substr(tail_start));
}

}  // namespace cuelight
