hotrow_test(examples_test
  SOURCES inference_test.cc ratings_file_test.cc recommender_test.cc
  LIBRARIES hotrow_recommender_parts hotrow_process PkgConfig::zlib)
set_source_files_properties(recommender_test.cc PROPERTIES
  COMPILE_DEFINITIONS HOTROW_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
add_dependencies(examples_test hotrow_inference hotrow_recommender)
