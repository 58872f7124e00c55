add_library(hotrow_cluster_checks STATIC cluster_checks.cc counting_load.cc)
target_link_libraries(hotrow_cluster_checks
  PUBLIC hotrow hotrow_etcd hotrow_process hotrow_service GTest::gmock)
target_compile_options(hotrow_cluster_checks PRIVATE ${HOTROW_QUICK_BUILD})

hotrow_test(cluster_test
  SOURCES
    compact_tables_test.cc
    embedded_nodes_test.cc
    etcd_map_store_test.cc
    expiring_rows_test.cc
    map_json_test.cc
    placement_test.cc
  LIBRARIES hotrow_cluster_checks)

add_library(hotrow_faulty_disk MODULE faulty_disk.cc)
target_link_libraries(hotrow_faulty_disk PRIVATE ${CMAKE_DL_LIBS})

hotrow_test(cluster_process_test
  SOURCES
    chaos_test.cc
    corrupt_node_test.cc
    defaults_test.cc
    failures_test.cc
    faulty_disk_test.cc
    jobs_test.cc
    node_memory_test.cc
    operations_test.cc
    overloaded_node_test.cc
    private_network.cc
    rank_network_test.cc
    rollbacks_test.cc
    scripts_test.cc
    short_replica_test.cc
  LIBRARIES hotrow_cluster_checks)
target_compile_definitions(cluster_process_test
  PRIVATE HOTROW_SCRIPTS_DIR="${PROJECT_SOURCE_DIR}/scripts"
          HOTROW_FAULTY_DISK="$<TARGET_FILE:hotrow_faulty_disk>")
add_dependencies(cluster_process_test hotrow_cli hotrow_faulty_disk)
