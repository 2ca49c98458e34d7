ppap_test(pose SOURCES twin_test.cpp model_test.cpp LIBRARIES ppap::pose EMULATED)
ppap_test(pose_commands SOURCES train_test.cpp predict_test.cpp resume_test.cpp sizing_test.cpp
  LABEL pose LIBRARIES ppap::pose test_program)

add_test(NAME "pose: six kills leave the model and log as they were"
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  COMMAND tests/pose/kill_and_resume.sh $<TARGET_FILE:ppap> 6 --recipe tests/fixtures/pose/small.yaml
    --data tests/fixtures/pose/run-v1/generated.json --epochs 800 --device cpu --threads 1)
set_tests_properties("pose: six kills leave the model and log as they were" PROPERTIES LABELS pose)
