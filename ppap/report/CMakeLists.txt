ppap_library(report SOURCES html.cpp report.cpp PUBLIC ppap::pose)
