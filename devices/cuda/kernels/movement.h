#pragma once

#include "cuelight/devices/cuda/kernels/walk.h"

namespace cuelight::cuda {

// Of operand 1 to operand 0.
CUELIGHT_HOST_DEVICE inline void copy_element(const Operands& operands, int width, int64_t to, int64_t from) {
  switch (width) {
    case 1:
      return put(operands.at[0], to, operands.as<uint8_t>(1)[from]);
    case 2:
      return put(operands.at[0], to, operands.as<uint16_t>(1)[from]);
    case 4:
      return put(operands.at[0], to, operands.as<uint32_t>(1)[from]);
    default:
      return put(operands.at[0], to, operands.as<uint64_t>(1)[from]);
  }
}

// Copies a strided view of x into one of y.
struct Move {
  int width = 0;
  Walk<2> walk;  // Of y and x.

  CUELIGHT_HOST_DEVICE int64_t elements() const { return walk.count(); }

  CUELIGHT_HOST_DEVICE void element(const Operands& operands, int64_t index) const {
    const auto offsets = walk.at(index);
    copy_element(operands, width, offsets.of[0], offsets.of[1]);
  }
};

// Neighbouring axes of some data, which as many neighbouring indices pick from.
struct IndexedAxes {
  DType index_type = DType::kInt64;
  int first = 0;
  int count = 0;
  int64_t sizes[kMostAxes] = {};
  int64_t strides[kMostAxes] = {};
};

// Gather, GatherElements and GatherND, for y, data and indices. An index that is out of range counts as 0,
// as CheckIndices fails the run for it.
struct Pick {
  int width = 0;
  Walk<2> walk;  // Over y: of the data along its other axes, and of the indices.
  IndexedAxes axes;

  CUELIGHT_HOST_DEVICE int64_t elements() const { return walk.count(); }

  CUELIGHT_HOST_DEVICE void element(const Operands& operands, int64_t index) const {
    auto offsets = walk.at(index);
    for (int axis = 0; axis < axes.count; ++axis) {
      auto place = load<int64_t>(operands.at[2], axes.index_type, offsets.of[1] + axis);
      if (place < 0) place += axes.sizes[axis];
      if (place >= 0 && place < axes.sizes[axis]) offsets.of[0] += place * axes.strides[axis];
    }
    copy_element(operands, width, index, offsets.of[0]);
  }
};

// What kernels tell the host, in memory that both can reach. There is one for each stream of a run.
struct Findings {
  struct BadIndex {
    int64_t step, index, position, axis, size;
  };

  int32_t has_non_finite;
  int32_t has_bad_index;
  BadIndex first;
};

// Notes the first of the indices that is out of range, unless an earlier step has. For Findings and indices.
struct CheckIndices {
  int64_t step = 0;
  int64_t count = 0;
  IndexedAxes axes;

  CUELIGHT_HOST_DEVICE int64_t rows() const { return 1; }
  CUELIGHT_HOST_DEVICE int64_t row_length() const { return count; }

  template <class Team>
  CUELIGHT_HOST_DEVICE void row(const Operands& operands, int64_t /*row*/, const Team& team) const {
    const auto index_at = [&](int64_t position) {
      return load<int64_t>(operands.at[1], axes.index_type, position);
    };
    const int64_t bad = team.fold(
        count, count, [](int64_t a, int64_t b) { return smaller(a, b); },
        [&](int64_t position) {
          const int64_t size = axes.sizes[position % axes.count];
          return index_at(position) < -size || index_at(position) >= size ? position : count;
        });
    if (bad == count) return;
    team.each(1, [&](int64_t) {
      Findings& findings = *operands.as<Findings>(0);
      if (findings.has_bad_index) return;
      findings.first = {step, index_at(bad), bad, axes.first + bad % axes.count,
                        axes.sizes[bad % axes.count]};
      findings.has_bad_index = 1;
    });
  }
};

// Looks for a float whose bits, less the sign, are at least `least`. For Findings and the tensor.
struct FindNonFinite {
  int width = 0;
  int64_t count = 0;
  uint64_t least = 0;

  CUELIGHT_HOST_DEVICE int64_t elements() const { return count; }

  CUELIGHT_HOST_DEVICE void element(const Operands& operands, int64_t index) const {
    const uint64_t size = width == 2   ? operands.as<uint16_t>(1)[index] & INT16_MAX
                          : width == 4 ? operands.as<uint32_t>(1)[index] & INT32_MAX
                                       : operands.as<uint64_t>(1)[index] & INT64_MAX;
    if (size >= least) operands.as<Findings>(0)->has_non_finite = 1;
  }
};

}  // namespace cuelight::cuda
