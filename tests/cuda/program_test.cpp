// The ppap program, linked with the emulated GPU.
#include "tests/pose/animals.h"

namespace ppap::test {

TEST_CASE("doctor describes the GPU and checks its kernels") {
  const Json report = run_ppap({"doctor", "softmax", "--json"}).json();
  CHECK(report["found"]["GPU"].text() == "cuda:0 is usable");
  CHECK_CONTAINS(report["found"]["Cards"].text(), "Emulated GPU");
  CHECK(report["device"].text() == "cuda:0");
  CHECK(report["passed"].dump() == R"(["PTX", "softmax"])");
}

TEST_CASE("a request for a GPU that cannot be used is refused, with the reason") {
  const Outcome absent = run_ppap({"doctor", "--device", "cuda:7"});
  CHECK(absent.status == 2);
  CHECK_CONTAINS(absent.err, "there is no GPU 7");
  const Outcome mistyped = run_ppap({"doctor", "--device", "cuda"}, {"PPAP_CUDA_OFF=flash,grafs"});
  CHECK(mistyped.status == 2);
  CHECK_CONTAINS(mistyped.err, "'grafs'");
}

TEST_CASE("graphs do not change a run, and its model scores the same on the CPU") {
  const Animals animals(10, 3);  // batches of 4, 4 and 2
  const Words on_gpu{"--device", "cuda", "--precision", "f32", "--threads", "1", "--json"};
  const Json scores = run_ppap(animals.training("captured") + on_gpu).json();
  run_ppap(animals.training("eager") + on_gpu, {"PPAP_CUDA_OFF=graphs, cache"}).json();
  CHECK((text_of(animals / "captured/model.safetensors") ==
         text_of(animals / "eager/model.safetensors")));
  const Json on_cpu =
      ppap({"eval", animals / "captured", "--data", animals.data, "--precision", "f32"}).json();
  CHECK(scores["steps"].integer(0) == 9);
  CHECK(on_cpu["PCK"].number(-1) == scores["PCK"].number(-2));
}

}  // namespace ppap::test
