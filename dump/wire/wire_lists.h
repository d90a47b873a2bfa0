#pragma once

#include <string_view>
#include <vector>

#include "cuelight/dump/subscriber.h"
#include "cuelight/messages/protocol.h"

// Between vectors and Cap'n Proto's lists. A list to be written has its size already.

namespace cuelight {

template <class List, class Items, class Write>
void write_each(List out, const Items& items, Write write) {
  unsigned index = 0;
  for (const auto& item : items) write(out[index++], item);
}

// Numbers, flags or ids.
template <class Element, class Item>
void write_plain(typename capnp::List<Element>::Builder out, const std::vector<Item>& items) {
  for (unsigned index = 0; index < out.size(); ++index) out.set(index, static_cast<Element>(items[index]));
}

// For a report's list of messages, and a trace's.
template <class Delivery>
void write_delivery(typename Delivery::Builder out, const RunMessage& message) {
  const std::span<const uint64_t> words = message.frame.words();
  out.setActor(to_wire(message.actor));
  if (!words.empty()) out.setFrame({reinterpret_cast<const kj::byte*>(words.data()), words.size_bytes()});
}

template <class Item, class List>
std::vector<Item> read_plain(List in) {
  std::vector<Item> items;
  items.reserve(in.size());
  for (const auto element : in) items.push_back(static_cast<Item>(element));
  return items;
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
  return read_plain<Item>(in);
}

// The two enumerations are numbered alike.
template <class Enum, class WireEnum>
Result<Enum> read_choice(WireEnum in, std::string_view what, Enum last) {
  CUELIGHT_TRY(check_index(what, static_cast<size_t>(in), static_cast<size_t>(last) + 1));
  return static_cast<Enum>(in);
}

}  // namespace cuelight
