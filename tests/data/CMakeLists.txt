find_package(ZLIB REQUIRED)
ppap_test(data SOURCES inputs_test.cpp sampling_test.cpp labels_test.cpp scoring_test.cpp
  LIBRARIES ppap::data test_program ZLIB::ZLIB)
