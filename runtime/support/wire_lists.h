#pragma once

#include <string>
#include <vector>

#include "cuelight/messages/protocol.h"

// Between vectors and Cap'n Proto's lists. A list to be written has its size already.

namespace cuelight {

template <class List, class Items, class Write>
void write_each(List out, const Items& items, Write write) {
  unsigned index = 0;
  for (const auto& item : items) write(out[index++], item);
}

// Also flags and ids.
template <class List, class Items>
void write_numbers(List out, const Items& items) {
  unsigned index = 0;
  for (const auto item : items) out.set(index++, static_cast<decltype(out[0])>(item));
}

template <class Item, class Items = std::vector<Item>, class List>
Items read_numbers(List in) {
  Items items;
  items.reserve(in.size());
  for (const auto number : in) items.push_back(static_cast<Item>(number));
  return items;
}

inline void write_texts(capnp::List<capnp::Text>::Builder out, const std::vector<std::string>& texts) {
  for (unsigned index = 0; index < out.size(); ++index) out.set(index, to_wire(texts[index]));
}

inline std::vector<std::string> read_texts(capnp::List<capnp::Text>::Reader in) {
  std::vector<std::string> texts;
  for (const capnp::Text::Reader text : in) texts.push_back(from_wire(text));
  return texts;
}

}  // namespace cuelight
