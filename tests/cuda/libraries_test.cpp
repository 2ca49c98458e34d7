// What NVIDIA's real libraries can say about our calls with no GPU.
#include "cuda/cublas.h"
#include "cuda/cudnn.h"
#include "tests/cuda/support.h"

namespace ppap::test {
namespace {

// Written by hand from the card's data sheet, in the form that cuDNN saves device properties in.
constexpr const char* h100 = R"({
  "deviceName": "H100", "deviceVer": 900, "driverVer": 13000, "cudaDeviceId": 0, "pciDeviceId": 0,
  "isTccDriver": 0, "supportCoopLaunch": 1, "multiProcessorCount": 132, "warpSize": 32,
  "smClockRateKHz": 1980000, "memClockRateKHz": 2619000, "totalGlobalMem": 85017493504,
  "l2CacheSize": 52428800, "maxSharedMemoryPerBlock": 49152, "reservedSharedMemoryPerBlock": 1024,
  "maxSharedMemoryPerBlockOptin": 232448, "maxRegistersPerSM": 65536, "regsPerBlock": 65536,
  "maxCtasPerSM": 32, "maxThreadsPerSM": 2048, "maxThreadsPerBlock": 1024,
  "maxBlockSize": [1024, 1024, 64], "maxGridSize": [2147483647, 65535, 65535]})";

/// Only its layout is used.
View layout(DType type, const Shape& shape) {
  alignas(256) static char somewhere[1];
  return View::dense(somewhere, type, shape);
}

struct Layer {
  int64_t side, inputs, outputs, kernel;
  Window window;
};

}  // namespace

TEST_CASE("cuDNN has a deterministic, full-precision plan for an H100 at the models' shapes") {
  if (const std::string why = message_of(cuda::cudnn_version); why != "no error") SKIP(why);
  // A transposed convolution is listed as the convolution that it is the gradient of.
  const Layer layers[] = {
      {32, 256, 785, 4, {2, 1}},  {36, 256, 1041, 4, {2, 1}},  // heads of ViT-B and ViT-L
      {16, 256, 2065, 4, {2, 1}}, {64, 256, 256, 4, {2, 1}},   // of RN50; their last step
      {256, 3, 32, 3, {2, 1}},    {64, 64, 64, 3, {1, 1}},     // RN50's stem and first stage
      {16, 512, 512, 3, {1, 1}},  {16, 64, 276, 4, {2, 1}},    // its last stage; the tiny head
      {256, 3, 1024, 14, {14, 0}}};                            // patches that leave a margin
  using Result = cuda::Convolution::Result;
  for (const auto& [side, inputs, outputs, kernel, window] : layers) {
    const int64_t result_side = (side + 2 * window.padding - kernel) / window.stride + 1;
    for (const DType type : {DType::bf16, DType::f32}) {
      for (const Result result : {Result::y, Result::x, Result::filters}) {
        const cuda::Convolution c{result, layout(type, {64, side, side, inputs}),
                                  layout(type, {outputs, kernel, kernel, inputs}),
                                  layout(type, {64, result_side, result_side, outputs}), window};
        CHECK_MESSAGE(cuda::plan_for_described_card(c, h100) >= 0, std::string(name_of(type)), " ",
                      c.filters.shape.str(), ", result ", static_cast<int>(result));
      }
    }
  }
}

TEST_CASE("cuDNN itself refuses shapes that do not agree") {
  if (const std::string why = message_of(cuda::cudnn_version); why != "no error") SKIP(why);
  const cuda::Convolution c{cuda::Convolution::Result::y, layout(DType::f32, {2, 8, 8, 4}),
                            layout(DType::f32, {4, 3, 3, 4}), layout(DType::f32, {2, 8, 8, 4})};
  CHECK_CONTAINS(message_of([&] { cuda::plan_for_described_card(c, h100); }), "BAD_PARAM");
}

TEST_CASE("cuBLASLt accepts the type and size of every attribute that is set") {
  if (const std::string why = message_of(cuda::cublas_version); why != "no error") SKIP(why);
  const View x = layout(DType::bf16, {16448, 768}), w = layout(DType::bf16, {3072, 768});
  const View y = layout(DType::bf16, {16448, 3072}), dw = layout(DType::f32, w.shape);
  const View batch = layout(DType::f32, {64, 17, 17});
  CHECK_NOTHROW(cuda::describe_to_cublas({x, w.transposed(), y, layout(DType::bf16, {3072}), y}));
  CHECK_NOTHROW(cuda::describe_to_cublas({y.transposed(), x, dw, {}, dw}));
  CHECK_NOTHROW(cuda::describe_to_cublas({batch, batch.transposed(), batch}));
}

}  // namespace ppap::test

// Without a driver, NVIDIA's libraries leak as they fail to start. Our own host code is checked for
// leaks under emulation.
extern "C" int __lsan_is_turned_off() { return 1; }
