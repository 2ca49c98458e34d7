#include "cuda/cudnn.h"

#include <cudnn_graph.h>

#include <algorithm>
#include <bit>
#include <optional>

#include "cuda/libraries.h"
#include "cuda/runtime.h"
#include "tensor/error.h"

namespace ppap::cuda {
namespace {

constexpr int64_t largest_workspace = int64_t{1} << 30;

struct Api {
  const char* file = PPAP_LIBRARY_FILE("cudnn", CUDNN_MAJOR);
  PPAP_IMPORT(cudnnGetVersion);
  PPAP_IMPORT(cudnnGetErrorString);
  PPAP_IMPORT(cudnnCreate);
  PPAP_IMPORT(cudnnSetStream);
  PPAP_IMPORT(cudnnBackendCreateDescriptor);
  PPAP_IMPORT(cudnnBackendDestroyDescriptor);
  PPAP_IMPORT(cudnnBackendSetAttribute);
  PPAP_IMPORT(cudnnBackendGetAttribute);
  PPAP_IMPORT(cudnnBackendFinalize);
  PPAP_IMPORT(cudnnBackendExecute);
};

const Api& api() {
  static const Api loaded;
  return loaded;
}

void check(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  fail("cuDNN failed: {}. CUDNN_LOGLEVEL_DBG=2 explains, and PPAP_CUDA_OFF=cudnn runs without it",
       api().cudnnGetErrorString(status));
}

using Attribute = cudnnBackendAttributeName_t;

/// Everything in the interface is a descriptor: attributes are set, it is finalised, and then
/// attributes can be read. Copies share it, and it keeps those that it refers to alive.
class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type) {
    void* created = nullptr;
    check(api().cudnnBackendCreateDescriptor(type, &created));
    self_.reset(created, api().cudnnBackendDestroyDescriptor);
  }
  void* get() const { return self_.get(); }

  Descriptor& set(Attribute name, cudnnBackendAttributeType_t type, int64_t count, const void* at) {
    check(api().cudnnBackendSetAttribute(get(), name, type, count, at));
    return *this;
  }
  template <class T>
  Descriptor& set(Attribute name, cudnnBackendAttributeType_t type, T value) {
    return set(name, type, 1, &value);
  }
  Descriptor& set(Attribute name, std::initializer_list<int64_t> values) {
    return set(name, CUDNN_TYPE_INT64, values.size(), values.begin());
  }
  Descriptor& link(Attribute name, const Descriptor& other) {
    keep(other);
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, other.get());
  }
  void keep(const Descriptor& other) { kept_.push_back(std::make_shared<Descriptor>(other)); }

  bool finalizes() const { return api().cudnnBackendFinalize(get()) == CUDNN_STATUS_SUCCESS; }
  Descriptor& finalized() {
    check(api().cudnnBackendFinalize(get()));
    return *this;
  }

  /// How many values there are, or -1 if the library refuses. Up to `room` are written.
  int64_t read(Attribute name, cudnnBackendAttributeType_t type, int64_t room, void* at) const {
    int64_t count = 0;
    const cudnnStatus_t status =
        api().cudnnBackendGetAttribute(get(), name, type, room, &count, at);
    return status == CUDNN_STATUS_SUCCESS ? count : -1;
  }

 private:
  std::vector<std::shared_ptr<void>> kept_;  // first, so that they are destroyed last
  std::shared_ptr<void> self_;
};

/// The card that plans are for: a real one's handle, or else a description.
struct Card {
  cudnnHandle_t handle = nullptr;
  std::optional<Descriptor> described;
};

constexpr int64_t tensor_ids[] = {'x', 'w', 'y'};

int64_t alignment_of(const View& x) {
  return 1 << std::countr_zero(reinterpret_cast<uintptr_t>(x.data) | 16U);
}

/// The library lists axes as N, C, H, W whatever their order in memory.
Descriptor tensor_of(const View& x, int64_t id) {
  const int64_t n = x.shape[0], h = x.shape[1], w = x.shape[2], c = x.shape[3];
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE,
           x.dtype == DType::f32 ? CUDNN_DATA_FLOAT : CUDNN_DATA_BFLOAT16)
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, {n, c, h, w})
      .set(CUDNN_ATTR_TENSOR_STRIDES, {h * w * c, 1, w * c, c})
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, {id})
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, {alignment_of(x)})
      .finalized();
}

Descriptor operation_of(const Convolution& c) {
  struct Names {
    cudnnBackendDescriptorType_t operation;
    Attribute x, filters, y, window, alpha, beta;
  };
  static constexpr Names by_result[] = {
      {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
       CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
       CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
       CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
       CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
       CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA},
      {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
       CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
       CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
       CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
       CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
       CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA},
      {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
       CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
       CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
       CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
       CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
       CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
       CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA}};
  const Names& names = by_result[static_cast<int>(c.result)];
  const int64_t stride = c.window.stride, padding = c.window.padding;
  const Descriptor window =
      Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
          .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
          .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE,
               CUDNN_CROSS_CORRELATION)
          .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, {2})
          .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, {padding, padding})
          .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, {padding, padding})
          .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, {1, 1})
          .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, {stride, stride})
          .finalized();
  return Descriptor(names.operation)
      .link(names.x, tensor_of(c.x, tensor_ids[0]))
      .link(names.filters, tensor_of(c.filters, tensor_ids[1]))
      .link(names.y, tensor_of(c.y, tensor_ids[2]))
      .link(names.window, window)
      .set(names.alpha, CUDNN_TYPE_FLOAT, 1.0F)
      .set(names.beta, CUDNN_TYPE_FLOAT, 0.0F)
      .finalized();
}

