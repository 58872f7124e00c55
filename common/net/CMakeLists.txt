# Sockets, TLS, tokens and metrics, for servers and workers alike.
add_library(hotrow_net STATIC
  http_server.cc
  listener.cc
  metric_page.cc
  stream.cc
  tls_context.cc
  tokens.cc
)
target_link_libraries(hotrow_net PUBLIC hotrow_common PkgConfig::prometheus OpenSSL::SSL)
