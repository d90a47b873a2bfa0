#include <cstring>

#include "cuelight/devices/cpu/kernels/common/axes.h"
#include "cuelight/devices/cpu/kernels/common/numbers.h"
#include "cuelight/devices/cpu/kernels/families.h"
#include "cuelight/devices/cpu/kernels/movement/strided.h"
#include "cuelight/runtime/ops/indexing/gather_scatter.h"

// A slice owns a part of the output. It copies the data there, and then applies the updates that land in it
// in their own order, so repeated indices give the same bits on any number of cores.

namespace cuelight::cpu {
namespace {

using ApplyUpdates = void (*)(std::byte* to, const std::byte* updates, int64_t bytes);

template <class T>
void replace_run(std::byte* to, const std::byte* updates, int64_t bytes) {
  // One element is common, and far shorter than a call.
  if (bytes == sizeof(T)) {
    std::memcpy(to, updates, sizeof(T));
  } else {
    std::memcpy(to, updates, bytes);
  }
}

template <class T, T (*combine)(T, T)>
void combine_run(std::byte* to, const std::byte* updates, int64_t bytes) {
  T* __restrict out = reinterpret_cast<T*>(to);
  const T* __restrict in = reinterpret_cast<const T*>(updates);
  for (size_t at = 0; at < bytes / sizeof(T); ++at) out[at] = combine(out[at], in[at]);
}

// What larger() or smaller() gives, without a branch on the order of two single elements.
template <class T, bool kLarger>
T extreme(T a, T b) {
  const T number = kLarger ? std::max(a, b) : std::min(a, b);
  return is_nan(b) ? b : number;
}

Result<ApplyUpdates> update_function(const Binding& binding) {
  using enum ScatterReduction;
  CUELIGHT_ASSIGN(ScatterReduction reduction, scatter_reduction(binding));
  const DType dtype = binding.input(0).dtype;
  if (reduction == kNone)
    return visit_width(dtype, []<class T>(T) -> ApplyUpdates { return replace_run<T>; });
  if (dtype == DType::kBool) reduction = reduction == kAdd || reduction == kMax ? kMax : kMin;
  return visit_number(dtype, [&]<class T>(T) -> ApplyUpdates {
    if (reduction == kAdd) return combine_run<T, wrapping_add<T>>;
    if (reduction == kMultiply) return combine_run<T, wrapping_multiply<T>>;
    return reduction == kMax ? combine_run<T, extreme<T, true>> : combine_run<T, extreme<T, false>>;
  });
}

// See updates_first_input().
bool is_in_place(const Slice& slice) { return slice.out<std::byte>(0) == slice.in<std::byte>(0); }

void copy_data(const Slice& slice, int64_t offset, int64_t bytes) {
  if (is_in_place(slice)) return;
  copy_in_chunks(slice.out<std::byte>(0) + offset, slice.in<std::byte>(0) + offset, bytes);
}

// Each line of updates along the axis lands in one line of the data, so a slice owns whole lines.
struct ElementScatter {
  // Neighbouring lines are walked together, as they share cache lines.
  static constexpr int64_t kLinesTogether = 64;

  int64_t axis;
  Shape data_shape;
  Shape updates_shape;
  Shape updates_strides;
  AxisLines lines;
  IndexedAxis indexed;
  int64_t width;
  ApplyUpdates apply;

  // Where the updates for a line of the data start, or -1 if it has none.
  int64_t first_update(int64_t line) const {
    int64_t position = 0;
    for (int64_t other = std::ssize(data_shape); other-- > 0;) {
      if (other == axis) continue;
      const int64_t coordinate = line % data_shape[other];
      if (coordinate >= updates_shape[other]) return -1;
      position += coordinate * updates_strides[other];
      line /= data_shape[other];
    }
    return position;
  }

  bool scatter_neighbours(const Slice& slice, int64_t line, int64_t count) const {
    const int64_t start = lines.start(line) * width;
    if (count == lines.step) {
      copy_data(slice, start, indexed.bytes());
    } else if (!is_in_place(slice)) {
      for_each_index(lines.length, count,
                     [&](int64_t at) { copy_data(slice, start + at * indexed.stride(), count * width); });
    }
    std::array<int64_t, kLinesTogether> firsts;
    bool has_updates = false;
    for (int64_t next = 0; next < count; ++next) {
      firsts[next] = first_update(line + next);
      has_updates = has_updates || firsts[next] >= 0;
    }
    for (int64_t at = 0; has_updates && at < updates_shape[axis]; ++at) {
      if ((at + 1) % (kWorkPerStopCheck / kLinesTogether) == 0) stop_point();
      for (int64_t next = 0; next < count; ++next) {
        if (firsts[next] < 0) continue;
        const int64_t position = firsts[next] + at * updates_strides[axis];
        int64_t offset = start + next * width;
        if (!indexed.follow(slice, position, offset)) return false;
        apply(slice.out<std::byte>(0) + offset, slice.in<std::byte>(2) + position * width, width);
      }
    }
    return true;
  }

