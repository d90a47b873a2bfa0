#include <murmurhash.h>

#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/common/work_meter.h"
#include "cuelight/runtime/ops/families.h"
#include "cuelight/runtime/ops/text/text.h"
#include "cuelight/runtime/tensor/strings.h"

namespace cuelight {
namespace {

// The 32-bit hash of each element's bytes.
Result<std::vector<Tensor>> murmur_hash_elements(const NodeFacts& node, const StopCheck& stop_check) {
  CUELIGHT_TRY(expect_input_dtype(node, 0, "the input",
                                  {DType::kString, DType::kInt32, DType::kUint32, DType::kInt64,
                                   DType::kUint64, DType::kFloat32, DType::kFloat64}));
  const Tensor& input = *node.constant(0);
  const auto seed = static_cast<uint32_t>(node.attributes().integer("seed", 0));
  const DType dtype = node.attributes().integer("positive", 1) == 1 ? DType::kUint32 : DType::kInt32;
  CUELIGHT_ASSIGN(Tensor output, Tensor::allocate({dtype, input.shape()}));
  const std::span<uint32_t> hashes = output.mutable_values<uint32_t>();
  const size_t width = size_of(input.dtype());
  const auto* numbers = reinterpret_cast<const char*>(input.data());
  WorkMeter meter(stop_check);
  if (input.dtype() != DType::kString) {
    CUELIGHT_TRY(meter.in_chunks(std::ssize(hashes), [=](int64_t begin, int64_t end) {
      for (int64_t index = begin; index < end; ++index)
        lmmh_x86_32(numbers + index * width, static_cast<unsigned>(width), seed, &hashes[index]);
    }));
    return std::vector{std::move(output)};
  }
  for (int64_t index = 0; index < std::ssize(hashes); ++index) {
    const std::string_view key = string_at(input, index);
    if (key.size() > INT32_MAX) return unsupported("element {} is past the limit of 2 GiB", index);
    lmmh_x86_32(key.data(), static_cast<unsigned>(key.size()), seed, &hashes[index]);
    CUELIGHT_TRY(meter.spend(1 + std::ssize(key)));
  }
  return std::vector{std::move(output)};
}

}  // namespace

void add_murmur_hash_rule(Rules& rules) {
  rules.push_back({.name = "com.microsoft.MurmurHash3",
                   .attributes = {{"positive", kInt}, {"seed", kInt}},
                   .on_host = murmur_hash_elements});
}

}  // namespace cuelight
