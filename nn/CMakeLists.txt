ppap_library(nn
  SOURCES layers.cpp losses.cpp optimizer.cpp params.cpp schedule.cpp trainer.cpp transformer.cpp
  PUBLIC ppap::autograd)
