# Import and export.
add_library(hotrow_transfer STATIC
  array_source.cc
  csv_doubts.cc
  csv_layout.cc
  csv_sample.cc
  csv_source.cc
  dump_metadata.cc
  dumps.cc
  export.cc
  formats.cc
  import.cc
  key_census.cc
  key_source.cc
  npy.cc
  row_sink.cc
  safetensors.cc
  stored_array.cc
  table_loader.cc
  text_cells.cc
  word2vec.cc
)
target_link_libraries(hotrow_transfer
  PUBLIC hotrow_client
  PRIVATE absl::flat_hash_set hotrow_input nlohmann_json::nlohmann_json)
