ppap_test(core SOURCES autograd_test.cpp tensor_test.cpp training_test.cpp layering_test.cpp
  LIBRARIES ppap::nn)
