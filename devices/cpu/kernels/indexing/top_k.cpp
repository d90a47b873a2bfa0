#include "cuelight/devices/cpu/kernels/common/axes.h"
#include "cuelight/devices/cpu/kernels/common/numbers.h"
#include "cuelight/devices/cpu/kernels/families.h"
#include "cuelight/runtime/ops/indexing/order.h"
#include "cuelight/runtime/ops/normalization/softmax_layer_norm.h"

namespace cuelight::cpu {
namespace {

struct TopLines {
  AxisLines in;
  AxisLines out;
  int64_t capacity;  // Of the list of candidates: more than k, or the whole line.
  bool takes_largest;
};

// Calls algorithm(less), where `less` has stop points if there are many candidates.
template <class Algorithm>
void with_order(int64_t candidates, Algorithm algorithm) {
  if (candidates <= kWorkPerStopCheck) return algorithm(std::less<>());
  uint64_t comparisons = 0;
  algorithm([&](const Ranked& a, const Ranked& b) {
    if (++comparisons % kWorkPerStopCheck == 0) [[unlikely]]
      stop_point();
    return a < b;
  });
}

// Leaves the best `k` in front, with the worst of them last.
[[gnu::noinline]] void keep_best(Ranked* candidates, int64_t count, int64_t k) {
  stop_point(count);
  with_order(count,
             [=](auto less) { std::nth_element(candidates, candidates + k - 1, candidates + count, less); });
}

[[gnu::noinline]] void sort_best(Ranked* candidates, int64_t count, int64_t k) {
  keep_best(candidates, count, k);
  with_order(k, [=](auto less) { std::sort(candidates, candidates + k, less); });
}

// The place of a line's first largest or smallest element, in the order of order_key().
template <bool kLargest, class T>
int64_t first_best(const T* in, int64_t step, int64_t length) {
  int64_t place = 0;
  T best = in[0];
  for_each_chunk(length, [&](int64_t begin, int64_t end) {
    for (int64_t at = begin; at < end; ++at) {
      const T value = in[at * step];
      if (kLargest ? value <= best : value >= best) [[likely]]
        continue;
      if (is_nan(kLargest ? best : value)) continue;
      best = value;
      place = at;
    }
  });
  return place;
}

// Gathers candidates, and thins them out whenever the list is full. From then on one comparison with the
// worst that was kept rejects nearly every element, and no order of the input makes the time quadratic.
template <class T>
void top_of_line(const Slice& slice, TopLines lines, int64_t line) {
  const T* in = slice.in<T>(0) + lines.in.start(line);
  const int64_t step = lines.in.step;
  const int64_t k = lines.out.length;
  if (k == 1) {
    const int64_t place = lines.takes_largest ? first_best<true>(in, step, lines.in.length)
                                              : first_best<false>(in, step, lines.in.length);
    slice.out<T>(0)[line] = in[place * step];
    slice.out<int64_t>(1)[line] = place;
    return;
  }
  auto* candidates = reinterpret_cast<Ranked*>(slice.scratch);
  const auto ranked = [&](int64_t place) {
    const uint64_t key = order_key(in[place * step]);
    return Ranked{lines.takes_largest ? ~key : key, place};
  };
  int64_t count = lines.capacity;
  for_each_index(count, [&](int64_t place) { candidates[place] = ranked(place); });
  for (int64_t place = count; place < lines.in.length;) {
    keep_best(candidates, count, k);
    const T worst = in[candidates[k - 1].place * step];
    // Returns whether there was room for all that beat it.
    const auto gather_until = [&](int64_t stop) {
      for (; place < stop; ++place) {
        const T value = in[place * step];
        if (lines.takes_largest ? value <= worst : value >= worst) [[likely]] {
          continue;
        }
        if (count == lines.capacity) return false;
        candidates[count++] = ranked(place);
      }
      return true;
    };
    count = k;
    while (place < lines.in.length && gather_until(std::min(lines.in.length, place + kWorkPerStopCheck)))
      stop_point();
  }
  sort_best(candidates, count, k);
  for_each_index(k, [&, start = lines.out.start(line)](int64_t rank) {
    slice.out<T>(0)[start + rank * step] = in[candidates[rank].place * step];
    slice.out<int64_t>(1)[start + rank * step] = candidates[rank].place;
  });
}

Result<Kernel> make_top_k(const Binding& binding) {
  constexpr int64_t kSpareCandidates = 32;  // Keeps a small k from thinning at every other element.
  CUELIGHT_ASSIGN(const int64_t axis, axis_attribute(binding, -1));
  const AxisLines in(binding.input(0).shape, axis);
  const AxisLines out(binding.output(0).shape, axis);
  const TopLines lines{in, out, std::min(in.length, 2 * out.length + kSpareCandidates),
                       binding.attributes().integer("largest", 1) != 0};
  const auto top = visit_number(binding.input(0).dtype, []<class T>(T) { return &top_of_line<T>; });
  return over_indices(in.count, in.per_slice(),
                      [=](const Slice& slice, int64_t line) { top(slice, lines, line); })
      .with_scratch(lines.capacity * sizeof(Ranked));
}

template <class T>
Kernel hardmax_kernel(AxisLines lines) {
  return over_range(lines.count, lines.per_slice(), [=](const Slice& slice, int64_t begin, int64_t end) {
    const T* in = slice.in<T>(0);
    T* out = slice.out<T>(0);
    for (int64_t line = begin; line < end; ++line) {
      const int64_t start = lines.start(line);
      for_each_chunk(lines.length, [&, step = lines.step](int64_t first, int64_t stop) {
        if (step == 1) return std::fill(out + start + first, out + start + stop, T{0});
        for (int64_t index = first; index < stop; ++index) out[start + index * step] = 0;
      });
      out[start + first_best<true>(in + start, lines.step, lines.length) * lines.step] = 1;
    }
  });
}

Result<Kernel> make_hardmax(const Binding& binding) {
  CUELIGHT_ASSIGN(const SoftmaxAxes axes, softmax_axes(binding));
  const AxisLines lines(binding.input(0).shape, axes.first, axes.end);
  return binding.input(0).dtype == DType::kFloat32 ? hardmax_kernel<float>(lines)
                                                   : hardmax_kernel<double>(lines);
}

}  // namespace

void add_top_k_kernels(Kernels& kernels) {
  kernels["TopK"] = make_top_k;
  kernels["Hardmax"] = make_hardmax;
}

}  // namespace cuelight::cpu
