#include "cuelight/runtime/stages/slices.h"

#include "cuelight/runtime/ops/common/operands.h"
#include "cuelight/runtime/ops/common/work_meter.h"
#include "cuelight/runtime/ops/movement/slice_concat_pad.h"
#include "cuelight/runtime/ops/text/string_output.h"

namespace cuelight {
namespace {

Result<Tensor> interleave_strings(std::span<const Tensor> slices, const Shape& shape, int64_t runs,
                                  WorkMeter& meter) {
  std::vector<std::pair<const Tensor*, int64_t>> shares;
  for (const Tensor& slice : slices) {
    if (slice.size() > 0) shares.emplace_back(&slice, slice.size() / runs);
  }
  size_t place = 0;
  int64_t run = 0;
  int64_t taken = 0;
  return collected_strings(shape, meter, [&](int64_t) {
    if (taken == shares[place].second) {
      taken = 0;
      place = (place + 1) % shares.size();
      if (place == 0) ++run;
    }
    return string_at(*shares[place].first, run * shares[place].second + taken++);
  });
}

// Each slice gives an equal share of its bytes to each index of the axes before `axis`.
Result<Tensor> interleave(std::span<const Tensor> slices, const TensorType& type, int64_t axis,
                          const StopCheck& stop_check) {
  CUELIGHT_TRY(check_limits(type));
  if (type.size() == 0) return Tensor::allocate(type);
  const int64_t runs = size_between(type.shape, 0, axis);
  WorkMeter meter(stop_check);
  if (type.dtype == DType::kString) return interleave_strings(slices, type.shape, runs, meter);
  CUELIGHT_ASSIGN(Tensor joined, Tensor::allocate(type));
  const int64_t stride = std::ssize(joined.bytes()) / runs;
  std::byte* start = joined.mutable_data();
  for (const Tensor& slice : slices) {
    const int64_t bytes = std::ssize(slice.bytes()) / runs;
    for (int64_t run = 0; run < runs && bytes > 0; ++run)
      CUELIGHT_TRY(meter.copy(slice.data() + run * bytes, bytes, start + run * stride));
    start += bytes;
  }
  return joined;
}

}  // namespace

Result<Tensor> slice_of(const Tensor& tensor, int64_t axis, int64_t first, int64_t count,
                        const StopCheck& stop_check) {
  TensorType type = tensor.type();
  const int64_t runs = size_between(type.shape, 0, axis);
  const bool is_strings =
      type.dtype == DType::kString;  // Those are counted in elements, and the rest in bytes.
  const int64_t unit = size_between(type.shape, axis + 1, type.rank()) *
                       (is_strings ? 1 : static_cast<int64_t>(size_of(type.dtype)));
  const int64_t stride = std::exchange(type.shape[axis], count) * unit;
  if (type.size() == 0) return Tensor::allocate(type);
  WorkMeter meter(stop_check);
  if (is_strings) {
    return collected_strings(type.shape, meter, [&, length = count * unit](int64_t index) {
      return string_at(tensor, index / length * stride + first * unit + index % length);
    });
  }
  const std::byte* start = tensor.data() + first * unit;
  CUELIGHT_ASSIGN(Tensor slice, Tensor::allocate(type));
  for (int64_t run = 0; run < runs; ++run)
    CUELIGHT_TRY(meter.copy(start + run * stride, count * unit, slice.mutable_data() + run * count * unit));
  return slice;
}

Result<Tensor> row_of(const Tensor& tensor, int64_t axis, int64_t index, const StopCheck& stop_check) {
  CUELIGHT_ASSIGN(const Tensor slice, slice_of(tensor, axis, index, 1, stop_check));
  Shape shape = slice.shape();
  shape.erase(shape.begin() + axis);
  return slice.reshaped(std::move(shape));
}

Result<Tensor> concatenate(std::span<const Tensor> slices, int64_t axis, std::string_view role,
                           const StopCheck& stop_check) {
  std::vector<const TensorType*> types(slices.size());
  std::ranges::transform(slices, types.begin(), [](const Tensor& slice) { return &slice.type(); });
  CUELIGHT_ASSIGN(const TensorType type, joined_type(types, axis, role));
  return interleave(slices, type, *normalize_axis(axis, type.rank()), stop_check);
}

Result<Tensor> stack_rows(std::span<const Tensor> rows, int64_t axis, std::string_view role,
                          const StopCheck& stop_check) {
  TensorType type = rows[0].type();
  CUELIGHT_ASSIGN(axis, normalize_axis(axis, type.rank() + 1));
  for (const Tensor& row : rows) {
    if (row.type() == type || (row.size() == 0 && type.size() == 0)) continue;
    return invalid("{} {} is {}, but {} 0 is {}", role, &row - rows.data(), to_string(row.type()), role,
                   to_string(type));
  }
  type.shape.insert(type.shape.begin() + axis, std::ssize(rows));
  return interleave(rows, type, axis, stop_check);
}

}  // namespace cuelight
