// A stand-in for cuBLASLt: column-major products, with every layout, range and alignment checked.
#include <cublasLt.h>

#include "tests/cuda/emulation/libraries.h"

namespace ppap::emulation {
namespace {

Attributes& attributes_of(void* descriptor) { return *static_cast<Attributes*>(descriptor); }

template <class Handle>
Attributes& create(Handle* handle) {
  *handle = reinterpret_cast<Handle>(new Attributes);
  return attributes_of(*handle);
}
const auto destroy = [](auto handle) {
  delete &attributes_of(handle);
  return CUBLAS_STATUS_SUCCESS;
};
const auto set = [](auto handle, auto name, const void* value, size_t bytes) {
  attributes_of(handle).set(name, value, bytes);
  return CUBLAS_STATUS_SUCCESS;
};

struct Matrix {
  Matrix(const void* data, cublasLtMatrixLayout_t layout) {
    const Attributes& a = attributes_of(layout);
    at = {data, a.get<cudaDataType>(CUBLASLT_MATRIX_LAYOUT_TYPE) == CUDA_R_16BF};
    rows = a.get<uint64_t>(CUBLASLT_MATRIX_LAYOUT_ROWS);
    columns = a.get<uint64_t>(CUBLASLT_MATRIX_LAYOUT_COLS);
    leading = a.get<int64_t>(CUBLASLT_MATRIX_LAYOUT_LD);
    batch = a.get<int32_t>(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 1);
    batch_stride = a.get<int64_t>(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, 0);
  }
  int64_t bytes() const { return batch * rows * columns * at.size(); }
  void check(const char* name, uint64_t alignment) const {
    require(leading >= rows, "cuBLASLt: {}'s leading dimension is too small", name);
    require_device_range(at.data, (index(batch - 1, rows - 1, columns - 1) + 1) * at.size(), name);
    require(reinterpret_cast<uintptr_t>(at.data) % alignment == 0,
            "cuBLASLt: {} is less aligned than the heuristics were told", name);
  }
  void apply(int32_t operation) {
    transposed = operation == CUBLAS_OP_T;
    if (transposed) std::swap(rows, columns);
  }
  int64_t index(int64_t entry, int64_t row, int64_t column) const {
    return entry * batch_stride + (transposed ? row * leading + column : column * leading + row);
  }

