# Code that hands any bytes to our parsers. scripts/fuzz drives it with libFuzzer.
add_library(hotrow_fuzz_targets STATIC files.cc log.cc requests.cc targets.cc)
target_link_libraries(hotrow_fuzz_targets PUBLIC hotrow hotrow_service hotrow_settings)
target_compile_options(hotrow_fuzz_targets PRIVATE ${HOTROW_QUICK_BUILD})

hotrow_test(fuzz_test SOURCES fuzz_test.cc LIBRARIES hotrow_fuzz_targets)

if(HOTROW_SANITIZE MATCHES fuzzer)
  add_executable(hotrow_fuzz main.cc)
  target_link_libraries(hotrow_fuzz PRIVATE hotrow_fuzz_targets)
  target_link_options(hotrow_fuzz PRIVATE -fsanitize=fuzzer)
else()
  add_library(hotrow_fuzz_main OBJECT main.cc)
  target_link_libraries(hotrow_fuzz_main PRIVATE hotrow_fuzz_targets)
endif()
