// cuDNN's y = alpha conv(x, w) + beta y. It ranks the least exact algorithms first, and uses TF32 unless the
// descriptor forbids it.

#include <cudnn.h>

#include <algorithm>
#include <array>

#include "cuelight/devices/cuda/kernels/elements.h"
#include "machine.h"

struct cudnnContext {
  cudaStream_t stream = nullptr;
};

namespace cuelight::mock {
namespace {

constexpr size_t kTensorCoreAlignment = 16;
constexpr std::array kRanking = {CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD_NONFUSED,
                                 CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM,
                                 CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM};

void expect_set(cudnnStatus_t status) { obeys(status == CUDNN_STATUS_SUCCESS, "a descriptor has been set"); }

// A filter's axes are its outputs, its inputs, down and across.
struct Tensor4d {
  Tensor4d(cudnnTensorDescriptor_t tensor) {
    expect_set(cudnnGetTensor4dDescriptor(tensor, &type, &n, &c, &h, &w, &strides[0], &strides[1],
                                          &strides[2], &strides[3]));
  }
  Tensor4d(cudnnFilterDescriptor_t filter) {
    cudnnTensorFormat_t format{};
    expect_set(cudnnGetFilter4dDescriptor(filter, &type, &format, &n, &c, &h, &w));
    strides =
        format == CUDNN_TENSOR_NHWC ? std::array{h * w * c, 1, w * c, c} : std::array{c * h * w, h * w, w, 1};
  }

  DType dtype() const { return type == CUDNN_DATA_HALF ? DType::kFloat16 : DType::kFloat32; }
  int at(int image, int channel, int row, int column) const {
    return image * strides[0] + channel * strides[1] + row * strides[2] + column * strides[3];
  }
  int count() const { return n * c * h * w; }
  size_t bytes() const { return size_t{type == CUDNN_DATA_HALF ? 2U : 4U} * count(); }

  cudnnDataType_t type{};
  int n = 0, c = 0, h = 0, w = 0;
  std::array<int, 4> strides{};
};

struct Convolution {
  Convolution(cudnnHandle_t handle, cudnnTensorDescriptor_t input, cudnnFilterDescriptor_t weights,
              cudnnConvolutionDescriptor_t window, cudnnTensorDescriptor_t output)
      : x(input), filter(weights), y(output) {
    cudnnDataType_t sums{};
    expect_set(cudnnGetConvolution2dDescriptor(window, &pad_h, &pad_w, &stride_h, &stride_w, &dilation_h,
                                               &dilation_w, &mode, &sums));
    expect_set(cudnnGetConvolutionGroupCount(window, &groups));
    expect_set(cudnnGetConvolutionMathType(window, &math));
    int n = 0, c = 0, h = 0, w = 0;
    is_valid = is_usable(handle) &&
               obeys(cudnnGetConvolution2dForwardOutputDim(window, input, weights, &n, &c, &h, &w) ==
                             CUDNN_STATUS_SUCCESS &&
                         std::array{n, c, h, w} == std::array{y.n, y.c, y.h, y.w} && y.c % groups == 0,
                     "a convolution's sizes agree") &&
               obeys(sums == CUDNN_DATA_FLOAT && x.type == y.type && filter.type == y.type &&
                         (y.type == CUDNN_DATA_FLOAT || y.type == CUDNN_DATA_HALF),
                     "a convolution is of a kind that is mocked");
  }

  double sum_at(const void* map, const void* weights, int image, int output, int row, int column) const {
    const auto factor = [&](const void* data, int index) -> double {
      const auto value = cuda::load<float>(data, y.dtype(), index);
      return math == CUDNN_FMA_MATH ? value : as_tf32(value);
    };
    const int first_channel = output / (y.c / groups) * filter.c;
    const bool flips = mode == CUDNN_CONVOLUTION;
    double sum = 0;
    for (int tap = 0; tap < filter.h * filter.w; ++tap) {
      const int r = tap / filter.w, s = tap % filter.w;
      const int h = row * stride_h - pad_h + (flips ? filter.h - 1 - r : r) * dilation_h;
      const int w = column * stride_w - pad_w + (flips ? filter.w - 1 - s : s) * dilation_w;
      if (h < 0 || h >= x.h || w < 0 || w >= x.w) continue;
      for (int c = 0; c < filter.c; ++c)
        sum +=
            factor(map, x.at(image, first_channel + c, h, w)) * factor(weights, filter.at(output, c, r, s));
    }
    return sum;
  }

  void compute(cudnnConvolutionFwdAlgo_t algorithm, float alpha, const void* map, const void* weights,
               float beta, void* result) const {
    // A transform mixes a NaN into outputs whose windows do not have it.
    float stray = 0;
    for (int index = 0; algorithm == kRanking[0] && index < x.count(); ++index)
      stray += 0 * cuda::load<float>(map, x.dtype(), index);
    for (int index = 0; index < y.count(); ++index) {
      const int column = index % y.w, row = index / y.w % y.h;
      const int output = index / (y.w * y.h) % y.c, image = index / (y.w * y.h * y.c);
      const int at = y.at(image, output, row, column);
      double value = alpha * sum_at(map, weights, image, output, row, column) + stray;
      if (beta != 0) value += beta * cuda::load<float>(result, y.dtype(), at);
      cuda::store(result, y.dtype(), at, static_cast<float>(value));
    }
  }

