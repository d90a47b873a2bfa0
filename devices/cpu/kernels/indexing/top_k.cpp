#include "cuelight/devices/cpu/kernels/common/axes.h"
#include "cuelight/devices/cpu/kernels/common/numbers.h"
#include "cuelight/devices/cpu/kernels/families.h"
#include "cuelight/devices/cpu/kernels/reduction/first_largest.h"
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

// Up to this k, moving the worse ones down for each newcomer takes less time than selecting.
constexpr int64_t kMostInserted = 16;

// Keeps the best `k` so far in order.
template <bool kLargest, class T>
void insert_best(const T* in, int64_t step, int64_t length, int64_t k, Ranked* best) {
  // Into the first `count`, of which the last makes way.
  const auto insert = [=](int64_t place, int64_t count) {
    const uint64_t own = order_key(in[place * step]);
    const uint64_t key = kLargest ? ~own : own;
    int64_t rank = count - 1;
    if (place >= k && key >= best[rank].key) return;  // A NaN came this far.
    for (; rank > 0 && key < best[rank - 1].key; --rank) best[rank] = best[rank - 1];
    best[rank] = {key, place};
  };
  for (int64_t place = 0; place < k; ++place) insert(place, place + 1);
  T worst = in[best[k - 1].place * step];
  for_each_chunk(length - k, [&](int64_t begin, int64_t end) {
    for (int64_t place = k + begin; place < k + end; ++place) {
      const T value = in[place * step];
      if (kLargest ? value <= worst : value >= worst) [[likely]]
        continue;
      insert(place, k);
      worst = in[best[k - 1].place * step];
    }
  });
}

// Gathers candidates, and thins them out whenever the list is full. From then on one comparison with the
// worst that was kept rejects nearly every element, and no order of the input makes the time quadratic.
template <class T>
void select_best(const T* in, TopLines lines, Ranked* candidates) {
  const int64_t step = lines.in.step;
  const int64_t k = lines.out.length;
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
}

template <class T>
void top_of_line(const Slice& slice, TopLines lines, int64_t line) {
  const T* in = slice.in<T>(0) + lines.in.start(line);
  const int64_t step = lines.in.step;
  const int64_t k = lines.out.length;
  auto* candidates = reinterpret_cast<Ranked*>(slice.scratch);
  if (k > kMostInserted) {
    select_best(in, lines, candidates);
  } else {
    (lines.takes_largest ? insert_best<true, T> : insert_best<false, T>)(in, step, lines.in.length, k,
                                                                         candidates);
  }
  for_each_index(k, [&, start = lines.out.start(line)](int64_t rank) {
    slice.out<T>(0)[start + rank * step] = in[candidates[rank].place * step];
    slice.out<int64_t>(1)[start + rank * step] = candidates[rank].place;
  });
}

// From the start of one of a TakePlaces' lines to that of the next.
int64_t line_distance(const AxisLines& lines) { return lines.step == 1 ? lines.length : 1; }

template <class T>
Kernel top_one_kernel(DType dtype, AxisLines lines) {
  return first_largest_kernel(
      dtype, lines, [=](const Slice& slice, int64_t first, std::span<const int64_t> places) {
        const std::byte* in = slice.in<std::byte>(0) + lines.start(first) * sizeof(T);
        for (int64_t at = 0; at < std::ssize(places); ++at) {
          std::memcpy(slice.out<T>(0) + first + at,
                      in + (at * line_distance(lines) + places[at] * lines.step) * sizeof(T), sizeof(T));
        }
        std::ranges::copy(places, slice.out<int64_t>(1) + first);
      });
}

Result<Kernel> make_top_k(const Binding& binding) {
  constexpr int64_t kSpareCandidates = 32;  // Keeps a small k from thinning too often.
  CUELIGHT_ASSIGN(const int64_t axis, axis_attribute(binding, -1));
  const AxisLines in(binding.input(0).shape, axis);
  const AxisLines out(binding.output(0).shape, axis);
  const TopLines lines{in, out, std::min(in.length, 2 * out.length + kSpareCandidates),
                       binding.attributes().integer("largest", 1) != 0};
  const DType dtype = binding.input(0).dtype;
  // ArgMin differs, as it takes a NaN for the best too.
  if (out.length == 1 && lines.takes_largest)
    return visit_width(dtype, [&]<class T>(T) { return top_one_kernel<T>(dtype, in); });
  const auto top = visit_number(dtype, []<class T>(T) { return &top_of_line<T>; });
  return over_indices(in.count, in.per_slice(),
                      [=](const Slice& slice, int64_t line) { top(slice, lines, line); })
      .with_scratch(lines.capacity * sizeof(Ranked));
}

template <class T>
Kernel hardmax_kernel(DType dtype, AxisLines lines) {
  return first_largest_kernel(
      dtype, lines, [=](const Slice& slice, int64_t first, std::span<const int64_t> places) {
        T* out = slice.out<T>(0) + lines.start(first);
        const int64_t count = std::ssize(places);
        if (lines.step == 1 || lines.step == count) {
          for_each_chunk(count * lines.length,
                         [=](int64_t begin, int64_t end) { std::fill(out + begin, out + end, T{0}); });
        } else {
          for_each_index(lines.length, count,
                         [=](int64_t at) { std::fill_n(out + at * lines.step, count, T{0}); });
        }
        for (int64_t at = 0; at < count; ++at) out[at * line_distance(lines) + places[at] * lines.step] = 1;
      });
}

Result<Kernel> make_hardmax(const Binding& binding) {
  CUELIGHT_ASSIGN(const SoftmaxAxes axes, softmax_axes(binding));
  const AxisLines lines(binding.input(0).shape, axes.first, axes.end);
  const DType dtype = binding.input(0).dtype;
  return dtype == DType::kFloat32 ? hardmax_kernel<float>(dtype, lines)
                                  : hardmax_kernel<double>(dtype, lines);
}

}  // namespace

void add_top_k_kernels(Kernels& kernels) {
  kernels["TopK"] = make_top_k;
  kernels["Hardmax"] = make_hardmax;
}

}  // namespace cuelight::cpu
