hotrow_test(cli_test
  SOURCES cluster_commands_test.cc commands_test.cc serve_test.cc url_passwords_test.cc
  LIBRARIES hotrow hotrow_fake_cluster hotrow_process hotrow_settings nlohmann_json::nlohmann_json)
add_dependencies(cli_test hotrow_cli)