  Tensor4d x, filter, y;
  int pad_h = 0, pad_w = 0, stride_h = 0, stride_w = 0, dilation_h = 0, dilation_w = 0, groups = 0;
  cudnnConvolutionMode_t mode{};
  cudnnMathType_t math{};
  bool is_valid = false;
};

cudnnStatus_t support_of(cudnnConvolutionFwdAlgo_t algorithm) {
  const bool has_it =
      std::ranges::count(kRanking, algorithm) > 0 && (mock_convolution_algorithms >> algorithm & 1);
  return has_it ? CUDNN_STATUS_SUCCESS : static_cast<cudnnStatus_t>(mock_convolution_refusal.load());
}

size_t workspace_of(cudnnConvolutionFwdAlgo_t algorithm) {
  return algorithm == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM ? 0 : mock_workspace_bytes.load();
}

}  // namespace
}  // namespace cuelight::mock

using namespace cuelight::mock;

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  return make(handle) ? CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED : CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  return destroy(handle) ? CUDNN_STATUS_BAD_PARAM : CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  const auto lock = hold_machine();
  if (!is_usable(handle) || !is_usable(stream)) return CUDNN_STATUS_BAD_PARAM;
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetConvolutionForwardAlgorithm_v7(cudnnHandle_t handle, cudnnTensorDescriptor_t x,
                                                     cudnnFilterDescriptor_t w,
                                                     cudnnConvolutionDescriptor_t window,
                                                     cudnnTensorDescriptor_t y, int wanted, int* count,
                                                     cudnnConvolutionFwdAlgoPerf_t* results) {
  const auto lock = hold_machine();
  if (!Convolution(handle, x, w, window, y).is_valid) return CUDNN_STATUS_BAD_PARAM;
  if (fate()) return CUDNN_STATUS_INTERNAL_ERROR;
  *count = 0;
  for (const cudnnConvolutionFwdAlgo_t algorithm : kRanking) {
    for (const cudnnMathType_t math : {CUDNN_TENSOR_OP_MATH, CUDNN_DEFAULT_MATH}) {
      if (mock_ranks_convolutions && *count < wanted)
        results[(*count)++] = {
            algorithm, support_of(algorithm), -1, workspace_of(algorithm), CUDNN_DETERMINISTIC, math};
    }
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(cudnnHandle_t handle, cudnnTensorDescriptor_t x,
                                                      cudnnFilterDescriptor_t w,
                                                      cudnnConvolutionDescriptor_t window,
                                                      cudnnTensorDescriptor_t y,
                                                      cudnnConvolutionFwdAlgo_t algorithm, size_t* bytes) {
  const auto lock = hold_machine();
  if (!Convolution(handle, x, w, window, y).is_valid) return CUDNN_STATUS_BAD_PARAM;
  *bytes = workspace_of(algorithm);
  return support_of(algorithm);
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void* alpha,
                                      cudnnTensorDescriptor_t x_layout, const void* x,
                                      cudnnFilterDescriptor_t w_layout, const void* w,
                                      cudnnConvolutionDescriptor_t window,
                                      cudnnConvolutionFwdAlgo_t algorithm, void* workspace,
                                      size_t workspace_bytes, const void* beta,
                                      cudnnTensorDescriptor_t y_layout, void* y) {
  const auto lock = hold_machine();
  const Convolution convolution(handle, x_layout, w_layout, window, y_layout);
  const auto suits_tensor_cores = [](const void* it) { return is_aligned(it, kTensorCoreAlignment); };
  if (!convolution.is_valid ||
      !obeys(workspace_bytes >= workspace_of(algorithm), "a convolution's workspace is large enough") ||
      !obeys(std::ranges::all_of(std::array<const void*, 4>{x, w, y, workspace}, suits_tensor_cores),
             "a convolution's operands are aligned"))
    return CUDNN_STATUS_BAD_PARAM;
  if (const cudnnStatus_t refusal = support_of(algorithm)) return refusal;
  const auto task = [=, alpha = *static_cast<const float*>(alpha), beta = *static_cast<const float*>(beta)] {
    if (!obeys(reaches(x, convolution.x.bytes()) && reaches(w, convolution.filter.bytes()) &&
                   reaches(y, convolution.y.bytes()) &&
                   (workspace_bytes == 0 || reaches(workspace, workspace_bytes)),
               "a convolution's operands are in its GPU's reach"))
      return;
    std::fill_n(static_cast<char*>(workspace), workspace_bytes, -1);
    convolution.compute(algorithm, alpha, x, w, beta, y);
    ++mock_convolutions;
  };
  return enqueue(handle->stream, task) ? CUDNN_STATUS_EXECUTION_FAILED_CUDART : CUDNN_STATUS_SUCCESS;
}
