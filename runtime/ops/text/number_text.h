#pragma once

#include "cuelight/runtime/ops/common/work_meter.h"

// Cast between strings and numbers, in ONNX Runtime's formats and whatever the process's locale.

namespace cuelight {

// float64, int64 or uint64: the one that a number of this type is written from and read into.
DType widest_of_its_kind(DType dtype);

// The numbers have one of those three types. Reals get 8 significant digits, or are NaN, INF or -INF.
Result<Tensor> numbers_to_strings(const Tensor& numbers, WorkMeter& meter);
// As strtod, strtoll and strtoull read them: space before a number and anything after it are ignored.
Result<Tensor> strings_to_numbers(const Tensor& strings, DType widest, WorkMeter& meter);

}  // namespace cuelight
