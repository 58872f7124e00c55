hotrow_test(checkpoint_test
  SOURCES
    ../server/simulated_disk.cc
    ages_test.cc
    checkpoint_test.cc
    commands_test.cc
    damage_test.cc
    faults_test.cc
    places_test.cc
    restart_test.cc
    series_test.cc
    staging_test.cc
  LIBRARIES hotrow_cluster_checks nlohmann_json::nlohmann_json)
add_dependencies(checkpoint_test hotrow_cli)
