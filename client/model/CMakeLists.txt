# Models: their records, and the workers that follow them.
add_library(hotrow_model STATIC model_follower.cc model_records.cc)
target_link_libraries(hotrow_model PUBLIC hotrow_client)
