// cuBLASLt's D = alpha op(A) op(B) + beta C + bias, of column-major matrices. It takes the least exact
// algorithm that it is allowed, in an environment that asks for TF32.

#include <cublasLt.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "cuelight/devices/cuda/kernels/elements.h"
#include "machine.h"

struct cublasLtContext {};

namespace cuelight::mock {
namespace {

constexpr size_t kWorkspaceAlignment = 256;

template <class T, class Descriptor, class Name>
T attribute(cublasStatus_t (*get)(Descriptor, Name, void*, size_t, size_t*), Descriptor descriptor,
            Name name) {
  T value{};
  size_t written = 0;
  obeys(get(descriptor, name, &value, sizeof value, &written) == CUBLAS_STATUS_SUCCESS,
        "a descriptor has been initialised");
  return value;
}

struct Layout {
  Layout(cublasLtMatrixLayout_t layout) {
    const auto read = [&]<class T>(cublasLtMatrixLayoutAttribute_t name, T& value) {
      value = attribute<T>(cublasLtMatrixLayoutGetAttribute, layout, name);
    };
    read(CUBLASLT_MATRIX_LAYOUT_TYPE, type);
    read(CUBLASLT_MATRIX_LAYOUT_ORDER, order);
    read(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, batch);
    read(CUBLASLT_MATRIX_LAYOUT_ROWS, rows);
    read(CUBLASLT_MATRIX_LAYOUT_COLS, columns);
    read(CUBLASLT_MATRIX_LAYOUT_LD, ld);
    read(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, batch_offset);
  }

  bool operator==(const Layout&) const = default;
  DType dtype() const { return type == CUDA_R_16F ? DType::kFloat16 : DType::kFloat32; }
  int64_t width() const { return type == CUDA_R_16F ? 2 : 4; }
  int64_t at(int64_t matrix, int64_t row, int64_t column) const {
    return matrix * batch_offset + column * ld + row;
  }
  size_t bytes() const { return (at(batch - 1, rows - 1, columns - 1) + 1) * width(); }

