add_library(hotrow_cluster STATIC
  admission.cc
  assignment.cc
  backup.cc
  cluster_engine.cc
  cluster_map.cc
  cluster_options.cc
  decisions.cc
  diagnosis.cc
  fork.cc
  link.cc
  map_json.cc
  map_keeper.cc
  membership.cc
  moves.cc
  node.cc
  node_state.cc
  operations.cc
  placement.cc
  primary.cc
  rebuild.cc
  recovery.cc
  runtime.cc
  shard_copy.cc
  survey.cc
  unopened_directory.cc
)
target_link_libraries(hotrow_cluster PUBLIC hotrow_engine PRIVATE nlohmann_json::nlohmann_json)

# Apart from the rest, so that only what talks to etcd needs libcurl.
add_library(hotrow_etcd STATIC
  etcd_client.cc
  etcd_map_store.cc
  etcd_upkeep.cc
)
target_link_libraries(hotrow_etcd
  PUBLIC hotrow_cluster
  PRIVATE PkgConfig::curl nlohmann_json::nlohmann_json)
