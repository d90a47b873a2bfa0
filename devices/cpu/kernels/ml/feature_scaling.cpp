#include "cuelight/devices/cpu/kernels/common/numbers.h"
#include "cuelight/devices/cpu/kernels/families.h"
#include "cuelight/runtime/ops/ml/features.h"

namespace cuelight::cpu {
namespace {

// Calls visit(T{}) with the type of the features, which expect_features() has passed.
template <class Visit>
Kernel visit_features(const Binding& binding, Visit visit) {
  const DType dtype = binding.input(0).dtype;
  if (dtype == DType::kFloat32) return visit(float{});
  if (dtype == DType::kFloat64) return visit(double{});
  return dtype == DType::kInt32 ? visit(int32_t{}) : visit(int64_t{});
}

enum class FeatureNorm : uint8_t { kMax, kL1, kL2 };

// In float32 and in ONNX Runtime's order, as a tree may compare the result with a threshold. MAX divides by
// the largest element, not the largest magnitude. A row whose norm is zero stays as it is.
template <class T>
void normalize_features(const T* x, float* y, int64_t count, FeatureNorm norm) {
  using Wide = std::conditional_t<std::is_same_v<T, float>, float, double>;
  const auto square = [&](int64_t at) {
    return static_cast<float>(static_cast<Wide>(x[at]) * static_cast<Wide>(x[at]));
  };
  float total = norm == FeatureNorm::kMax ? std::numeric_limits<float>::lowest() : 0;
  for_each_index(count, [&](int64_t at) {
    y[at] = static_cast<float>(x[at]);
    if (norm == FeatureNorm::kMax) {
      total = std::max(total, y[at]);
    } else {
      total += norm == FeatureNorm::kL1 ? std::abs(y[at]) : square(at);
    }
  });
  if (total == 0) return;
  if (norm != FeatureNorm::kL2) return for_each_index(count, [&](int64_t at) { y[at] /= total; });
  const bool keeps_zeros = !std::isnan(total);  // Most features of a text are zero.
  for_each_index(count, [&](int64_t at) {
    if (y[at] != 0 || !keeps_zeros) y[at] = std::copysign(std::sqrt(square(at) / total), y[at]);
  });
}

Result<Kernel> make_normalizer(const Binding& binding) {
  CUELIGHT_ASSIGN(const size_t norm, exact_choice(binding, "norm", {"MAX", "L1", "L2"}));
  const FeatureRows rows(binding.input(0));
  return visit_features(binding, [&]<class T>(T) {
    return over_indices(rows.count, kElementsPerSlice / rows.features, [=](const Slice& slice, int64_t row) {
      normalize_features(slice.in<T>(0) + row * rows.features, slice.out<float>(0) + row * rows.features,
                         rows.features, static_cast<FeatureNorm>(norm));
    });
  });
}

Result<Kernel> make_binarizer(const Binding& binding) {
  const double threshold = binding.attributes().real("threshold", 0);
  return visit_features(binding, [&]<class T>(T) {
    const auto binarize = [threshold](const Slice& slice, int64_t begin, int64_t end) {
      const T* x = slice.in<T>(0);
      T* y = slice.out<T>(0);
      for (int64_t at = begin; at < end; ++at) {
        if (is_nan(x[at])) return slice.fail(fmt::format("element {} of the input is NaN", at));
        y[at] = static_cast<double>(x[at]) > threshold ? 1 : 0;
      }
    };
    return over_range(binding.output(0).size(), kElementsPerSlice, binarize);
  });
}

Result<Kernel> make_array_feature_extractor(const Binding& binding) {
  const int64_t features = binding.input(0).shape.back();
  const int64_t picks = binding.input(1).size();
  return visit_width(binding.input(0).dtype, [&]<class T>(T) {
    const auto extract = [=](const Slice& slice, int64_t begin, int64_t end) {
      const T* row = slice.in<T>(0) + begin / picks * features;
      const auto* indices = slice.in<int64_t>(1);
      T* y = slice.out<T>(0);
      for (int64_t at = begin, pick = begin % picks; at < end; ++at) {
        if (indices[pick] < 0 || indices[pick] >= features) {
          return slice.fail(
              fmt::format("index {} (element {} of the indices) is out of range for {} features",
                          indices[pick], pick, features));
        }
        y[at] = row[indices[pick]];
        if (++pick < picks) continue;
        pick = 0;
        row += features;
      }
    };
    return over_range(binding.output(0).size(), kElementsPerSlice, extract);
  });
}

}  // namespace

void add_feature_scaling_kernels(Kernels& kernels) {
  kernels["ai.onnx.ml.ArrayFeatureExtractor"] = make_array_feature_extractor;
  kernels["ai.onnx.ml.Binarizer"] = make_binarizer;
  kernels["ai.onnx.ml.Normalizer"] = make_normalizer;
}

}  // namespace cuelight::cpu
