// A stand-in for cuDNN's graph interface, for graphs of one convolution.
#include <cudnn_graph.h>

#include <algorithm>

#include "tests/cuda/emulation/libraries.h"

struct cudnnContext {
  cudaStream_t stream = nullptr;
};

namespace ppap::emulation {
namespace {

// The engines on offer, in order. The back end has to pass over the first two, and for f32 the
// third as well.
enum Engine : uint8_t { atomics, unbuildable, tensor_cores, plain, engine_count };
constexpr int64_t workspace_bytes = 131;

struct Descriptor : Attributes {
  /// The sanitizer sees it if this has been destroyed.
  const Descriptor& linked(int name) const {
    const Descriptor& other = *get<Descriptor*>(name);
    require(other.finalized, "cuDNN: attribute {} is not finalised", name);
    return other;
  }

  cudnnBackendDescriptorType_t type;
  bool finalized = false;
  Engine engine = plain;
  const Descriptor* graph = nullptr;  // of an engine configuration
};

Descriptor& descriptor_of(void* handle) { return *static_cast<Descriptor*>(handle); }

/// Axes are N, C, H, W.
struct Image {
  Image(const Descriptor& tensor, const Descriptor& arguments)
      : sizes(tensor.list<int64_t>(CUDNN_ATTR_TENSOR_DIMENSIONS)),
        strides(tensor.list<int64_t>(CUDNN_ATTR_TENSOR_STRIDES)) {
    const auto ids = arguments.list<int64_t>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
    const auto id = std::ranges::find(ids, tensor.get<int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID));
    at = {arguments.list<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS).at(id - ids.begin()),
          tensor.get<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE) == CUDNN_DATA_BFLOAT16};
    require_device_range(at.data, (offset(count() - 1) + 1) * at.size(), "a cuDNN tensor");
    const auto alignment = tensor.get<int64_t>(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT);
    require(reinterpret_cast<uintptr_t>(at.data) % alignment == 0, "cuDNN: a tensor is unaligned");
  }
  int64_t count() const { return sizes[0] * sizes[1] * sizes[2] * sizes[3]; }
  /// Of element `i` in the order N, H, W, C.
  int64_t offset(int64_t i) const {
    int64_t sum = 0;
    for (const int axis : {1, 3, 2, 0}) sum += i % sizes[axis] * strides[axis], i /= sizes[axis];
    return sum;
  }
  int64_t pixel(int64_t n, int64_t y, int64_t x) const {
    return ((n * sizes[2] + y) * sizes[3] + x) * sizes[1];
  }

  std::vector<int64_t> sizes, strides;
  Elements at;
};

struct Convolution {
  std::vector<Image> images;  // x, filters, y
  int result;                 // which of them
  std::vector<int64_t> stride, padding;

  void operator()() const {
    std::vector<double> values[3];
    for (int t = 0; t < 3; ++t) {
      values[t].resize(images[t].count());
      for (size_t i = 0; i < values[t].size() && t != result; ++i) {
        values[t][i] = images[t].at[images[t].offset(i)];
      }
    }
    const auto &x = images[0], &w = images[1], &y = images[2];
    const int64_t inputs = x.sizes[1], outputs = y.sizes[1], taps = w.sizes[2] * w.sizes[3];
    for (int64_t p = 0; p < y.count() / outputs; ++p) {
      const int64_t n = p / y.sizes[3] / y.sizes[2];
      for (int64_t tap = 0; tap < taps; ++tap) {
        const int64_t row = p / y.sizes[3] % y.sizes[2] * stride[0] - padding[0] + tap / w.sizes[3];
        const int64_t column = p % y.sizes[3] * stride[1] - padding[1] + tap % w.sizes[3];
        if (row < 0 || row >= x.sizes[2] || column < 0 || column >= x.sizes[3]) continue;
        double* xs = &values[0][x.pixel(n, row, column)];
        for (int64_t k = 0; k < outputs; ++k) {
          double *ws = &values[1][(k * taps + tap) * inputs], &out = values[2][p * outputs + k];
          if (result == 0) add_scaled(xs, out, ws, inputs);
          if (result == 1) add_scaled(ws, out, xs, inputs);
          if (result == 2) out += dot(xs, ws, inputs);
        }
      }
    }
    for (size_t i = 0; i < values[result].size(); ++i) {
      images[result].at.put(images[result].offset(i), values[result][i]);
    }
  }
};

