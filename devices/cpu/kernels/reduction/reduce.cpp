#include "cuelight/runtime/ops/reduction/reduce.h"

#include "cuelight/devices/cpu/kernels/common/numbers.h"
#include "cuelight/devices/cpu/kernels/elementwise/common_casts.h"
#include "cuelight/devices/cpu/kernels/families.h"
#include "cuelight/devices/cpu/kernels/movement/strided.h"
#include "cuelight/devices/cpu/kernels/movement/transpose_tile.h"
#include "cuelight/devices/cpu/kernels/reduction/direct_folds.h"
#include "cuelight/devices/cpu/kernels/reduction/first_largest.h"

// Each output folds one set of the input's elements. They are widened first, so float32 sums in double.

namespace cuelight::cpu {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

DType wide_dtype(DType dtype) { return is_floating(dtype) ? DType::kFloat64 : DType::kInt64; }

// Up to kWideChunk neighbouring outputs while their sets are folded.
struct Totals {
  alignas(uint64_t) std::array<std::byte, sizeof(WideChunk<uint64_t>)> storage;
  WideChunk<int64_t> positions;  // Of the best element so far, for ArgMax and ArgMin.
  WideChunk<double> sums;        // For ReduceLogSumExp.

  template <class Wide>
  Wide* values() {
    return reinterpret_cast<Wide*>(storage.data());
  }
};

// What is compiled for each operator and wide type. `position` counts within a set; at 0 a total starts.
struct ReduceFunctions {
  // Folds `count` elements of one set, the first of which is at `position`, into one total.
  void (*along)(Totals&, int64_t total, const void* elements, int64_t count, int64_t position);
  // Folds the element at `position` of `count` sets into as many totals.
  void (*across)(Totals&, const void* elements, int64_t count, int64_t position);
  // Returns the wide results.
  const void* (*finish)(Totals&, int64_t count, int64_t set_size);
  ConvertRun narrow;
  std::optional<DirectFolds> direct;  // In place of the first two.
};

// An operation gives finish(join(term(x0), term(x1), ...), n), and kOfNothing for an empty set. These are
// the defaults.
struct Sum {
  static constexpr double kOfNothing = 0;
  static auto term(auto x) { return x; }
  static auto join(auto a, auto b) { return wrapping_add(a, b); }
  static auto finish(auto total, int64_t) { return total; }
};
struct Mean : Sum {
  static constexpr double kOfNothing = std::numeric_limits<double>::quiet_NaN();
  static auto finish(auto total, int64_t count) { return total / static_cast<decltype(total)>(count); }
};
struct Product : Sum {
  static constexpr double kOfNothing = 1;
  static auto join(auto a, auto b) { return wrapping_multiply(a, b); }
};
struct Max : Sum {
  static constexpr double kOfNothing = -kInfinity;
  static auto join(auto a, auto b) { return larger(a, b); }
};
struct Min : Sum {
  static constexpr double kOfNothing = kInfinity;
  static auto join(auto a, auto b) { return smaller(a, b); }
};
struct L1 : Sum {
  static auto term(auto x) { return wrapping_abs(x); }
};
struct SumSquare : Sum {
  static auto term(auto x) { return wrapping_multiply(x, x); }
};
struct L2 : Sum {
  static double term(auto x) { return static_cast<double>(x) * static_cast<double>(x); }
  static double finish(double total, int64_t) { return std::sqrt(total); }
};
struct LogSum : Sum {
  static constexpr double kOfNothing = -kInfinity;
  static double term(auto x) { return static_cast<double>(x); }
  static double finish(double total, int64_t) { return std::log(total); }
};

template <class Operation, class Wide>
struct Fold {
  using Total = decltype(Operation::term(Wide{}));

  static void along(Totals& totals, int64_t index, const void* elements, int64_t count, int64_t position) {
    // Independent lanes keep the processor from waiting for each join.
    constexpr int64_t kLanes = std::is_floating_point_v<Wide> ? 8 : 1;
    const auto* in = static_cast<const Wide*>(elements);
    Total total = Operation::term(in[0]);
    int64_t at = 1;
    if (kLanes > 1 && count >= 2 * kLanes) {
      std::array<Total, kLanes> lanes;
      for (int64_t lane = 0; lane < kLanes; ++lane) lanes[lane] = Operation::term(in[lane]);
      for (at = kLanes; at + kLanes <= count; at += kLanes) {
        for (int64_t lane = 0; lane < kLanes; ++lane) {
          lanes[lane] = Operation::join(lanes[lane], Operation::term(in[at + lane]));
        }
      }
      total = lanes[0];
      for (int64_t lane = 1; lane < kLanes; ++lane) total = Operation::join(total, lanes[lane]);
    }
    for (; at < count; ++at) total = Operation::join(total, Operation::term(in[at]));
    Total& so_far = totals.values<Total>()[index];
    so_far = position == 0 ? total : Operation::join(so_far, total);
  }

