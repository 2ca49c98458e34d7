ppap_test(prompt SOURCES classifier_test.cpp command_test.cpp LIBRARIES ppap::prompt test_program
  EMULATED)
