#include "ppap/cli/command.h"

int main(int argc, char** argv) { return ppap::cli::run_program(argc, argv); }