  int32_t type = 0, order = 0, batch = 0;
  int64_t rows = 0, columns = 0, ld = 0, batch_offset = 0;
};

struct Matmul {
  Matmul(cublasLtMatmulDesc_t operation, const std::array<Layout, 4>& layouts) : layouts(layouts) {
    const auto read = [&]<class T>(cublasLtMatmulDescAttributes_t name, T& value) {
      value = attribute<T>(cublasLtMatmulDescGetAttribute, operation, name);
    };
    read(CUBLASLT_MATMUL_DESC_COMPUTE_TYPE, compute_type);
    read(CUBLASLT_MATMUL_DESC_SCALE_TYPE, scale_type);
    read(CUBLASLT_MATMUL_DESC_TRANSA, op_a);
    read(CUBLASLT_MATMUL_DESC_TRANSB, op_b);
    read(CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue);
    read(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
  }

  int64_t depth() const { return op_a == CUBLAS_OP_N ? layouts[0].columns : layouts[0].rows; }
  bool has_bias() const { return epilogue == CUBLASLT_EPILOGUE_BIAS; }

  bool is_valid() const {
    const auto& [a, b, c, d] = layouts;
    const auto sizes = [](const Layout& it, int32_t op) {
      return op == CUBLAS_OP_N ? std::pair(it.rows, it.columns) : std::pair(it.columns, it.rows);
    };
    const auto is_like_d = [this](const Layout& it) {
      return it.order == CUBLASLT_ORDER_COL && it.type == layouts[3].type && it.batch == layouts[3].batch;
    };
    const bool sums_floats = compute_type == CUBLAS_COMPUTE_32F ||
                             compute_type == CUBLAS_COMPUTE_32F_PEDANTIC ||
                             compute_type == CUBLAS_COMPUTE_32F_FAST_TF32;
    return obeys(sums_floats && scale_type == CUDA_R_32F && (d.type == CUDA_R_32F || d.type == CUDA_R_16F) &&
                     (has_bias() || epilogue == CUBLASLT_EPILOGUE_DEFAULT),
                 "a product is of a kind that is mocked") &&
           obeys(std::ranges::all_of(layouts, is_like_d), "matrices have one type, order and batch count") &&
           obeys(std::ranges::all_of(layouts, [](const Layout& it) { return it.ld >= it.rows; }),
                 "a leading dimension holds a column") &&
           obeys(sizes(a, op_a) == std::pair(d.rows, depth()) &&
                     sizes(b, op_b) == std::pair(depth(), d.columns) &&
                     sizes(c, CUBLAS_OP_N) == sizes(d, CUBLAS_OP_N),
                 "op(A) is m by k, op(B) is k by n, and C and D are m by n");
  }

  std::array<Layout, 4> layouts;  // Of A, B, C and D.
  int32_t compute_type = 0, scale_type = 0, op_a = 0, op_b = 0;
  uint32_t epilogue = 0;
  const void* bias = nullptr;
};

// What the heuristic keeps in a cublasLtMatmulAlgo_t.
struct Algorithm {
  std::array<uint32_t, 4> alignments;
  size_t bias_alignment, workspace_bytes;
  bool is_tf32, rounds_parts;
};
static_assert(sizeof(Algorithm) <= sizeof(cublasLtMatmulAlgo_t));

using Addresses = std::array<const void*, 4>;

bool keeps_promises(const Matmul& matmul, const Algorithm& algorithm, const Addresses& addresses) {
  for (size_t index = 0; index < addresses.size(); ++index) {
    const Layout& layout = matmul.layouts[index];
    const uint32_t alignment = algorithm.alignments[index];
    if (!obeys(
            is_aligned(addresses[index], alignment) && layout.batch_offset * layout.width() % alignment == 0,
            "each matrix is aligned as the heuristic was told"))
      return false;
  }
  return obeys(!matmul.has_bias() || (matmul.bias && is_aligned(matmul.bias, algorithm.bias_alignment)),
               "a bias is aligned as the heuristic's was") &&
         obeys(addresses[2] != addresses[3] || matmul.layouts[2] == matmul.layouts[3],
               "in place, C and D are laid out alike");
}

float rounded_to(DType dtype, double value) {
  float storage = 0;
  cuda::store(&storage, dtype, 0, static_cast<float>(value));
  return cuda::load<float>(&storage, dtype, 0);
}

void multiply(const Matmul& matmul, const Algorithm& algorithm, const Addresses& addresses, float alpha,
              float beta) {
  const Layout &c = matmul.layouts[2], &d = matmul.layouts[3];
  const auto factor = [&](int index, int32_t op, int64_t matrix, int64_t row, int64_t column) -> double {
    if (op != CUBLAS_OP_N) std::swap(row, column);
    const auto value =
        cuda::load<float>(addresses[index], d.dtype(), matmul.layouts[index].at(matrix, row, column));
    return algorithm.is_tf32 ? as_tf32(value) : value;
  };
  for (int64_t element = 0; element < d.batch * d.columns * d.rows; ++element) {
    const int64_t row = element % d.rows, column = element / d.rows % d.columns;
    const int64_t matrix = element / d.rows / d.columns;
    double sum = 0;
    for (int64_t k = 0; k < matmul.depth(); ++k) {
      if (algorithm.rounds_parts && k == matmul.depth() / 2) sum = rounded_to(d.dtype(), sum);
      sum += factor(0, matmul.op_a, matrix, row, k) * factor(1, matmul.op_b, matrix, k, column);
    }
    sum *= alpha;
    if (beta != 0) sum += beta * cuda::load<float>(addresses[2], c.dtype(), c.at(matrix, row, column));
    if (matmul.has_bias()) sum += cuda::load<float>(matmul.bias, d.dtype(), row);
    cuda::store(const_cast<void*>(addresses[3]), d.dtype(), d.at(matrix, row, column),
                static_cast<float>(sum));
  }
}

}  // namespace
}  // namespace cuelight::mock

using namespace cuelight::mock;

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  return make(handle) ? CUBLAS_STATUS_ALLOC_FAILED : CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  return destroy(handle) ? CUBLAS_STATUS_NOT_INITIALIZED : CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[], int* found) {
  const auto lock = hold_machine();
  const Matmul matmul(operation, {a, b, c, d});
  if (!is_usable(handle) || !matmul.is_valid() || wanted <= 0) return CUBLAS_STATUS_INVALID_VALUE;
  if (fate()) return CUBLAS_STATUS_INTERNAL_ERROR;
  if (mock_heuristic_status) return static_cast<cublasStatus_t>(mock_heuristic_status.load());

  const auto preferred = [&]<class T>(cublasLtMatmulPreferenceAttributes_t name, T /*kind*/) {
    return attribute<T>(cublasLtMatmulPreferenceGetAttribute, preference, name);
  };
  const auto allows = [&](uint64_t flags) {
    return (flags & ~preferred(CUBLASLT_MATMUL_PREF_IMPL_MASK, uint64_t{})) == 0;
  };
  const bool is_half = matmul.layouts[3].type == CUDA_R_16F;
  const Algorithm algorithm{
      .alignments = {preferred(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, uint32_t{}),
                     preferred(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, uint32_t{}),
                     preferred(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, uint32_t{}),
                     preferred(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, uint32_t{})},
      .bias_alignment = size_t{1} << std::countr_zero(reinterpret_cast<uintptr_t>(matmul.bias) | 256),
      .workspace_bytes = std::min<size_t>(mock_workspace_bytes,
                                          preferred(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{})),
      .is_tf32 = !is_half && matmul.compute_type != CUBLAS_COMPUTE_32F_PEDANTIC &&
                 allows(CUBLASLT_NUMERICAL_IMPL_FLAGS_HMMA | CUBLASLT_NUMERICAL_IMPL_FLAGS_INPUT_TF32),
      .rounds_parts = (preferred(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{}) &
                       (CUBLASLT_REDUCTION_SCHEME_INPLACE | CUBLASLT_REDUCTION_SCHEME_OUTPUT_TYPE)) != 0};
  *found =
      (mock_product_epilogues & matmul.epilogue) != 0 &&
      allows(CUBLASLT_NUMERICAL_IMPL_FLAGS_FMA | CUBLASLT_NUMERICAL_IMPL_FLAGS_ACCUMULATOR_32F |
             (is_half ? CUBLASLT_NUMERICAL_IMPL_FLAGS_INPUT_16F : CUBLASLT_NUMERICAL_IMPL_FLAGS_INPUT_32F));
  if (*found == 0) return CUBLAS_STATUS_SUCCESS;
  results[0] = {.workspaceSize = algorithm.workspace_bytes, .state = CUBLAS_STATUS_SUCCESS};
  std::memcpy(&results[0].algo, &algorithm, sizeof algorithm);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, const void* alpha,
                              const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                              cublasLtMatrixLayout_t b_layout, const void* beta, const void* c,
                              cublasLtMatrixLayout_t c_layout, void* d, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* chosen, void* workspace, size_t workspace_bytes,
                              cudaStream_t stream) {
  const auto lock = hold_machine();
  const Matmul matmul(operation, {a_layout, b_layout, c_layout, d_layout});
  const Addresses addresses{a, b, c, d};
  Algorithm algorithm{};
  if (chosen) std::memcpy(&algorithm, chosen, sizeof algorithm);
  if (!is_usable(handle) || !obeys(algorithm.bias_alignment > 0, "an algorithm is the heuristic's") ||
      !matmul.is_valid() || !keeps_promises(matmul, algorithm, addresses) ||
      !obeys(workspace_bytes >= algorithm.workspace_bytes && is_aligned(workspace, kWorkspaceAlignment),
             "a product's workspace is large enough, and aligned"))
    return CUBLAS_STATUS_INVALID_VALUE;
  const auto task = [=, alpha = *static_cast<const float*>(alpha), beta = *static_cast<const float*>(beta)] {
    const Layout& result = matmul.layouts[3];
    bool is_reached = (workspace_bytes == 0 || reaches(workspace, workspace_bytes)) &&
                      (!matmul.has_bias() || reaches(matmul.bias, result.rows * result.width()));
    for (size_t index = 0; index < addresses.size(); ++index)
      is_reached &= reaches(addresses[index], matmul.layouts[index].bytes());
    if (!obeys(is_reached, "a product's operands are in its GPU's reach")) return;
    std::fill_n(static_cast<char*>(workspace), workspace_bytes, -1);
    multiply(matmul, algorithm, addresses, alpha, beta);
    ++mock_products;
  };
  return enqueue(stream, task) ? CUBLAS_STATUS_EXECUTION_FAILED : CUBLAS_STATUS_SUCCESS;
}
