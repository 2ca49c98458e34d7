// Checks that each instruction in hardware.cuh does what its comment says. The same check runs on
// the tests' host models, so if it passes on a GPU, the models are right too.
#include "cuda/gpu.h"
#include "cuda/kernels/common.cuh"
#include "cuda/runtime.h"

namespace ppap::cuda {
namespace {

// Small integers, which bf16 and its products hold exactly. `element` fills [4 matrices, 8, 8].
PPAP_HOST_DEVICE float element(int matrix, int row, int column) {
  return matrix * 64 + row * 8 + column;
}
PPAP_HOST_DEVICE float left(int row, int k) { return (row * 7 + k * 3 + row * k) % 17 - 8; }
PPAP_HOST_DEVICE float right(int k, int column) {
  return (k * 5 + column * 11 + k * column) % 13 - 6;
}

/// What one lane got.
struct Findings {
  float packed[2], power, copied[8], zeroed[8], loaded[8], transposed[8], product[4];
};

void probe(Bf16* source, Findings* findings) {
  for_each(256, [=] __device__(int64_t i) { source[i] = Bf16(element(i / 64, i / 8 % 8, i % 8)); });
  const auto body = [=] __device__(int64_t) {
    Findings& mine = findings[lane()];
    const uint32_t pair = pack_bf16(1.01171875F, -3);  // a tie, which goes to the even 1.015625
    mine.packed[0] = low_bf16(pair), mine.packed[1] = high_bf16(pair);
    mine.power = fast_exp2(lane() - 16.0F);

    Bf16* row = static_cast<Bf16*>(shared_memory()) + 8 * lane();
    copy_async(row, source + 8 * lane(), true);
    copy_async(row + 256, source, false);
    wait_for_copies();
    __syncwarp();
    PPAP_EACH(i, 8) mine.copied[i] = row[i], mine.zeroed[i] = row[256 + i];

    uint32_t plain[4], turned[4], a[4];
    load_matrices<false>(plain, row);
    load_matrices<true>(turned, row);
    const int g = lane() / 4, k = lane() % 4 * 2;
    float c[4];
    PPAP_EACH(i, 4) {
      mine.loaded[2 * i] = low_bf16(plain[i]), mine.loaded[2 * i + 1] = high_bf16(plain[i]);
      mine.transposed[2 * i] = low_bf16(turned[i]),
                          mine.transposed[2 * i + 1] = high_bf16(turned[i]);
      a[i] = pack_bf16(left(g + i % 2 * 8, k + i / 2 * 8), left(g + i % 2 * 8, k + i / 2 * 8 + 1));
      c[i] = i;
    }
    multiply_tiles(c, a, pack_bf16(right(k, g), right(k + 1, g)),
                   pack_bf16(right(k + 8, g), right(k + 9, g)));
    PPAP_EACH(i, 4) mine.product[i] = c[i];
  };
  for_each<warp_size>(1, body, 512 * sizeof(Bf16));
}

}  // namespace

std::vector<std::string> misread_instructions() {
  Findings all[warp_size];
  const Scratch source(DType::bf16, {256}), findings(DType::u8, {sizeof all});
  probe(source.as<Bf16>(), findings.as<Findings>());
  runtime().download(findings.data, all, sizeof all)();

  std::vector<std::string> wrong;
  const auto expect = [&](const char* name, bool holds) {
    if (!holds && std::find(wrong.begin(), wrong.end(), name) == wrong.end()) wrong.push_back(name);
  };
  for (int lane = 0; lane < warp_size; ++lane) {
    const Findings& got = all[lane];
    const int g = lane / 4, k = lane % 4 * 2;
    expect("cvt.bf16x2", got.packed[0] == 1.015625F && got.packed[1] == -3);
    expect("ex2", std::abs(std::ldexp(got.power, 16 - lane) - 1) < 1e-6F);
    for (int i = 0; i < 8; ++i) {
      expect("cp.async", got.copied[i] == element(lane / 8, lane % 8, i) && got.zeroed[i] == 0);
      expect("ldmatrix", got.loaded[i] == element(i / 2, g, k + i % 2));
      expect("ldmatrix.trans", got.transposed[i] == element(i / 2, k + i % 2, g));
    }
    for (int i = 0; i < 4; ++i) {
      float sum = i;
      for (int j = 0; j < 16; ++j) sum += left(g + i / 2 * 8, j) * right(j, k + i % 2);
      expect("mma", got.product[i] == sum);
    }
  }
  return wrong;
}

}  // namespace ppap::cuda
