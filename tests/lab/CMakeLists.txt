ppap_test(lab SOURCES video_test.cpp model_test.cpp LIBRARIES ppap::report test_program)
