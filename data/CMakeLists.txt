ppap_library(data SOURCES geometry.cpp PUBLIC ppap::tensor)
