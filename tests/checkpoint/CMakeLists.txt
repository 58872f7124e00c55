hotrow_test(checkpoint_test
  SOURCES
    staging_test.cc
  LIBRARIES hotrow_cluster_checks)
add_dependencies(checkpoint_test hotrow_cli)
