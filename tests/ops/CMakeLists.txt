ppap_test(ops SOURCES table_test.cpp checks_test.cpp int8_test.cpp shapes_test.cpp
  LIBRARIES ppap::table)