  void operator()(const Slice& slice, int64_t begin, int64_t end) const {
    while (begin < end) {
      const int64_t count = std::min({end - begin, lines.step - begin % lines.step, kLinesTogether});
      if (!scatter_neighbours(slice, begin, count)) return;
      begin += count;
    }
  }
};

Result<Kernel> make_scatter_elements(const Binding& binding) {
  CUELIGHT_ASSIGN(const int64_t axis, axis_attribute(binding, 0));
  CUELIGHT_ASSIGN(const ApplyUpdates apply, update_function(binding));
  const TensorType& data = binding.input(0);
  const Shape& updates = binding.input(2).shape;
  const AxisLines lines(data.shape, axis);
  constexpr int64_t kFewestLines = 16;  // Fewer would have cores write to the same cache lines.
  const int64_t grain =
      std::max(kElementsPerSlice / (lines.length + updates[axis]), std::min(lines.step, kFewestLines));
  return over_range(
      lines.count, grain,
      ElementScatter{axis, data.shape, updates, strides_of(updates), lines, IndexedAxis(binding, axis),
                     static_cast<int64_t>(size_of(data.dtype)), apply});
}

Result<Kernel> make_scatter_nd(const Binding& binding) {
  CUELIGHT_ASSIGN(const ApplyUpdates apply, update_function(binding));
  const TensorType& data = binding.input(0);
  const TensorType& indices = binding.input(1);
  std::vector<IndexedAxis> axes;
  axes.reserve(indices.shape.back());
  for (int64_t axis = 0; axis < indices.shape.back(); ++axis) axes.emplace_back(binding, axis);
  const auto bytes = static_cast<int64_t>(data.byte_size());
  const int64_t block_bytes = axes.empty() ? bytes : axes.back().stride();
  const int64_t blocks = size_between(indices.shape, 0, indices.rank() - 1);
  // Every slice reads all the indices, so it must be long enough to be worth that.
  const int64_t grain =
      std::max(kElementsPerSlice, 32 * indices.size()) * static_cast<int64_t>(size_of(data.dtype));
  const int64_t blocks_per_check = ceil_div(kBytesPerSlice, block_bytes);
  return over_range(bytes, grain, [=](const Slice& slice, int64_t begin, int64_t end) {
    copy_data(slice, begin, end - begin);
    for (int64_t block = 0, position = 0; block < blocks;) {
      if (block > 0) stop_point();
      for (const int64_t pause = std::min(blocks, block + blocks_per_check); block < pause; ++block) {
        int64_t offset = 0;
        for (const IndexedAxis& axis : axes) {
          if (!axis.follow(slice, position++, offset)) return;
        }
        const int64_t first = std::max(offset, begin);
        const int64_t stop = std::min(offset + block_bytes, end);
        if (first >= stop) continue;
        apply(slice.out<std::byte>(0) + first,
              slice.in<std::byte>(2) + block * block_bytes + (first - offset), stop - first);
      }
    }
  });
}

// Sees the cache as rows, each of which holds one whole sequence.
Result<Kernel> make_tensor_scatter(const Binding& binding) {
  CUELIGHT_ASSIGN(const int64_t axis, axis_attribute(binding, -2));
  const TensorType& cache = binding.input(0);
  const int64_t capacity = cache.shape[axis];
  const int64_t added = binding.input(1).shape[axis];
  const int64_t stride = byte_strides(cache)[axis];
  const int64_t rows_per_member = size_between(cache.shape, 1, axis);
  const bool is_circular = binding.attributes().text("mode", "linear") == "circular";
  const bool has_indices = binding.has_input(2);
  const auto run = [=](const Slice& slice, int64_t begin, int64_t end) {
    copy_data(slice, begin, end - begin);
    for_each_row_part(begin, end, capacity * stride, [&](int64_t row, int64_t first, int64_t stop) {
      int64_t index = has_indices ? slice.in<int64_t>(2)[row / rows_per_member] : 0;
      if (is_circular) {
        index = (index % capacity + capacity) % capacity;
      } else if (index < 0 || index > capacity - added) {
        return slice.fail(fmt::format("{} entries from write index {} on do not fit a cache of {}", added,
                                      index, capacity));
      }
      // The second place is that of the part which wraps around.
      for (const int64_t place : {index * stride, (index - capacity) * stride}) {
        const int64_t from = std::max(first, place);
        const int64_t to = std::min(stop, place + added * stride);
        if (from >= to) continue;
        std::memcpy(slice.out<std::byte>(0) + row * capacity * stride + from,
                    slice.in<std::byte>(1) + row * added * stride + (from - place), to - from);
      }
    });
  };
  return over_range(static_cast<int64_t>(cache.byte_size()), kBytesPerSlice, run);
}

}  // namespace

void add_scatter_kernels(Kernels& kernels) {
  kernels["Scatter"] = make_scatter_elements;
  kernels["ScatterElements"] = make_scatter_elements;
  kernels["ScatterND"] = make_scatter_nd;
  kernels["TensorScatter"] = make_tensor_scatter;
}

}  // namespace cuelight::cpu
