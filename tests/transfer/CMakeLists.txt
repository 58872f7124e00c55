hotrow_test(transfer_test
  SOURCES binary_formats_test.cc doubtful_files_test.cc export_test.cc import_test.cc
          text_formats_test.cc transfer_commands_test.cc
  LIBRARIES hotrow hotrow_process PkgConfig::zlib)
add_dependencies(transfer_test hotrow_cli)
target_compile_definitions(transfer_test PRIVATE HOTROW_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
