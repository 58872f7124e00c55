pkg_check_modules(hiredis IMPORTED_TARGET hiredis)

# The GPU bundle is built without the CPU benchmarks' peers.
if(hiredis_FOUND)
  add_executable(hotrow_bench
    checkpoint.cc
    cluster_changes.cc
    cluster_costs.cc
    loopback_lookup.cc
    main.cc
    memory_lookup.cc
    report.cc
    serving.cc
    serving_failover.cc
    serving_hit_rate.cc
    serving_updates.cc
    ssd.cc
    training.cc
    updater.cc
    workload.cc
  )
  target_link_libraries(hotrow_bench PRIVATE
    hotrow hotrow_service hotrow_process absl::flat_hash_set absl::random_distributions
    PkgConfig::hiredis nlohmann_json::nlohmann_json)
  add_dependencies(hotrow_bench hotrow_cli)
  if(HOTROW_TESTS)
    add_test(NAME Benchmarks.RunAndCheckTheirRows COMMAND hotrow_bench --smoke)
  endif()
endif()

add_subdirectory(gpu)
