#include "cuelight/runtime/ops/movement/transpose.h"

#include <cstring>

#include "cuelight/devices/cpu/kernels/families.h"
#include "cuelight/devices/cpu/kernels/movement/strided.h"
#include "cuelight/devices/cpu/kernels/movement/transpose_tile.h"
#include "cuelight/runtime/ops/common/checks.h"

namespace cuelight::cpu {
namespace {

constexpr int64_t kBytesPerTile = 8192;  // It stays in the first-level cache together with its copy.
constexpr int64_t kTileColumns = 32;     // Each is a stream of reads, and prefetchers follow only so many.
constexpr int64_t kTileSquare = 16;      // The side of the largest square that is transposed in registers.

struct Axis {
  int64_t size;
  int64_t from_stride, to_stride;  // In bytes.
};

// In the output's order, without axes of size 1, and with neighbours that stay neighbours merged.
std::vector<Axis> collapsed_axes(const Shape& shape, std::span<const int64_t> permutation, int64_t width) {
  const Shape sizes = permuted(shape, permutation);
  const Shape from = permuted(strides_of(shape), permutation);
  const Shape to = strides_of(sizes);
  std::vector<Axis> axes;
  for (size_t index = 0; index < sizes.size(); ++index) {
    if (sizes[index] == 1) continue;
    Axis axis{sizes[index], from[index] * width, to[index] * width};
    if (!axes.empty() && axes.back().from_stride == axis.size * axis.from_stride) {
      axis.size *= axes.back().size;
      axes.pop_back();
    }
    axes.push_back(axis);
  }
  return axes;
}

struct Offsets {
  int64_t from = 0, to = 0;
};

Offsets offsets_at(std::span<const Axis> axes, int64_t index) {
  Offsets offsets;
  for (size_t axis = axes.size(); axis-- > 0; index /= axes[axis].size) {
    offsets.from += index % axes[axis].size * axes[axis].from_stride;
    offsets.to += index % axes[axis].size * axes[axis].to_stride;
  }
  return offsets;
}

// Copies `bytes` in all, in runs of `run` bytes that `axes` place.
Kernel copy_runs(const std::vector<Axis>& axes, int64_t run, int64_t bytes) {
  return over_range(bytes, kBytesPerSlice, [=](const Slice& slice, int64_t begin, int64_t end) {
    for (int64_t at = begin, index = begin / run; at < end; at = ++index * run) {
      const std::byte* from = slice.in<std::byte>(0) + offsets_at(axes, index).from + (at - index * run);
      std::memcpy(slice.out<std::byte>(0) + at, from, std::min(end, (index + 1) * run) - at);
    }
  });
}

// Tiles span the axis that is contiguous in the input, as rows, and the one that is in the output.
Kernel copy_tiles(std::vector<Axis> axes, int64_t width, int64_t bytes) {
  const Axis across = axes.back();
  axes.pop_back();
  const auto contiguous = std::ranges::find(axes, width, &Axis::from_stride);
  const Axis down = *contiguous;
  axes.erase(contiguous);

  const int64_t elements = kBytesPerTile / width;
  const auto side = [&](int64_t size, int64_t other) {
    const int64_t length = ceil_div(elements, other);
    return std::min(size, length > kTileSquare ? round_up(length, kTileSquare) : length);
  };
  const int64_t rows = side(down.size, std::min(across.size, kTileColumns));
  const int64_t columns = side(across.size, rows);
  const int64_t tiles_down = ceil_div(down.size, rows);
  const int64_t tiles_across = ceil_div(across.size, columns);
  const int64_t tiles = bytes / (width * down.size * across.size) * tiles_down * tiles_across;
  return over_indices(
      tiles, kBytesPerSlice / (rows * columns * width), [=](const Slice& slice, int64_t tile) {
        const int64_t column = tile % tiles_across * columns;
        const int64_t row = tile / tiles_across % tiles_down * rows;
        const Offsets matrix = offsets_at(axes, tile / tiles_across / tiles_down);
        transpose_tile(
            {.from = slice.in<std::byte>(0) + matrix.from + column * across.from_stride + row * width,
             .to = slice.out<std::byte>(0) + matrix.to + row * down.to_stride + column * width,
             .from_stride = across.from_stride,
             .to_stride = down.to_stride,
             .rows = std::min(rows, down.size - row),
             .columns = std::min(columns, across.size - column),
             .width = width});
      });
}

Kernel transpose_kernel(const TensorType& input, std::span<const int64_t> permutation) {
  const auto bytes = static_cast<int64_t>(input.byte_size());
  auto width = static_cast<int64_t>(size_of(input.dtype));
  std::vector<Axis> axes = collapsed_axes(input.shape, permutation, width);
  // A last axis that stays last only makes the elements wider.
  if (!axes.empty() && axes.back().from_stride == width) {
    width *= axes.back().size;
    axes.pop_back();
  }
  if (axes.empty() || width > kBytesPerTile) return copy_runs(axes, width, bytes);
  return copy_tiles(std::move(axes), width, bytes);
}

// For where tiles would be too small to repay their calls.
Kernel strided_transpose(const Binding& binding, const TensorType& input,
                         std::span<const int64_t> permutation) {
  RowPass pass{.function = copy_row(input.dtype)};
  const Shape strides = byte_strides(input);
  for (const int64_t axis : permutation) pass.loop.nest(input.shape[axis], {strides[axis]});
  return pass_kernel(binding, std::move(pass));
}

Result<Kernel> make_transpose(const Binding& binding) {
  const TensorType& input = binding.input(0);
  const auto permutation = transpose_permutation(binding);
  const std::vector<Axis> axes = collapsed_axes(input.shape, permutation, 1);
  const bool has_tiny_matrices = axes.size() > 2 && axes[axes.size() - 2].from_stride == 1 &&
                                 axes[axes.size() - 2].size < 8 && axes.back().size < 8;
  return has_tiny_matrices ? strided_transpose(binding, input, permutation)
                           : transpose_kernel(input, permutation);
}

Result<Kernel> make_block_shuffle(const Binding& binding) {
  CUELIGHT_ASSIGN(const BlockShuffle shuffle, block_shuffle(binding));
  const TensorType input{binding.input(0).dtype, shuffle.input};
  if (binding.node().op == "DepthToSpace") return transpose_kernel(input, shuffle.permutation);
  return strided_transpose(binding, input, shuffle.permutation);  // Tiles would be only a block high.
}

Result<Kernel> make_relayout(const Binding& binding) {
  const TensorType& output = binding.output(0);
  const int64_t images = output.rank() > 0 ? output.shape[0] : 1;
  const int64_t channels = output.rank() > 1 ? output.shape[1] : 1;
  Shape stored = {images, channels, output.size() / images / channels};
  if (binding.layout() == Layout::kPlain) std::swap(stored[1], stored[2]);
  return transpose_kernel({output.dtype, stored}, Shape{0, 2, 1});
}

Result<Kernel> make_channel_shuffle(const Binding& binding) {
  const TensorType& map = binding.output(0);
  const int64_t channels = map.shape[1];
  const int64_t groups = binding.form<ChannelShuffleForm>().groups;
  if (binding.layout() == Layout::kPlain) {
    const Shape grouped = {map.shape[0], groups, channels / groups, map.shape[2] * map.shape[3]};
    return transpose_kernel({map.dtype, grouped}, Shape{0, 2, 1, 3});
  }
  return over_range(map.size() / channels, kElementsPerSlice / channels,
                    [=](const Slice& slice, int64_t begin, int64_t end) {
                      // The usual counts of groups vectorise.
                      const auto interleave = [&](auto count) {
                        const int64_t length = channels / count;
                        for (int64_t pixel = begin; pixel < end; ++pixel) {
                          const float* __restrict from = slice.in<float>(0) + pixel * channels;
                          float* __restrict to = slice.out<float>(0) + pixel * channels;
                          for (int64_t index = 0; index < length; ++index) {
                            for (int64_t group = 0; group < count; ++group)
                              to[index * count + group] = from[group * length + index];
                          }
                        }
                      };
                      if (groups == 2) return interleave(std::integral_constant<int64_t, 2>());
                      groups == 4 ? interleave(std::integral_constant<int64_t, 4>()) : interleave(groups);
                    });
}

Result<Kernel> make_copy(const Binding& binding) {
  const auto bytes = static_cast<int64_t>(binding.output(0).byte_size());
  return over_range(bytes, kBytesPerSlice, [](const Slice& slice, int64_t begin, int64_t end) {
    if (slice.out<std::byte>(0) == slice.in<std::byte>(0)) return;  // See updates_first_input().
    std::memcpy(slice.out<std::byte>(0) + begin, slice.in<std::byte>(0) + begin, end - begin);
  });
}

}  // namespace

void add_transpose_kernels(Kernels& kernels) {
  kernels["Transpose"] = make_transpose;
  kernels["DepthToSpace"] = make_block_shuffle;
  kernels["SpaceToDepth"] = make_block_shuffle;
  kernels[RelayoutForm::kName] = make_relayout;
  kernels[ChannelShuffleForm::kName] = make_channel_shuffle;
  kernels[CopyForm::kName] = make_copy;
}

}  // namespace cuelight::cpu
