#include "cuda/cublas.h"

#include <cublasLt.h>

#include <bit>
#include <optional>

#include "cuda/libraries.h"
#include "cuda/runtime.h"
#include "tensor/error.h"

namespace ppap::cuda {
namespace {

constexpr uint64_t workspace_bytes = 32 << 20;  // what NVIDIA advises for Hopper
constexpr int most_candidates = 8;

struct Api {
  const char* file = PPAP_LIBRARY_FILE("cublasLt", CUBLAS_VER_MAJOR);
  PPAP_IMPORT(cublasLtGetVersion);
  PPAP_IMPORT(cublasLtGetStatusString);
  PPAP_IMPORT(cublasLtCreate);
  PPAP_IMPORT(cublasLtMatmulDescCreate);
  PPAP_IMPORT(cublasLtMatmulDescSetAttribute);
  PPAP_IMPORT(cublasLtMatmulDescDestroy);
  PPAP_IMPORT(cublasLtMatrixLayoutCreate);
  PPAP_IMPORT(cublasLtMatrixLayoutSetAttribute);
  PPAP_IMPORT(cublasLtMatrixLayoutDestroy);
  PPAP_IMPORT(cublasLtMatmulPreferenceCreate);
  PPAP_IMPORT(cublasLtMatmulPreferenceSetAttribute);
  PPAP_IMPORT(cublasLtMatmulPreferenceDestroy);
  PPAP_IMPORT(cublasLtMatmulAlgoGetHeuristic);
  PPAP_IMPORT(cublasLtMatmul);
};

const Api& api() {
  static const Api loaded;
  return loaded;
}

void check(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail("cuBLASLt failed: {}. PPAP_CUDA_OFF=cublas runs without it",
       api().cublasLtGetStatusString(status));
}

/// The library is column-major, so to it a row-major X is X^T, and we ask for out^T = b^T a^T.
/// This is one operand as the library finds it in memory.
struct Matrix {
  DType dtype;
  int64_t rows, columns, leading;
  cublasOperation_t operation;  // that turns it into the operand's transpose
  int64_t batch_stride;
  uint32_t alignment;  // in bytes, of every column. More than 16 gains nothing

  std::string str() const {
    return fmt::format("{}:{}x{}{}/{}/{}@{}", name_of(dtype), rows, columns,
                       operation == CUBLAS_OP_T ? "t" : "", leading, batch_stride, alignment);
  }
};

Matrix matrix_of(const View& x) {
  Matrix m{x.dtype, x.shape[-1], x.shape[-2], x.strides[-2], CUBLAS_OP_N};
  // The stride of an axis of size 1 means nothing.
  const bool row_major =
      (m.rows == 1 || x.strides[-1] == 1) && (m.columns == 1 || m.leading >= m.rows);
  if (!row_major) m = {x.dtype, x.shape[-2], x.shape[-1], x.strides[-1], CUBLAS_OP_T};
  if (m.columns == 1) m.leading = m.rows;
  require(m.leading >= m.rows, "matmul: rows overlap in {} with strides {}", x.shape.str(),
          x.strides.str());
  m.batch_stride = x.shape.rank() == 3 && x.shape[0] > 1 ? x.strides[0] : 0;
  const uint64_t offsets = (m.leading | m.batch_stride) * size_of(x.dtype);
  m.alignment = 1U << std::countr_zero(reinterpret_cast<uintptr_t>(x.data) | offsets | 16U);
  return m;
}

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cublasStatus_t (*)(Handle)>;

template <class Handle, class... Args>
Owned<Handle> make(cublasStatus_t (*destroy)(Handle), auto create, Args... args) {
  Handle handle = nullptr;
  check(create(&handle, args...));
  return {handle, destroy};
}

Owned<cublasLtMatrixLayout_t> layout_of(const Matrix& m, int32_t batch) {
  auto layout =
      make(api().cublasLtMatrixLayoutDestroy, api().cublasLtMatrixLayoutCreate,
           m.dtype == DType::f32 ? CUDA_R_32F : CUDA_R_16BF, m.rows, m.columns, m.leading);
  const auto set = [&](cublasLtMatrixLayoutAttribute_t name, auto value) {
    check(api().cublasLtMatrixLayoutSetAttribute(layout.get(), name, &value, sizeof value));
  };
  set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, batch);
  set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, m.batch_stride);
  return layout;
}

/// D = op(A) op(B) + C + bias, in the library's names.
struct Problem {
  explicit Problem(const Product& p)
      : a(matrix_of(p.b)),
        b(matrix_of(p.a)),
        c(matrix_of(p.addend ? p.addend : p.out)),
        d(matrix_of(p.out)),
        batch(p.out.shape.rank() == 3 ? p.out.shape[0] : 1),
        name(fmt::format("cuBLASLt {} batch {} {} {} {}{}{}", api().cublasLtGetVersion(), batch,
                         a.str(), b.str(), d.str(), p.bias ? " bias" : "",
                         !p.addend                     ? ""
                         : p.addend.data == p.out.data ? " in place"
                                                       : " plus " + c.str())) {}
  Matrix a, b, c, d;
  int32_t batch;
  std::string name;
};

