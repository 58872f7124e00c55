# Apart, for the fuzzer.
add_library(hotrow_settings STATIC
  command.cc config_file.cc server_settings.cc setting_list.cc url_passwords.cc)
target_link_libraries(hotrow_settings PUBLIC hotrow_service PRIVATE tomlplusplus::tomlplusplus)
target_compile_options(hotrow_settings PRIVATE ${HOTROW_QUICK_BUILD})

add_executable(hotrow_cli
  checkpoint_commands.cc
  cluster_commands.cc
  cluster_text_reports.cc
  command_line.cc
  json_reports.cc
  lease_commands.cc
  main.cc
  model_commands.cc
  plan/curve_chart.cc
  plan/hit_rates.cc
  plan/plan_command.cc
  plan/plan_flags.cc
  plan/plan_report.cc
  plan/sizing.cc
  progress_bar.cc
  row_commands.cc
  serve_command.cc
  service_manager.cc
  spec_flags.cc
  status_command.cc
  store_access.cc
  table_commands.cc
  text_layout.cc
  text_reports.cc
  transfer_commands.cc
)
set_target_properties(hotrow_cli PROPERTIES OUTPUT_NAME hotrow)
target_link_libraries(hotrow_cli PRIVATE
  hotrow hotrow_etcd hotrow_settings
  absl::time CLI11::CLI11 nlohmann_json::nlohmann_json)
# Nothing here is hot, and the header-only libraries are slow to optimise.
target_compile_options(hotrow_cli PRIVATE ${HOTROW_QUICK_BUILD})
