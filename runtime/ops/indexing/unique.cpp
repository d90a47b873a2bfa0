#include <bit>
#include <numeric>

#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/families.h"
#include "cuelight/runtime/ops/indexing/on_host.h"
#include "cuelight/runtime/ops/indexing/order.h"

// An item is all that has one index along the axis. Equal items form a group.

namespace cuelight {
namespace {

uint64_t key_of_element(const Tensor& tensor, int64_t index) {
  if (tensor.dtype() == DType::kInt64)
    return order_key(reinterpret_cast<const int64_t*>(tensor.data())[index]);
  if (tensor.dtype() == DType::kUint64) return reinterpret_cast<const uint64_t*>(tensor.data())[index];
  return order_key(tensor.as_double(index));
}

// A row of keys for each item.
Result<Tensor> item_keys(const InputAlongAxis& input, WorkMeter& meter) {
  const TensorType& type = input.tensor.type();
  const int64_t outers = size_between(type.shape, 0, input.axis);
  const int64_t inner = size_between(type.shape, input.axis + 1, type.rank());
  CUELIGHT_ASSIGN(Tensor keys, Tensor::allocate({DType::kUint64, {input.length(), outers * inner}}));
  if (keys.size() == 0) return keys;
  uint64_t* next = keys.mutable_values<uint64_t>().data();
  for (int64_t item = 0; item < input.length(); ++item) {
    for (int64_t outer = 0; outer < outers; ++outer) {
      const int64_t start = (outer * input.length() + item) * inner;
      for (int64_t at = start; at < start + inner; ++at) {
        *next++ = key_of_element(input.tensor, at);
        CUELIGHT_TRY(meter.spend(1));
      }
    }
  }
  return keys;
}

// Keys may differ in their high bits alone, as those of floats do, or in their low bits.
uint64_t mix_key(uint64_t hash, uint64_t key) {
  constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  hash ^= key;
  for (int round = 0; round < 2; ++round) hash = (hash ^ hash >> 32) * kGoldenRatio;
  return hash ^ hash >> 32;
}

struct Grouping {
  Tensor group_of_item;
  int64_t groups = 0;
};

Result<Tensor> filled_list(int64_t size, int64_t value, WorkMeter& meter) {
  CUELIGHT_ASSIGN(Tensor list, Tensor::allocate({DType::kInt64, {size}}));
  int64_t* values = list.mutable_values<int64_t>().data();
  CUELIGHT_TRY(meter.in_chunks(
      size, [=](int64_t begin, int64_t end) { std::fill(values + begin, values + end, value); }));
  return list;
}

// Numbers the groups in the order of their first items, through a hash table.
Result<Grouping> group_items(const Tensor& keys, WorkMeter& meter) {
  const int64_t items = keys.shape()[0];
  const int64_t width = keys.shape()[1];
  const uint64_t* rows = keys.values<uint64_t>().data();
  const uint64_t slots = std::bit_ceil<uint64_t>(items + items / 2 + 1);
  CUELIGHT_ASSIGN(Tensor table, filled_list(static_cast<int64_t>(slots), -1, meter));
  const std::span<int64_t> firsts = table.mutable_values<int64_t>();
  Grouping grouping;
  CUELIGHT_ASSIGN(grouping.group_of_item, Tensor::allocate({DType::kInt64, {items}}));
  const std::span<int64_t> groups = grouping.group_of_item.mutable_values<int64_t>();
  for (int64_t item = 0; item < items; ++item) {
    const std::span row(rows + item * width, width);
    uint64_t slot = std::accumulate(row.begin(), row.end(), uint64_t{0}, mix_key) & (slots - 1);
    for (; firsts[slot] >= 0 && !std::equal(row.begin(), row.end(), rows + firsts[slot] * width);
         slot = (slot + 1) & (slots - 1))
      CUELIGHT_TRY(meter.spend(width + 1));
    if (firsts[slot] < 0) firsts[slot] = item;
    groups[item] = firsts[slot] == item ? grouping.groups++ : groups[firsts[slot]];
    CUELIGHT_TRY(meter.spend(width + 1));
  }
  return grouping;
}

Result<Tensor> first_items_of(const Grouping& grouping, WorkMeter& meter) {
  CUELIGHT_ASSIGN(Tensor list, Tensor::allocate({DType::kInt64, {grouping.groups}}));
  int64_t* firsts = list.mutable_values<int64_t>().data();
  const std::span<const int64_t> groups = grouping.group_of_item.values<int64_t>();
  CUELIGHT_TRY(meter.in_chunks(std::ssize(groups), [&](int64_t begin, int64_t end) {
    for (int64_t item = std::ssize(groups) - begin; item-- > std::ssize(groups) - end;)
      firsts[groups[item]] = item;
  }));
  return list;
}

// Sorts the first items, and numbers the groups in that order.
Status sort_groups(const Tensor& keys, std::span<int64_t> firsts, std::span<int64_t> groups,
                   WorkMeter& meter) {
  const int64_t width = keys.shape()[1];
  const uint64_t* rows = keys.values<uint64_t>().data();
  const auto less = [=](int64_t a, int64_t b) {
    return std::lexicographical_compare(rows + a * width, rows + (a + 1) * width, rows + b * width,
                                        rows + (b + 1) * width);
  };
  CUELIGHT_ASSIGN(Tensor list, Tensor::allocate({DType::kInt64, {std::ssize(firsts)}}));
  const std::span<int64_t> numbers = list.mutable_values<int64_t>();
  CUELIGHT_TRY(metered_sort(firsts, numbers, less, width + 1, meter));
  CUELIGHT_TRY(meter.in_chunks(std::ssize(firsts), [&](int64_t begin, int64_t end) {
    for (int64_t rank = begin; rank < end; ++rank) numbers[groups[firsts[rank]]] = rank;
  }));
  return meter.in_chunks(std::ssize(groups), [&](int64_t begin, int64_t end) {
    for (int64_t item = begin; item < end; ++item) groups[item] = numbers[groups[item]];
  });
}

Result<std::vector<Tensor>> find_unique(const NodeFacts& node, const StopCheck& stop_check) {
  WorkMeter meter(stop_check);
  CUELIGHT_ASSIGN(const InputAlongAxis input, InputAlongAxis::of(node));
  CUELIGHT_ASSIGN(const Tensor keys, item_keys(input, meter));
  CUELIGHT_ASSIGN(Grouping grouping, group_items(keys, meter));
  CUELIGHT_ASSIGN(Tensor first_items, first_items_of(grouping, meter));
  const std::span<int64_t> groups = grouping.group_of_item.mutable_values<int64_t>();
  const std::span<int64_t> firsts = first_items.mutable_values<int64_t>();
  if (node.attributes().integer("sorted", 1) != 0) CUELIGHT_TRY(sort_groups(keys, firsts, groups, meter));

  CUELIGHT_ASSIGN(Tensor group_sizes, filled_list(grouping.groups, 0, meter));
  const std::span<int64_t> sizes = group_sizes.mutable_values<int64_t>();
  for (const int64_t group : groups) {
    ++sizes[group];
    CUELIGHT_TRY(meter.spend(1));
  }
  CUELIGHT_ASSIGN(const Tensor unique, input.take(firsts, meter));
  std::vector outputs{unique, first_items, grouping.group_of_item, group_sizes};
  outputs.resize(node.node().outputs.size());
  return outputs;
}

}  // namespace

void add_unique_rules(Rules& rules) {
  rules.push_back({.name = "Unique",
                   .since = 11,
                   .outputs = {1, 4},
                   .attributes = {{"axis", kInt}, {"sorted", kInt}},
                   .on_host = find_unique});
}

}  // namespace cuelight
