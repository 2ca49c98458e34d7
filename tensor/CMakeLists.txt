find_package(fmt REQUIRED)
find_package(Threads REQUIRED)
ppap_library(tensor SOURCES file.cpp threads.cpp PUBLIC fmt::fmt Threads::Threads)
