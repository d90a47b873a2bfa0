#pragma once

#include <string_view>
#include <vector>

#include "cuelight/dump/subscriber.h"
#include "cuelight/runtime/support/wire_lists.h"

// What the readers and writers of reports share.

namespace cuelight {

// For a report's list of messages, and a trace's.
template <class Delivery>
void write_delivery(typename Delivery::Builder out, const RunMessage& message) {
  const std::span<const uint64_t> words = message.frame.words();
  out.setActor(to_wire(message.actor));
  if (!words.empty()) out.setFrame({reinterpret_cast<const kj::byte*>(words.data()), words.size_bytes()});
}

// `what` is such as "step".
inline Status check_index(std::string_view what, size_t index, size_t count) {
  if (index < count) return {};
  return invalid("there is no {} {}, as there are only {}", what, index, count);
}

template <class Item>
Result<std::vector<Item>> read_indices(capnp::List<uint32_t>::Reader in, std::string_view what,
                                       size_t count) {
  for (const uint32_t index : in) CUELIGHT_TRY(check_index(what, index, count));
  return read_numbers<Item>(in);
}

// The two enumerations are numbered alike.
template <class Enum, class WireEnum>
Result<Enum> read_choice(WireEnum in, std::string_view what, Enum last) {
  CUELIGHT_TRY(check_index(what, static_cast<size_t>(in), static_cast<size_t>(last) + 1));
  return static_cast<Enum>(in);
}

}  // namespace cuelight