/// False for an engine that gives different bits from run to run, or fewer than the type holds.
bool is_faithful(const Descriptor& configuration, DType type) {
  const Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  void* filled = engine.get();
  if (configuration.read(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &filled) <
      0)
    return false;
  constexpr int room = 32;  // a later library may know more notes than our header
  cudnnBackendNumericalNote_t notes[room];
  const int64_t count =
      engine.read(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, room, notes);
  return count >= 0 && std::none_of(notes, notes + count, [&](cudnnBackendNumericalNote_t note) {
           switch (note) {
             case CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC:
             case CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS:
             case CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION:
             case CUDNN_NUMERICAL_NOTE_FFT:
             case CUDNN_NUMERICAL_NOTE_WINOGRAD: return true;
             case CUDNN_NUMERICAL_NOTE_TENSOR_CORE: return type == DType::f32;  // that is TF32
             default: return false;
           }
         });
}

/// One way to run a convolution. Its plan is built when it is first wanted.
struct Candidate {
  Descriptor configuration;
  std::optional<Descriptor> plan;
  int64_t workspace = 0;

  bool builds(const Card& card) {
    if (plan) return true;
    Descriptor built(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    built.link(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration);
    if (card.described)
      built.link(CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP, *card.described);
    else
      built.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, card.handle);
    if (built.finalizes() &&
        built.read(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &workspace) >=
            0 &&
        workspace <= largest_workspace) {
      plan = built;
    }
    return plan.has_value();
  }
};

/// In the order of the library's own estimate, and then its general fallbacks.
std::vector<Candidate> candidates_for(const Convolution& c, const Card& card) {
  Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.link(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation_of(c));
  if (card.handle) graph.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, card.handle);
  if (!graph.finalizes()) return {};

  std::vector<Candidate> candidates;
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    Descriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    heuristics.link(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
        .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
    if (card.described) heuristics.link(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, *card.described);
    if (!heuristics.finalizes()) continue;

    // The library fills descriptors that the caller has made.
    const auto results = [&](int64_t room, void* at) {
      return heuristics.read(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, room,
                             at);
    };
    std::vector<Descriptor> configurations;
    std::vector<void*> handles;
    for (int64_t left = results(0, nullptr); left > 0; --left) {
      handles.push_back(configurations.emplace_back(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).get());
    }
    const int64_t room = handles.size();
    const int64_t count = room > 0 ? std::min(room, results(room, handles.data())) : 0;
    for (int64_t i = 0; i < count; ++i) {
      configurations[i].keep(heuristics);
      if (is_faithful(configurations[i], c.x.dtype)) candidates.push_back({configurations[i]});
    }
  }
  return candidates;
}

cudnnStatus_t execute(cudnnHandle_t handle, const Descriptor& plan, int64_t workspace_bytes,
                      const Convolution& c) {
  const Scratch workspace(DType::u8, {std::max<int64_t>(workspace_bytes, 1)});
  void* const addresses[] = {c.x.data, c.filters.data, c.y.data};
  Descriptor arguments(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  arguments.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, 3, tensor_ids)
      .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, 3, addresses)
      .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace.data)
      .finalized();
  return api().cudnnBackendExecute(handle, plan.get(), arguments.get());
}

std::string name_of(const Convolution& c) {
  constexpr const char* results[] = {"y", "dx", "dfilters"};
  const auto tensor = [](const View& x) {
    return fmt::format("{}@{}", x.shape.str(), alignment_of(x));
  };
  return fmt::format("cuDNN {} {} {} {} {} {} stride {} padding {}", api().cudnnGetVersion(),
                     results[static_cast<int>(c.result)], name_of(c.x.dtype), tensor(c.x),
                     tensor(c.filters), tensor(c.y), c.window.stride, c.window.padding);
}

}  // namespace

std::string cudnn_version() { return version_text(api().cudnnGetVersion()); }

int64_t plan_for_described_card(const Convolution& convolution, const std::string& json) {
  const Card card{.described = Descriptor(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR)
                                   .set(CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR,
                                        json.size(), json.data())
                                   .finalized()};
  for (Candidate& candidate : candidates_for(convolution, card)) {
    if (candidate.builds(card)) return candidate.workspace;
  }
  return -1;
}

struct Cudnn::State {
  Card card;
  std::map<std::string, std::vector<Candidate>> candidates;  // kept, since graphs use the plans
};

Cudnn::Cudnn() : state_(std::make_unique<State>()) {
  check(api().cudnnCreate(&state_->card.handle));
  check(api().cudnnSetStream(state_->card.handle, stream()));
}

Cudnn::~Cudnn() = default;

bool Cudnn::convolve(const Convolution& c) {
  const Card& card = state_->card;
  const std::string problem = name_of(c);
  if (!state_->candidates.contains(problem)) state_->candidates[problem] = candidates_for(c, card);
  std::vector<Candidate>& candidates = state_->candidates[problem];
  const auto run = [&](int i) {
    return execute(card.handle, *candidates[i].plan, candidates[i].workspace, c);
  };
  const double flops = 2.0 * c.y.size() * c.filters.shape.product(1);
  const int chosen = runtime().tuner.choose(problem, candidates.size(), flops, [&](int i) {
    return candidates[i].builds(card) && run(i) == CUDNN_STATUS_SUCCESS;
  });
  if (chosen == Tuner::none) return false;
  check(run(chosen));
  return true;
}

}  // namespace ppap::cuda
