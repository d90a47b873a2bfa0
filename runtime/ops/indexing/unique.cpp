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

struct Grouping {
  Tensor group_of_item;
  int64_t groups = 0;
};

// Numbers the groups in ascending order.
Result<Grouping> group_items(const Tensor& keys, WorkMeter& meter) {
  const int64_t items = keys.shape()[0];
  const int64_t width = keys.shape()[1];
  const uint64_t* rows = keys.values<uint64_t>().data();
  const auto less = [=](int64_t a, int64_t b) {
    return std::lexicographical_compare(rows + a * width, rows + (a + 1) * width, rows + b * width,
                                        rows + (b + 1) * width);
  };
  CUELIGHT_ASSIGN(Tensor sorted, Tensor::allocate({DType::kInt64, {items}}));
  Grouping grouping;
  CUELIGHT_ASSIGN(grouping.group_of_item, Tensor::allocate(sorted.type()));
  const std::span<int64_t> order = sorted.mutable_values<int64_t>();
  const std::span<int64_t> groups = grouping.group_of_item.mutable_values<int64_t>();
  CUELIGHT_TRY(meter.in_chunks(items, [&](int64_t begin, int64_t end) {
    std::iota(order.begin() + begin, order.begin() + end, begin);
  }));
  CUELIGHT_TRY(metered_sort(order, groups, less, width + 1, meter));
  for (int64_t at = 0; at < items; ++at) {
    if (at == 0 || less(order[at - 1], order[at])) ++grouping.groups;
    groups[order[at]] = grouping.groups - 1;
    CUELIGHT_TRY(meter.spend(width + 1));
  }
  return grouping;
}

Result<Tensor> filled_list(int64_t size, int64_t value, WorkMeter& meter) {
  CUELIGHT_ASSIGN(Tensor list, Tensor::allocate({DType::kInt64, {size}}));
  int64_t* values = list.mutable_values<int64_t>().data();
  CUELIGHT_TRY(meter.in_chunks(
      size, [=](int64_t begin, int64_t end) { std::fill(values + begin, values + end, value); }));
  return list;
}

Status number_by_first_item(Grouping& grouping, WorkMeter& meter) {
  CUELIGHT_ASSIGN(Tensor list, filled_list(grouping.groups, -1, meter));
  const std::span<int64_t> numbers = list.mutable_values<int64_t>();
  int64_t next = 0;
  for (int64_t& group : grouping.group_of_item.mutable_values<int64_t>()) {
    if (numbers[group] < 0) numbers[group] = next++;
    group = numbers[group];
    CUELIGHT_TRY(meter.spend(1));
  }
  return {};
}

Result<std::vector<Tensor>> find_unique(const NodeFacts& node, const StopCheck& stop_check) {
  WorkMeter meter(stop_check);
  CUELIGHT_ASSIGN(const InputAlongAxis input, InputAlongAxis::of(node));
  CUELIGHT_ASSIGN(const Tensor keys, item_keys(input, meter));
  CUELIGHT_ASSIGN(Grouping grouping, group_items(keys, meter));
  if (node.attributes().integer("sorted", 1) == 0) CUELIGHT_TRY(number_by_first_item(grouping, meter));

  CUELIGHT_ASSIGN(Tensor first_items, filled_list(grouping.groups, 0, meter));
  CUELIGHT_ASSIGN(Tensor group_sizes, filled_list(grouping.groups, 0, meter));
  const std::span<const int64_t> groups = grouping.group_of_item.values<int64_t>();
  const std::span<int64_t> firsts = first_items.mutable_values<int64_t>();
  const std::span<int64_t> sizes = group_sizes.mutable_values<int64_t>();
  for (int64_t item = 0; item < std::ssize(groups); ++item) {
    if (sizes[groups[item]]++ == 0) firsts[groups[item]] = item;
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