  static void across(Totals& totals, const void* elements, int64_t count, int64_t position) {
    const Wide* __restrict in = static_cast<const Wide*>(elements);
    Total* __restrict so_far = totals.values<Total>();
    for (int64_t index = 0; index < count; ++index) {
      const Total term = Operation::term(in[index]);
      so_far[index] = position == 0 ? term : Operation::join(so_far[index], term);
    }
  }

  static const void* finish(Totals& totals, int64_t count, int64_t set_size) {
    for (Total& total : std::span(totals.values<Total>(), count)) total = Operation::finish(total, set_size);
    return totals.values<Total>();
  }
};

// ReduceLogSumExp. Each sum is relative to the largest element so far, so that no exponential overflows.
template <class Wide>
struct ExponentialSum {
  static void offer(Totals& totals, int64_t index, Wide element, int64_t position) {
    const auto value = static_cast<double>(element);
    double& largest = totals.values<double>()[index];
    double& sum = totals.sums[index];
    if (position == 0) {
      largest = value;
      sum = 1;
    } else if (value == largest) {
      sum += 1;  // Equal infinities have no difference.
    } else if (value < largest) {
      sum += std::exp(value - largest);
    } else {
      sum = sum * std::exp(largest - value) + 1;
      largest = value;
    }
  }
  static void along(Totals& totals, int64_t index, const void* elements, int64_t count, int64_t position) {
    for (int64_t at = 0; at < count; ++at)
      offer(totals, index, static_cast<const Wide*>(elements)[at], position + at);
  }
  static void across(Totals& totals, const void* elements, int64_t count, int64_t position) {
    for (int64_t at = 0; at < count; ++at)
      offer(totals, at, static_cast<const Wide*>(elements)[at], position);
  }
  static const void* finish(Totals& totals, int64_t count, int64_t) {
    for (int64_t at = 0; at < count; ++at) totals.values<double>()[at] += std::log(totals.sums[at]);
    return totals.values<double>();
  }
};

// ArgMax and ArgMin. A NaN beats every number, as in ReduceMax and ReduceMin.
template <class Wide, bool kLargest, bool kLast>
struct Search {
  static void along(Totals& totals, int64_t index, const void* elements, int64_t count, int64_t position) {
    const auto* in = static_cast<const Wide*>(elements);
    if constexpr (std::is_floating_point_v<Wide>) {
      Wide& best = totals.values<Wide>()[index];
      const int64_t place = search_along(kLargest, kLast, in, count, position == 0 ? nullptr : &best);
      if (place < 0) return;
      best = in[place];
      totals.positions[index] = position + place;
      return;
    }
    Wide best = position == 0 ? in[0] : totals.values<Wide>()[index];
    if (position == 0) totals.positions[index] = 0;
#pragma GCC unroll 4
    for (int64_t at = 0; at < count; ++at) {
      if (kLargest ? in[at] < best : in[at] > best) [[likely]]
        continue;
      if (!replaces_best<kLargest, kLast>(in[at], best)) continue;
      best = in[at];
      totals.positions[index] = position + at;
    }
    totals.values<Wide>()[index] = best;
  }
  // With masks, since a branch would often be mispredicted in short sets.
  static void across(Totals& totals, const void* elements, int64_t count, int64_t position) {
    const Wide* __restrict in = static_cast<const Wide*>(elements);
    Wide* __restrict best = totals.values<Wide>();
    if (position == 0) {
      std::copy_n(in, count, best);
      std::fill_n(totals.positions.begin(), count, 0);
      return;
    }
    search_across(kLargest, kLast, in, best, totals.positions.data(), count, position);
  }
  static const void* finish(Totals& totals, int64_t, int64_t) { return totals.positions.data(); }
};

// Reads the input in its own order: along a set where the last axis is reduced, else across sets.
struct Reducer {
  ReduceFunctions functions;
  ConvertRun widen;
  int64_t in_width;
  StridedLoop kept;
  StridedLoop reduced;
  int64_t set_size = 1;
  // Takes the wide results of `count` sets, from the set `first` on.
  std::function<void(const Slice&, int64_t first, const void* results, int64_t count)> write;

  bool sets_are_rows() const { return reduced.row().steps[0] == in_width; }
  // Slices of shorter ones are short, and a stop point for each would show.
  bool has_long_sets() const { return set_size > kWideChunk; }

  // Columns too few to repay a call for each row are turned into rows.
  bool has_few_columns() const { return kept.row().size < 8 && reduced.row().size >= 32; }

