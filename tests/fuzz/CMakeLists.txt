add_library(fuzzed_parsers STATIC parsers.cpp)
target_link_libraries(fuzzed_parsers PUBLIC ppap::pose)
ppap_test(fuzz SOURCES inputs_test.cpp LIBRARIES fuzzed_parsers)

# libFuzzer comes with Clang. Without it the entry point is only compiled.
add_library(fuzzer_entry OBJECT fuzzer.cpp)
target_link_libraries(fuzzer_entry PUBLIC fuzzed_parsers)
if(PPAP_SANITIZE MATCHES fuzzer-no-link)
  add_executable(fuzzer)
  target_link_libraries(fuzzer PRIVATE fuzzer_entry -fsanitize=fuzzer)
endif()
