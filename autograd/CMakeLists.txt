ppap_library(autograd
  SOURCES engine.cpp gradcheck.cpp profiler.cpp ops/attention.cpp ops/elementwise.cpp ops/image.cpp
          ops/layout.cpp ops/matmul.cpp ops/norm.cpp ops/reduce.cpp
  PUBLIC ppap::tensor)
add_subdirectory(table)
