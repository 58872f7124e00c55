add_library(hotrow_engine STATIC
  checkpoint/checkpoint_directory.cc
  checkpoint/checkpoint_service.cc
  checkpoint/default_place.cc
  checkpoint/piece_files.cc
  checkpoint/piece_saver.cc
  engine/catalog_changes.cc
  engine/change_history.cc
  engine/change_pages.cc
  engine/committer.cc
  engine/directory_engine.cc
  engine/directory_engine_start.cc
  engine/engine.cc
  engine/engine_options.cc
  engine/engine_replicas.cc
  engine/expirer.cc
  engine/gathering.cc
  engine/housekeeper.cc
  engine/janitor.cc
  engine/lease_book.cc
  engine/lease_judge.cc
  engine/lease_timers.cc
  engine/meeting_room.cc
  engine/prepared_write.cc
  engine/reclaimer.cc
  engine/record_builder.cc
  engine/replica.cc
  engine/shard_ledger.cc
  engine/store_directory.cc
  engine/table_changes.cc
  engine/table_registry.cc
  engine/table_scan.cc
  engine/tiers.cc
  engine/write_back.cc
  engine/write_buffer.cc
  engine/write_computer.cc
  engine/write_queue.cc
  storage/block_check.cc
  storage/catalog_file.cc
  storage/data_block.cc
  storage/database.cc
  storage/deferred_reads.cc
  storage/directory.cc
  storage/dropped_tables.cc
  storage/log.cc
  storage/log_record.cc
  storage/log_segment.cc
  storage/notes_json.cc
  storage/page_blocks.cc
  storage/parallel_reads.cc
  storage/replica_step.cc
  storage/rocksdb_options.cc
  storage/row_store.cc
  storage/spent_file.cc
  storage/table_json.cc
)
target_link_libraries(hotrow_engine
  PUBLIC hotrow_common hotrow_rocksdb
  PRIVATE PkgConfig::uring PkgConfig::xxhash absl::flat_hash_set nlohmann_json::nlohmann_json)

add_subdirectory(cluster)

add_library(hotrow_service STATIC
  service/call_metrics.cc
  service/connection.cc
  service/guard.cc
  service/handler.cc
  service/handler_catalog.cc
  service/methods.cc
  service/monitor.cc
  service/peer_conversions.cc
  service/peer_transport.cc
  service/server.cc
  service/status_metrics.cc
  service/status_page.cc
  service/work_queue.cc
)
target_link_libraries(hotrow_service PUBLIC hotrow_cluster hotrow_engine hotrow_wire)
