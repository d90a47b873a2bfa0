#include "cuelight/runtime/ops/reduction/cumulative.h"
#include "cuelight/devices/cpu/kernels/common/axes.h"
#include "cuelight/devices/cpu/kernels/common/numbers.h"
#include "cuelight/devices/cpu/kernels/families.h"

namespace cuelight::cpu {
namespace {

// The elements that one running sum or product passes.
struct CumulativeLine {
  int64_t first;
  int64_t step;
  int64_t length;
  bool is_exclusive;
};

template <class T, bool kMultiplies>
void run_along(const Slice& slice, CumulativeLine line) {
  using Total = std::conditional_t<std::is_floating_point_v<T>, double, T>;
  const T* in = slice.in<T>(0);
  T* out = slice.out<T>(0);
  Total total = kMultiplies ? 1 : 0;
  for_each_index(line.length, [&](int64_t index) {
    const int64_t at = line.first + index * line.step;
    const Total next =
        kMultiplies ? wrapping_multiply<Total>(total, in[at]) : wrapping_add<Total>(total, in[at]);
    out[at] = static_cast<T>(line.is_exclusive ? total : next);
    total = next;
  });
}

Result<Kernel> make_cumulative(const Binding& binding) {
  CUELIGHT_ASSIGN(const int64_t axis, cumulative_axis(binding));
  const AxisLines lines(binding.input(0).shape, axis);
  const bool is_reverse = binding.attributes().integer("reverse", 0) != 0;
  const bool is_exclusive = binding.attributes().integer("exclusive", 0) != 0;
  const auto run = visit_number(binding.input(0).dtype, [&]<class T>(T) {
    return binding.node().op == "CumProd" ? &run_along<T, true> : &run_along<T, false>;
  });
  return over_indices(lines.count, lines.per_slice(), [=](const Slice& slice, int64_t line) {
    const int64_t first = lines.start(line) + (is_reverse ? (lines.length - 1) * lines.step : 0);
    run(slice, {first, is_reverse ? -lines.step : lines.step, lines.length, is_exclusive});
  });
}

}  // namespace

void add_cumulative_kernels(Kernels& kernels) {
  kernels["CumSum"] = make_cumulative;
  kernels["CumProd"] = make_cumulative;
}

}  // namespace cuelight::cpu
