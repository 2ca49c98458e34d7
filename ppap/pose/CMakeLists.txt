# The recipes are built into the program as {"name", "text"} pairs.
file(GLOB recipes CONFIGURE_DEPENDS recipes/*.yaml)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${recipes})
set(entries "")
foreach(recipe ${recipes})
  cmake_path(GET recipe STEM name)
  file(READ ${recipe} text)
  string(APPEND entries "{\"${name}\", R\"yaml(${text})yaml\"},\n")
endforeach()
file(CONFIGURE OUTPUT recipes.inc CONTENT "@entries@" @ONLY)

ppap_library(pose
  SOURCES batches.cpp clamp_checkpoint.cpp context_decoder.cpp distribution.cpp fine_tune.cpp
    fusion.cpp heatmap_head.cpp learner.cpp losses.cpp model_config.cpp model_file.cpp network.cpp
    predictor.cpp recipe.cpp sizing.cpp track.cpp training.cpp
  PUBLIC ppap::prompt ppap::clip ppap::data ppap::common ppap::nn)
target_include_directories(ppap_pose PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
