#include "cuelight/devices/cuda/module/context.h"

// cuBLASLt is column-major, in which a row-major matrix is its own transpose. So it computes y' = b' a'.

namespace cuelight::cuda {
namespace {

constexpr uint64_t kMostProductWorkspace = uint64_t{32} << 20;  // What NVIDIA advises for its largest GPUs.
constexpr uint32_t kOperandAlignment = 64;
constexpr std::string_view kInProduct = "a matrix product";

// The library allocates each, as they have grown since CUDA 13.0, and it may be newer than our headers.
template <class Opaque, cublasStatus_t (*kDestroy)(Opaque*)>
struct Descriptor {
  Descriptor() = default;
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (handle) kDestroy(handle);
  }

  Opaque* handle = nullptr;
};
using MatrixLayout = Descriptor<cublasLtMatrixLayoutOpaque_t, cublasLtMatrixLayoutDestroy>;
using MatmulOperation = Descriptor<cublasLtMatmulDescOpaque_t, cublasLtMatmulDescDestroy>;
using MatmulPreference = Descriptor<cublasLtMatmulPreferenceOpaque_t, cublasLtMatmulPreferenceDestroy>;

class PreparedProduct final : public PreparedCall {
 public:
  PreparedProduct(std::shared_ptr<Context> context, const ProductCall& call)
      : context_(std::move(context)), call_(call) {}

  size_t workspace_bytes() const override { return choice_.workspaceSize; }

  Status choose() {
    CUELIGHT_TRY(describe(call_.b, call_.depth, call_.columns, first_));
    CUELIGHT_TRY(describe(call_.a, call_.rows, call_.depth, second_));
    CUELIGHT_TRY(describe(call_.y, call_.rows, call_.columns, result_));
    MatmulOperation operation;
    // The heuristic reads only the bias's alignment from its address.
    CUELIGHT_TRY(describe_operation(reinterpret_cast<void*>(uintptr_t{kOperandAlignment}), operation));

    MatmulPreference preference;
    CUELIGHT_TRY(check(cublasLtMatmulPreferenceCreate(&preference.handle)));
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
      return check(cublasLtMatmulPreferenceSetAttribute(preference.handle, name, &value, sizeof value));
    };
    CUELIGHT_TRY(prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMostProductWorkspace));
    // The environment can ask for TF32, or for float32 made of bfloat16, and both are on tensor cores.
    if (!is_half())
      CUELIGHT_TRY(
          prefer(CUBLASLT_MATMUL_PREF_IMPL_MASK, ~uint64_t{CUBLASLT_NUMERICAL_IMPL_FLAGS_TENSOR_OP_MASK}));
    // The other ways of splitting the depth add its parts up in the output's type.
    CUELIGHT_TRY(
        prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE}));
    CUELIGHT_TRY(prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(call_.b)));
    CUELIGHT_TRY(prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(call_.a)));
    CUELIGHT_TRY(prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(call_.y)));
    CUELIGHT_TRY(prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(call_.y)));

    int found = 0;
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
        context_->cublas, operation.handle, first_.handle, second_.handle, result_.handle, result_.handle,
        preference.handle, 1, &choice_, &found);
    // Sizes past its limits are invalid values.
    const bool has_none =
        status == CUBLAS_STATUS_INVALID_VALUE ||
        (status == CUBLAS_STATUS_SUCCESS && (found == 0 || choice_.state != CUBLAS_STATUS_SUCCESS));
    return check(has_none ? CUBLAS_STATUS_NOT_SUPPORTED : status);
  }

  Status run(const Operands& operands, cudaStream_t stream, cudnnHandle_t /*cudnn*/) const override {
    const auto& [y, a, b, bias, addend, workspace] = operands.at;
    // One of its own, as it holds the bias's address, and runs share this.
    MatmulOperation operation;
    CUELIGHT_TRY(describe_operation(bias, operation));
    const float beta = call_.has_addend ? 1 : 0;
    return check(cublasLtMatmul(context_->cublas, operation.handle, &call_.alpha, b, first_.handle, a,
                                second_.handle, &beta, call_.has_addend ? addend : y, result_.handle, y,
                                result_.handle, &choice_.algo, workspace, choice_.workspaceSize, stream));
  }

 private:
  Status check(cublasStatus_t status) const { return context_->check(status, kInProduct); }
  bool is_half() const { return call_.dtype == DType::kFloat16; }

  // Of each matrix of the batch.
  uint32_t alignment_of(const ProductCall::Matrices& matrices) const {
    const auto bytes = static_cast<uint32_t>(matrices.batch_stride * (is_half() ? 2 : 4)) | kOperandAlignment;
    return bytes & -bytes;
  }

  Status describe(const ProductCall::Matrices& matrices, int64_t rows, int64_t columns,
                  MatrixLayout& layout) const {
    if (!matrices.is_transposed) std::swap(rows, columns);
    CUELIGHT_TRY(check(cublasLtMatrixLayoutCreate(&layout.handle, is_half() ? CUDA_R_16F : CUDA_R_32F, rows,
                                                  columns, matrices.stride)));
    if (call_.batch == 1) return {};
    const auto set = [&](cublasLtMatrixLayoutAttribute_t name, auto value) {
      return check(cublasLtMatrixLayoutSetAttribute(layout.handle, name, &value, sizeof value));
    };
    CUELIGHT_TRY(set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(call_.batch)));
    return set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrices.batch_stride);
  }

  Status describe_operation(const void* bias, MatmulOperation& operation) const {
    CUELIGHT_TRY(check(cublasLtMatmulDescCreate(&operation.handle, CUBLAS_COMPUTE_32F, CUDA_R_32F)));
    const auto set = [&](cublasLtMatmulDescAttributes_t name, auto value) {
      return check(cublasLtMatmulDescSetAttribute(operation.handle, name, &value, sizeof value));
    };
    CUELIGHT_TRY(
        set(CUBLASLT_MATMUL_DESC_TRANSA, int32_t{call_.b.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N}));
    CUELIGHT_TRY(
        set(CUBLASLT_MATMUL_DESC_TRANSB, int32_t{call_.a.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N}));
    if (!call_.has_bias) return {};
    CUELIGHT_TRY(set(CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t{CUBLASLT_EPILOGUE_BIAS}));
    return set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
  }

  std::shared_ptr<Context> context_;
  ProductCall call_;
  MatrixLayout first_, second_, result_;
  cublasLtMatmulHeuristicResult_t choice_{};
};

}  // namespace

Result<std::shared_ptr<const LibraryCall>> prepare_product(const std::shared_ptr<Context>& context,
                                                           const ProductCall& call) {
  auto product = std::make_shared<PreparedProduct>(context, call);
  CUELIGHT_TRY(context->use([&] { return product->choose(); }));
  return product;
}

}  // namespace cuelight::cuda
