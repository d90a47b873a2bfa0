#include "cuelight/runtime/ops/reduction/cumulative.h"
#include "cuelight/devices/cpu/kernels/common/axes.h"
#include "cuelight/devices/cpu/kernels/common/numbers.h"
#include "cuelight/devices/cpu/kernels/families.h"

#define HWY_TARGET_INCLUDE "cuelight/devices/cpu/kernels/reduction/cumulative.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace cuelight::cpu::HWY_NAMESPACE {
namespace {

// The elements that one running sum or product passes.
struct CumulativeLine {
  int64_t first;
  int64_t step;
  int64_t length;
  bool is_exclusive;
};

// `count` lines that start `distance` apart.
template <class T, bool kMultiplies>
void run_along(const Slice& slice, CumulativeLine line, int64_t count, int64_t distance) {
  using Total = std::conditional_t<std::is_floating_point_v<T>, double, T>;
  const T* in = slice.in<T>(0);
  T* out = slice.out<T>(0);
  for (; count > 0; --count, line.first += distance) {
    Total total = kMultiplies ? 1 : 0;
    for (int64_t index = 0, at = line.first; index < line.length; ++index, at += line.step) {
      if ((index + 1) % kWorkPerStopCheck == 0) [[unlikely]]
        stop_point();
      const Total next =
          kMultiplies ? wrapping_multiply<Total>(total, in[at]) : wrapping_add<Total>(total, in[at]);
      out[at] = static_cast<T>(line.is_exclusive ? total : next);
      total = next;
    }
  }
}

constexpr int64_t kLinesTogether = 512;

// `count` neighbouring lines, which vectorise together.
template <class T, bool kMultiplies>
void run_across(const Slice& slice, CumulativeLine line, int64_t count) {
  using Total = std::conditional_t<std::is_floating_point_v<T>, double, T>;
  std::array<Total, kLinesTogether> totals;
  std::fill_n(totals.begin(), count, kMultiplies ? 1 : 0);
  const int64_t delay = line.is_exclusive ? 1 : 0;
  if (line.is_exclusive) std::fill_n(slice.out<T>(0) + line.first, count, kMultiplies ? 1 : 0);
  for (int64_t index = 0; index < line.length - delay; ++index) {
    if ((index + 1) % (kWorkPerStopCheck / kLinesTogether) == 0) [[unlikely]]
      stop_point();
    const T* __restrict in = slice.in<T>(0) + line.first + index * line.step;
    T* __restrict out = slice.out<T>(0) + line.first + (index + delay) * line.step;
    for (int64_t at = 0; at < count; ++at) {
      totals[at] = kMultiplies ? wrapping_multiply<Total>(totals[at], in[at])
                               : wrapping_add<Total>(totals[at], in[at]);
      out[at] = static_cast<T>(totals[at]);
    }
  }
}

Result<Kernel> cumulative_kernel(const Binding& binding) {
  CUELIGHT_ASSIGN(const int64_t axis, cumulative_axis(binding));
  const AxisLines lines(binding.input(0).shape, axis);
  const bool is_reverse = binding.attributes().integer("reverse", 0) != 0;
  const bool is_exclusive = binding.attributes().integer("exclusive", 0) != 0;
  const auto [along, across] = visit_number(binding.input(0).dtype, [&]<class Given>(Given) {
    // Signed integers wrap around to the same bits as unsigned ones.
    using T = typename std::conditional_t<std::is_integral_v<Given>, std::make_unsigned<Given>,
                                          std::type_identity<Given>>::type;
    return binding.node().op == "CumProd" ? std::pair(&run_along<T, true>, &run_across<T, true>)
                                          : std::pair(&run_along<T, false>, &run_across<T, false>);
  });
  const auto line_at = [=](int64_t line) -> CumulativeLine {
    const int64_t first = lines.start(line) + (is_reverse ? (lines.length - 1) * lines.step : 0);
    return {first, is_reverse ? -lines.step : lines.step, lines.length, is_exclusive};
  };
  constexpr int64_t kFewestTogether = 4;
  if (lines.step < kFewestTogether) {
    const int64_t size = lines.length * lines.step;
    return over_range(lines.count / lines.step, kElementsPerSlice / size,
                      [=, run = along](const Slice& slice, int64_t begin, int64_t end) {
                        for (int64_t column = 0; column < lines.step; ++column)
                          run(slice, line_at(begin * lines.step + column), end - begin, size);
                      });
  }
  const int64_t groups = ceil_div(lines.step, kLinesTogether);
  return over_indices(lines.count / lines.step * groups,
                      lines.per_slice() / std::min(lines.step, kLinesTogether),
                      [=, run = across](const Slice& slice, int64_t group) {
                        const int64_t column = group % groups * kLinesTogether;
                        run(slice, line_at(group / groups * lines.step + column),
                            std::min(kLinesTogether, lines.step - column));
                      });
}

}  // namespace
}  // namespace cuelight::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cuelight::cpu {
namespace {

HWY_EXPORT(cumulative_kernel);

Result<Kernel> make_cumulative(const Binding& binding) {
  return HWY_DYNAMIC_DISPATCH(cumulative_kernel)(binding);
}

}  // namespace

void add_cumulative_kernels(Kernels& kernels) {
  kernels["CumSum"] = make_cumulative;
  kernels["CumProd"] = make_cumulative;
}

}  // namespace cuelight::cpu
#endif