struct Plan {
  Plan(const Problem& p, const void* bias)
      : a(layout_of(p.a, p.batch)),
        b(layout_of(p.b, p.batch)),
        c(layout_of(p.c, p.batch)),
        d(layout_of(p.d, p.batch)) {
    set(CUBLASLT_MATMUL_DESC_TRANSA, int32_t{p.a.operation});
    set(CUBLASLT_MATMUL_DESC_TRANSB, int32_t{p.b.operation});
    if (bias) {
      set(CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t{CUBLASLT_EPILOGUE_BIAS});
      set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);  // the heuristics read its alignment
    }
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes);
    // A split sum is finished in f32 by a second kernel: it has a fixed order and rounds once.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
           uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, p.a.alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, p.b.alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, p.c.alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, p.d.alignment);
  }

  template <class T>
  void set(cublasLtMatmulDescAttributes_t name, T value) const {
    check(api().cublasLtMatmulDescSetAttribute(operation.get(), name, &value, sizeof(T)));
  }
  template <class T>
  void prefer(cublasLtMatmulPreferenceAttributes_t name, T value) const {
    check(api().cublasLtMatmulPreferenceSetAttribute(preference.get(), name, &value, sizeof(T)));
  }

  void find_candidates(cublasLtHandle_t handle) {
    cublasLtMatmulHeuristicResult_t results[most_candidates] = {};
    int count = 0;
    const cublasStatus_t status = api().cublasLtMatmulAlgoGetHeuristic(
        handle, operation.get(), a.get(), b.get(), c.get(), d.get(), preference.get(),
        most_candidates, results, &count);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED) return;
    check(status);
    for (int i = 0; i < count; ++i) {
      if (results[i].state == CUBLAS_STATUS_SUCCESS) candidates.push_back(results[i].algo);
    }
  }

  Owned<cublasLtMatrixLayout_t> a, b, c, d;
  // CUBLAS_COMPUTE_32F keeps all of an f32's bits: TF32 is a compute type of its own.
  Owned<cublasLtMatmulDesc_t> operation =
      make(api().cublasLtMatmulDescDestroy, api().cublasLtMatmulDescCreate, CUBLAS_COMPUTE_32F,
           CUDA_R_32F);
  Owned<cublasLtMatmulPreference_t> preference =
      make(api().cublasLtMatmulPreferenceDestroy, api().cublasLtMatmulPreferenceCreate);
  std::vector<cublasLtMatmulAlgo_t> candidates;
};

}  // namespace

std::string cublas_version() { return version_text(api().cublasLtGetVersion()); }

void describe_to_cublas(const Product& product) { Plan(Problem(product), product.bias.data); }

struct Cublas::State {
  cublasLtHandle_t handle = nullptr;
  void* workspace = nullptr;
  std::map<std::string, Plan> plans;
};

Cublas::Cublas() : state_(std::make_unique<State>()) {
  check(api().cublasLtCreate(&state_->handle));
  check(cudaMalloc(&state_->workspace, workspace_bytes), "allocating cuBLASLt's workspace");
}

Cublas::~Cublas() = default;

bool Cublas::multiply(const Product& p) {
  const Problem problem(p);
  const auto [entry, is_new] = state_->plans.try_emplace(problem.name, problem, p.bias.data);
  Plan& plan = entry->second;
  if (is_new) plan.find_candidates(state_->handle);
  if (p.bias) plan.set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, p.bias.data);

  const auto run = [&](int candidate, void* out) {
    const float one = 1, beta = p.addend ? 1 : 0;
    const bool in_place = !p.addend || p.addend.data == p.out.data;
    return api().cublasLtMatmul(
        state_->handle, plan.operation.get(), &one, p.b.data, plan.a.get(), p.a.data, plan.b.get(),
        &beta, in_place ? out : p.addend.data, in_place ? plan.d.get() : plan.c.get(), out,
        plan.d.get(), &plan.candidates[candidate], state_->workspace, workspace_bytes, stream());
  };
  std::optional<Scratch> trial_out;  // `out` may hold the addend
  const double flops = 2.0 * p.out.size() * p.a.shape[-1];
  const int chosen =
      runtime().tuner.choose(problem.name, plan.candidates.size(), flops, [&](int i) {
        if (!trial_out) trial_out.emplace(p.out.dtype, p.out.shape);
        return run(i, trial_out->data) == CUBLAS_STATUS_SUCCESS;
      });
  if (chosen == Tuner::none) return false;
  check(run(chosen, p.out.data));
  return true;
}

}  // namespace ppap::cuda
