ppap_library(nn
  SOURCES gradient_sharing.cpp layers.cpp losses.cpp optimizer.cpp params.cpp schedule.cpp
          trainer.cpp transformer.cpp
  PUBLIC ppap::autograd)
