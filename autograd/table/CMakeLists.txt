set(rows basic_rows.cpp product_rows.cpp norm_rows.cpp ${PROJECT_SOURCE_DIR}/nn/table_rows.cpp)
ppap_library(table SOURCES case.cpp checks.cpp peaks.cpp timing.cpp ${rows} PUBLIC ppap::nn)
# Rows only call ops, so optimising them would only cost build time.
set_source_files_properties(${rows} PROPERTIES COMPILE_OPTIONS -O0)
# The peak's sums must stay in registers, whatever the build type.
set_source_files_properties(peaks.cpp PROPERTIES COMPILE_OPTIONS -O2)
