#include "cuda/gpu.h"
#include "ppap/cli/command.h"

int main(int argc, char** argv) {
#ifdef PPAP_WITH_CUDA
  ppap::cuda::enable();
#endif
  return ppap::cli::run_program(argc, argv);
}
