#include "cuelight/devices/cpu/kernels/elementwise/functions.h"

namespace cuelight::cpu {
namespace {

template <class Change>
Kernel bytewise_kernel(const Binding& binding, Change change) {
  return over_range(static_cast<int64_t>(binding.output(0).byte_size()), kElementsPerSlice * sizeof(float),
                    [=](const Slice& slice, int64_t begin, int64_t end) {
                      const uint8_t* in = slice.in<uint8_t>(0);
                      std::transform(in + begin, in + end, slice.out<uint8_t>(0) + begin, change);
                    });
}

Result<Kernel> make_bitwise_not(const Binding& binding) {
  return bytewise_kernel(binding, std::bit_not<uint8_t>());
}

Result<Kernel> make_bit_cast(const Binding& binding) {
  const DType dtype = binding.output(0).dtype;
  // An integer of under 8 bits fills the rest of its byte with its sign, or with zeros.
  const int mask = (1 << std::min(bits_of(dtype), 8)) - 1;
  const int sign = dtype == DType::kInt4 || dtype == DType::kInt2 ? (mask + 1) / 2 : 0;
  return bytewise_kernel(binding,
                         [=](uint8_t byte) { return static_cast<uint8_t>(((byte & mask) ^ sign) - sign); });
}

}  // namespace

void add_bit_kernels(Kernels& kernels) {
  kernels["BitwiseNot"] = make_bitwise_not;
  kernels["BitCast"] = make_bit_cast;
}

}  // namespace cuelight::cpu
