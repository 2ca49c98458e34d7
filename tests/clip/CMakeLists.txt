ppap_test(clip SOURCES checkpoint_test.cpp hub_test.cpp towers_test.cpp
  LIBRARIES ppap::clip test_program)