  void fold_along(Totals& totals, int64_t index, const std::byte* in, std::byte* wide) const {
    alignas(uint64_t) std::array<std::byte, sizeof(WideChunk<uint64_t>)> gathered;
    const int64_t step = reduced.row().steps[0];
    for (RowCursor row(reduced, 0, set_size); !row.done(); row.advance()) {
      for (int64_t at = 0; at < row.count(); at += kWideChunk) {
        const int64_t count = std::min(kWideChunk, row.count() - at);
        const std::byte* from = in + row.offset(0) + at * step;
        if (!sets_are_rows()) copy_grid(gathered.data(), in_width, from, {step, 0}, count, 1, in_width);
        widen(sets_are_rows() ? from : gathered.data(), wide, count);
        functions.along(totals, index, wide, count, row.position() + at);
        if (has_long_sets()) stop_point(count);
      }
    }
  }

  void fold_across(Totals& totals, int64_t count, const std::byte* in, std::byte* wide) const {
    for (RowCursor row(reduced, 0, set_size); !row.done(); row.advance()) {
      for (int64_t at = 0; at < row.count(); ++at) {
        widen(in + row.offset(0) + at * reduced.row().steps[0], wide, count);
        functions.across(totals, wide, count, row.position() + at);
        if (has_long_sets()) stop_point(count);
      }
    }
  }

  // Rows too short to repay a call each are turned into columns.
  bool has_short_rows() const { return sets_are_rows() && reduced.outer().empty() && set_size < 48; }
  void fold_short_rows(Totals& totals, int64_t count, int64_t step, const std::byte* in,
                       std::byte* wide) const {
    constexpr int64_t kLineBytes = 64;  // Of each row at a time.
    alignas(kLineBytes) std::array<std::byte, kLineBytes * kWideChunk> columns;
    const int64_t column_bytes = kWideChunk * in_width;
    for (int64_t first = 0; first < set_size; first += kLineBytes / in_width) {
      const int64_t positions = std::min(kLineBytes / in_width, set_size - first);
      transpose_tile({in + first * in_width, columns.data(), step, column_bytes, positions, count, in_width});
      for (int64_t at = 0; at < positions; ++at) {
        widen(&columns[at * column_bytes], wide, count);
        functions.across(totals, wide, count, first + at);
      }
    }
  }

  // `count` sets that are `step` apart.
  void fold_directly(Totals& totals, int64_t count, int64_t step, const std::byte* in) const {
    const int64_t inner_step = reduced.row().steps[0];
    // Where a row's sums are cut depends on nothing but its length.
    const int64_t chunk = sets_are_rows() ? kWorkPerStopCheck : kWorkPerStopCheck / count;
    for (RowCursor row(reduced, 0, set_size); !row.done(); row.advance()) {
      for (int64_t at = 0; at < row.count(); at += chunk) {
        const int64_t length = std::min(chunk, row.count() - at);
        const std::byte* from = in + row.offset(0) + at * inner_step;
        const bool starts = row.position() + at == 0;
        if (sets_are_rows()) {
          functions.direct->each_row({from, count, length, step, starts}, totals.storage.data());
        } else {
          functions.direct->each_column({from, length, count, inner_step, starts}, totals.storage.data());
        }
        if (has_long_sets()) stop_point(count * length);
      }
    }
  }

  void operator()(const Slice& slice, int64_t begin, int64_t end) const {
    Totals totals;
    alignas(uint64_t) std::array<std::byte, sizeof(WideChunk<uint64_t>)> wide;
    const int64_t step = kept.row().steps[0];
    for (RowCursor row(kept, begin, end); !row.done(); row.advance()) {
      for (int64_t at = 0; at < row.count(); at += kWideChunk) {
        const int64_t count = std::min(kWideChunk, row.count() - at);
        const std::byte* in = slice.in<std::byte>(0) + row.offset(0) + at * step;
        if (functions.direct) {
          fold_directly(totals, count, step, in);
        } else if (has_short_rows()) {
          fold_short_rows(totals, count, step, in, wide.data());
        } else if (sets_are_rows() || has_few_columns()) {
          for (int64_t index = 0; index < count; ++index)
            fold_along(totals, index, in + index * step, wide.data());
        } else {
          fold_across(totals, count, in, wide.data());
        }
        write(slice, row.position() + at, functions.finish(totals, count, set_size), count);
      }
    }
  }
};

// Of an input that is not empty.
Kernel folding_kernel(const TensorType& input, const AxisSet& axes, const ReduceFunctions& functions,
                      decltype(Reducer::write) write) {
  const ConvertRun widen = common_cast(input.dtype, wide_dtype(input.dtype));
  Reducer reducer{.functions = functions,
                  .widen = widen ? widen : widener(input.dtype),
                  .in_width = static_cast<int64_t>(size_of(input.dtype)),
                  .write = std::move(write)};
  const Shape strides = byte_strides(input);
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    (axes[axis] ? reducer.reduced : reducer.kept).nest(input.shape[axis], {strides[axis]});
    if (axes[axis]) reducer.set_size *= input.shape[axis];
  }
  constexpr int64_t kFewestAcross =
      kWideChunk;  // Shorter runs spend their time on calls and partial cache lines.
  const int64_t sets = input.size() / reducer.set_size;
  const int64_t grain =
      std::max(kElementsPerSlice / reducer.set_size, reducer.sets_are_rows() ? 1 : kFewestAcross);
  return over_range(sets, grain, std::move(reducer));
}

