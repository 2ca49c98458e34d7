ppap_test(core SOURCES autograd_test.cpp tensor_test.cpp training_test.cpp source_tree_test.cpp
  LIBRARIES ppap::nn)
