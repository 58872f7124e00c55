# Import and export.
add_library(hotrow_transfer STATIC
  array_source.cc
  csv_layout.cc
  csv_records.cc
  csv_source.cc
  dumps.cc
  export.cc
  formats.cc
  import.cc
  input_file.cc
  key_source.cc
  npy.cc
  row_sink.cc
  safetensors.cc
  stored_array.cc
  table_loader.cc
  text_cells.cc
  text_lines.cc
  word2vec.cc
)
target_link_libraries(hotrow_transfer PUBLIC hotrow_client PRIVATE nlohmann_json::nlohmann_json)
