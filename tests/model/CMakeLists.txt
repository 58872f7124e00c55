hotrow_test(model_test SOURCES models_test.cc LIBRARIES hotrow hotrow_process)
add_dependencies(model_test hotrow_cli)
