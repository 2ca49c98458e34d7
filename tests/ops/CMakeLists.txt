ppap_test(ops SOURCES table_test.cpp checks_test.cpp LIBRARIES ppap::table)