[[gnu::noinline]] Result<Kernel> reduction_kernel(const Binding& binding, ReduceFunctions functions,
                                                  double of_nothing = 0) {
  const TensorType& input = binding.input(0);
  const TensorType& output = binding.output(0);
  if (input.size() == 0) {
    // Of the two infinities, the lower is false.
    if (output.dtype == DType::kBool) of_nothing = std::max(of_nothing, 0.0);
    return fill_kernel(output, element_of(output.dtype, of_nothing));
  }
  CUELIGHT_ASSIGN(const AxisSet axes, reduced_axes(binding));
  return folding_kernel(input, axes, functions,
                        [narrow = functions.narrow, width = size_of(output.dtype)](
                            const Slice& slice, int64_t first, const void* results, int64_t count) {
                          narrow(results, slice.out<std::byte>(0) + first * width, count);
                        });
}

template <class Operation, Join... kDirect>
Result<Kernel> make_reduce(const Binding& binding) {
  const DType dtype = binding.input(0).dtype;
  const ReduceFunctions functions = visit_wide(dtype, [&]<class Wide>(Wide) {
    using Selected = Fold<Operation, Wide>;
    using Total = typename Selected::Total;
    // A Cast from a float to an integer would wrap.
    const ConvertRun cast = std::is_same_v<Total, Wide> ? common_cast(wide_dtype(dtype), dtype) : nullptr;
    return ReduceFunctions{Selected::along, Selected::across, Selected::finish,
                           cast ? cast : narrower<Total>(dtype), direct_folds(kDirect, dtype)...};
  });
  return reduction_kernel(binding, functions, Operation::kOfNothing);
}

Result<Kernel> make_log_sum_exp(const Binding& binding) {
  const DType dtype = binding.input(0).dtype;
  const ReduceFunctions functions = visit_wide(dtype, [&]<class Wide>(Wide) {
    using Selected = ExponentialSum<Wide>;
    return ReduceFunctions{Selected::along, Selected::across, Selected::finish, narrower<double>(dtype)};
  });
  return reduction_kernel(binding, functions, -kInfinity);
}

template <class Selected>
ReduceFunctions search_functions() {
  return {Selected::along, Selected::across, Selected::finish, narrower<int64_t>(DType::kInt64)};
}

template <bool kLargest>
Result<Kernel> make_search(const Binding& binding) {
  const bool takes_last = binding.attributes().integer("select_last_index", 0) != 0;
  return reduction_kernel(binding, visit_wide(binding.input(0).dtype, [&]<class Wide>(Wide) {
                            return takes_last ? search_functions<Search<Wide, kLargest, true>>()
                                              : search_functions<Search<Wide, kLargest, false>>();
                          }));
}

}  // namespace

Kernel first_largest_kernel(DType dtype, const AxisLines& lines, TakePlaces take) {
  const ReduceFunctions functions =
      visit_wide(dtype, []<class Wide>(Wide) { return search_functions<Search<Wide, true, false>>(); });
  AxisSet axes{};
  axes[1] = true;
  return folding_kernel(
      {dtype, {lines.count / lines.step, lines.length, lines.step}}, axes, functions,
      [take = std::move(take)](const Slice& slice, int64_t first, const void* places, int64_t count) {
        take(slice, first, std::span(static_cast<const int64_t*>(places), count));
      });
}

void add_reduce_kernels(Kernels& kernels) {
  kernels["ReduceSum"] = make_reduce<Sum, Join::kSum>;
  kernels["ReduceMean"] = make_reduce<Mean, Join::kSum>;
  kernels["ReduceProd"] = make_reduce<Product>;
  kernels["ReduceMax"] = make_reduce<Max, Join::kMax>;
  kernels["ReduceMin"] = make_reduce<Min, Join::kMin>;
  kernels["ReduceL1"] = make_reduce<L1>;
  kernels["ReduceL2"] = make_reduce<L2>;
  kernels["ReduceSumSquare"] = make_reduce<SumSquare>;
  kernels["ReduceLogSum"] = make_reduce<LogSum>;
  kernels["ReduceLogSumExp"] = make_log_sum_exp;
  kernels["ArgMax"] = make_search<true>;
  kernels["ArgMin"] = make_search<false>;
}

}  // namespace cuelight::cpu
