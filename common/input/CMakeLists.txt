# Reading users' files, for imports and the demo.
add_library(hotrow_input STATIC
  byte_stream.cc
  cells.cc
  csv_records.cc
  input_file.cc
  scratch_file.cc
  text_decoder.cc
  text_lines.cc
)
target_link_libraries(hotrow_input PUBLIC hotrow_common PRIVATE PkgConfig::icu PkgConfig::zlib)
