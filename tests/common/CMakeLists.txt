hotrow_test(common_test
  SOURCES cgroup_test.cc pacing_test.cc parsing_test.cc row_cache_race_test.cc row_cache_test.cc
          row_codec_test.cc row_ops_test.cc
  LIBRARIES hotrow_common PkgConfig::hwy)