  Elements at;
  int64_t rows, columns, leading, batch, batch_stride;
  bool transposed = false;
};

/// What an algorithm's opaque words hold.
struct Algorithm {
  uint64_t alignments[4], workspace, pieces_of_work;  // with no work, it is not supported
};

cublasStatus_t suggest(cublasLtHandle_t, cublasLtMatmulDesc_t, cublasLtMatrixLayout_t,
                       cublasLtMatrixLayout_t, cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                       cublasLtMatmulPreference_t preference, int room,
                       cublasLtMatmulHeuristicResult_t* results, int* count) {
  const Attributes& wishes = attributes_of(preference);
  require(!(wishes.get<uint32_t>(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, 7) &
            ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE),
          "cuBLASLt: partial sums may be rounded to the output's type");
  Algorithm algorithm{.workspace = wishes.get<uint64_t>(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)};
  for (int i = 0; i < 4; ++i) {
    algorithm.alignments[i] =
        wishes.get<uint32_t>(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + i, 256);
  }
  // One that fails when it is run, a slow one, and a fast one.
  *count = controls.libraries_refuse ? 0 : std::min(room, 3);
  for (int i = 0; i < *count; ++i) {
    algorithm.pieces_of_work = (3 - i) % 3;
    results[i] = {.state = CUBLAS_STATUS_SUCCESS};
    memcpy(&results[i].algo, &algorithm, sizeof algorithm);
  }
  return CUBLAS_STATUS_SUCCESS;
}

void compute(const Matrix& a, const Matrix& b, const Matrix& c, const Matrix& d, Elements bias,
             float alpha, float beta) {
  const int64_t m = d.rows, depth = a.columns;
  std::vector<double> left(m * depth), sums(m);
  for (int64_t entry = 0; entry < d.batch; ++entry) {
    for (int64_t i = 0; i < m * depth; ++i) left[i] = a.at[a.index(entry, i % m, i / m)];
    for (int64_t column = 0; column < d.columns; ++column) {
      sums.assign(m, 0);
      for (int64_t k = 0; k < depth; ++k) {
        add_scaled(sums.data(), b.at[b.index(entry, k, column)], &left[k * m], m);
      }
      for (int64_t row = 0; row < m; ++row) {
        const float old = beta != 0 ? beta * c.at[c.index(entry, row, column)] : 0;
        d.at.put(d.index(entry, row, column),
                 alpha * sums[row] + old + (bias.data ? bias[row] : 0));
      }
    }
  }
}

cublasStatus_t multiply(cublasLtHandle_t, cublasLtMatmulDesc_t operation, const void* alpha,
                        const void* a_data, cublasLtMatrixLayout_t a_layout, const void* b_data,
                        cublasLtMatrixLayout_t b_layout, const void* beta, const void* c_data,
                        cublasLtMatrixLayout_t c_layout, void* d_data,
                        cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* chosen,
                        void* workspace, size_t workspace_bytes, cudaStream_t stream) {
  Algorithm algorithm;
  memcpy(&algorithm, chosen, sizeof algorithm);
  if (algorithm.pieces_of_work == 0) return CUBLAS_STATUS_NOT_SUPPORTED;
  Matrix a(a_data, a_layout), b(b_data, b_layout), c(c_data, c_layout), d(d_data, d_layout);
  if (controls.swap_leading_dimensions) std::swap(a.leading, b.leading);
  a.check("A", algorithm.alignments[0]);
  b.check("B", algorithm.alignments[1]);
  c.check("C", algorithm.alignments[2]);
  d.check("D", algorithm.alignments[3]);
  const Attributes& options = attributes_of(operation);
  a.apply(options.get<int32_t>(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_N));
  b.apply(options.get<int32_t>(CUBLASLT_MATMUL_DESC_TRANSB, CUBLAS_OP_N));
  require(a.rows == d.rows && a.columns == b.rows && b.columns == d.columns && c.rows == d.rows &&
              c.columns == d.columns && a.batch == d.batch && b.batch == d.batch &&
              c.batch == d.batch,
          "cuBLASLt: the shapes do not agree");
  require(a.at.narrow == b.at.narrow && c.at.narrow == d.at.narrow && a.at.narrow >= d.at.narrow,
          "cuBLASLt: no such combination of types");
  require(a_data != d_data && b_data != d_data && (c_data != d_data || c_layout == d_layout),
          "cuBLASLt: only C may be D, and then with the same layout");
  require(
      workspace_bytes >= algorithm.workspace && reinterpret_cast<uintptr_t>(workspace) % 256 == 0,
      "cuBLASLt: the workspace is small or unaligned");
  require_device_range(workspace, workspace_bytes, "the workspace");

  Elements bias{nullptr, d.at.narrow};
  const auto epilogue = options.get<uint32_t>(CUBLASLT_MATMUL_DESC_EPILOGUE, 1);
  if (epilogue != CUBLASLT_EPILOGUE_DEFAULT) {
    bias.data = options.get<void*>(CUBLASLT_MATMUL_DESC_BIAS_POINTER);
    require(epilogue == CUBLASLT_EPILOGUE_BIAS && reinterpret_cast<uintptr_t>(bias.data) % 16 == 0,
            "cuBLASLt: an unknown epilogue, or an unaligned bias");
    require_device_range(bias.data, d.rows * bias.size(), "the bias");
  }
  for (uint64_t idle = 1; idle < algorithm.pieces_of_work; ++idle) enqueue(stream, [] {});
  enqueue(stream,
          [=, alpha = *static_cast<const float*>(alpha), beta = *static_cast<const float*>(beta)] {
            compute(a, b, c, d, bias, alpha, beta);
          });
  ++counts.products;
  counts.library_bytes +=
      a.bytes() + b.bytes() + (*static_cast<const float*>(beta) != 0 ? 2 : 1) * d.bytes();
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t create_operation(cublasLtMatmulDesc_t* made, cublasComputeType_t compute_type,
                                cudaDataType_t scale_type) {
  require(compute_type == CUBLAS_COMPUTE_32F && scale_type == CUDA_R_32F,
          "cuBLASLt: the arithmetic is not plain f32");
  create(made);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t create_layout(cublasLtMatrixLayout_t* made, cudaDataType type, uint64_t rows,
                             uint64_t columns, int64_t leading) {
  Attributes& layout = create(made);
  layout.set(CUBLASLT_MATRIX_LAYOUT_TYPE, &type, sizeof type);
  layout.set(CUBLASLT_MATRIX_LAYOUT_ROWS, &rows, sizeof rows);
  layout.set(CUBLASLT_MATRIX_LAYOUT_COLS, &columns, sizeof columns);
  layout.set(CUBLASLT_MATRIX_LAYOUT_LD, &leading, sizeof leading);
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace

Functions cublas_functions() {
  const auto create_empty = [](auto* made) { return create(made), CUBLAS_STATUS_SUCCESS; };
  return {STAND_IN(cublasLtGetVersion, []() -> size_t { return 0; }),
          STAND_IN(cublasLtGetStatusString, [](auto) { return "not supported"; }),
          STAND_IN(cublasLtCreate, create_empty),
          STAND_IN(cublasLtMatmulDescCreate, create_operation),
          STAND_IN(cublasLtMatmulDescSetAttribute, set),
          STAND_IN(cublasLtMatmulDescDestroy, destroy),
          STAND_IN(cublasLtMatrixLayoutCreate, create_layout),
          STAND_IN(cublasLtMatrixLayoutSetAttribute, set),
          STAND_IN(cublasLtMatrixLayoutDestroy, destroy),
          STAND_IN(cublasLtMatmulPreferenceCreate, create_empty),
          STAND_IN(cublasLtMatmulPreferenceSetAttribute, set),
          STAND_IN(cublasLtMatmulPreferenceDestroy, destroy),
          STAND_IN(cublasLtMatmulAlgoGetHeuristic, suggest),
          STAND_IN(cublasLtMatmul, multiply)};
}

}  // namespace ppap::emulation
