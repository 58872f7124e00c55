add_library(hotrow_fake_cluster STATIC fake_cluster.cc)
target_link_libraries(hotrow_fake_cluster PUBLIC hotrow_common PRIVATE hotrow_service)
target_compile_options(hotrow_fake_cluster PRIVATE ${HOTROW_QUICK_BUILD})

hotrow_test(client_test
  SOURCES
    dtypes_test.cc
    fill_guard_test.cc
    gloo_pair_test.cc
    gloo_test.cc
    interrupt_test.cc
    jobs_test.cc
    late_writes_test.cc
    memory_test.cc
    model_test.cc
    passes_test.cc
    remote_test.cc
    routing_test.cc
    stall_free_clock_test.cc
    store_test.cc
    ttl_test.cc
  LIBRARIES hotrow hotrow_fake_cluster hotrow_service hotrow_process)
add_dependencies(client_test hotrow_cli)
