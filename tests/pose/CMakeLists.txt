ppap_test(pose SOURCES twin_test.cpp model_test.cpp LIBRARIES ppap::pose)
ppap_test(pose_commands SOURCES train_test.cpp predict_test.cpp LABEL pose
  LIBRARIES ppap::pose test_program)