cudnnStatus_t execute(cudnnHandle_t handle, void* plan, void* pack) {
  const Descriptor& arguments = descriptor_of(pack);
  require(descriptor_of(plan).finalized && arguments.finalized, "cuDNN: not finalised");
  const Descriptor& choice = descriptor_of(plan).linked(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
  const Descriptor& op = choice.graph->linked(CUDNN_ATTR_OPERATIONGRAPH_OPS);
#define NAME(suffix) CUDNN_ATTR_OPERATION_CONVOLUTION_##suffix
  const int names[3][6] = {
      {NAME(BWD_DATA_DX), NAME(BWD_DATA_W), NAME(BWD_DATA_DY), NAME(BWD_DATA_CONV_DESC),
       NAME(BWD_DATA_ALPHA), NAME(BWD_DATA_BETA)},
      {NAME(BWD_FILTER_X), NAME(BWD_FILTER_DW), NAME(BWD_FILTER_DY), NAME(BWD_FILTER_CONV_DESC),
       NAME(BWD_FILTER_ALPHA), NAME(BWD_FILTER_BETA)},
      {NAME(FORWARD_X), NAME(FORWARD_W), NAME(FORWARD_Y), NAME(FORWARD_CONV_DESC),
       NAME(FORWARD_ALPHA), NAME(FORWARD_BETA)}};
#undef NAME
  const int result = op.type == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR ? 0
                     : op.type == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR
                         ? 1
                         : 2;
  const Descriptor& window = op.linked(names[result][3]);
  Convolution run{.result = result,
                  .stride = window.list<int64_t>(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES),
                  .padding = window.list<int64_t>(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS)};
  for (int t = 0; t < 3; ++t) run.images.emplace_back(op.linked(names[result][t]), arguments);

  const auto &x = run.images[0], &w = run.images[1], &y = run.images[2];
  const auto after = window.list<int64_t>(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS);
  for (int i = 0; i < 2; ++i) {
    const int64_t room = x.sizes[2 + i] + run.padding[i] + after[i] - w.sizes[2 + i];
    require(y.sizes[2 + i] == room / run.stride[i] + 1 && y.sizes[0] == x.sizes[0] &&
                w.sizes[0] == y.sizes[1] && w.sizes[1] == x.sizes[1],
            "cuDNN: the shapes do not agree");
  }
  require(x.at.narrow == w.at.narrow && x.at.narrow == y.at.narrow, "cuDNN: mixed types");
  require(window.get<int>(CUDNN_ATTR_CONVOLUTION_CONV_MODE) == CUDNN_CROSS_CORRELATION &&
              op.get<float>(names[result][4]) == 1 && op.get<float>(names[result][5]) == 0,
          "cuDNN: only a plain cross-correlation is emulated");
  require(choice.engine == plain || (choice.engine == tensor_cores && x.at.narrow),
          "cuDNN: the engine uses atomics or TF32");
  void* workspace = arguments.get<void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE);
  require_device_range(workspace, workspace_bytes, "the workspace");
  enqueue(handle->stream, [=] { memset(workspace, 0xff, workspace_bytes), run(); });
  ++counts.convolutions;
  counts.library_bytes += (x.count() + w.count() + y.count()) * x.at.size();
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t set(void* handle, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                  int64_t count, const void* values) {
  require(!descriptor_of(handle).finalized, "cuDNN: a finalised descriptor cannot change");
  const bool long_words = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_VOID_PTR ||
                          type == CUDNN_TYPE_HANDLE || type == CUDNN_TYPE_BACKEND_DESCRIPTOR;
  descriptor_of(handle).set(name, values, count * (long_words ? 8 : 4));
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t get(void* handle, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t,
                  int64_t room, int64_t* count, void* values) {
  const Descriptor& self = descriptor_of(handle);
  require(self.finalized, "cuDNN: only a finalised descriptor can be read");
  const auto fill = [&](int i, Engine engine, const Descriptor* graph) {
    Descriptor& made = descriptor_of(static_cast<void**>(values)[i]);
    made.finalized = true, made.engine = engine, made.graph = graph;
  };
  *count = 1;
  if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS) {
    const bool main_list = self.get<int>(CUDNN_ATTR_ENGINEHEUR_MODE) == CUDNN_HEUR_MODE_A;
    *count = controls.libraries_refuse || !main_list ? 0 : engine_count;
    for (int i = 0; i < std::min(room, *count); ++i) {
      fill(i, Engine(i), &self.linked(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH));
    }
  } else if (name == CUDNN_ATTR_ENGINECFG_ENGINE) {
    fill(0, self.engine, self.graph);
  } else if (name == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE) {
    constexpr cudnnBackendNumericalNote_t notes[] = {
        CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC, CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP,
        CUDNN_NUMERICAL_NOTE_TENSOR_CORE, CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP};
    *static_cast<cudnnBackendNumericalNote_t*>(values) = notes[self.engine];
  } else {
    require(name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, "cuDNN: an unknown attribute");
    *static_cast<int64_t*>(values) = workspace_bytes;
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t finalize(void* handle) {
  Descriptor& self = descriptor_of(handle);
  self.finalized = self.type != CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR ||
                   self.linked(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).engine != unbuildable;
  return self.finalized ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_SUPPORTED;
}

}  // namespace

Functions cudnn_functions() {
  return {
      STAND_IN(cudnnGetVersion, []() -> size_t { return 0; }),
      STAND_IN(cudnnGetErrorString, [](auto) { return "not supported"; }),
      STAND_IN(cudnnCreate,
               [](auto* made) { return *made = new cudnnContext, CUDNN_STATUS_SUCCESS; }),
      STAND_IN(cudnnSetStream,
               [](auto handle, auto on) { return handle->stream = on, CUDNN_STATUS_SUCCESS; }),
      STAND_IN(cudnnBackendCreateDescriptor,
               [](auto type, void** made) {
                 return *made = new Descriptor{{}, type}, CUDNN_STATUS_SUCCESS;
               }),
      STAND_IN(cudnnBackendDestroyDescriptor,
               [](void* handle) { return delete &descriptor_of(handle), CUDNN_STATUS_SUCCESS; }),
      STAND_IN(cudnnBackendSetAttribute, set),
      STAND_IN(cudnnBackendGetAttribute, get),
      STAND_IN(cudnnBackendFinalize, finalize),
      STAND_IN(cudnnBackendExecute, execute)};
}

}  // namespace ppap::emulation
