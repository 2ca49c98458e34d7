ppap_library(prompt
  SOURCES classifier.cpp evaluate.cpp learned_prompts.cpp model_file.cpp recipe.cpp train.cpp
  PUBLIC ppap::clip)
