add_library(hotrow_recommender_parts STATIC
  recommender/console.cc
  recommender/local_server.cc
  recommender/model.cc
  recommender/other_workers.cc
  recommender/ratings.cc
  recommender/ratings_file.cc
  recommender/reference.cc
  recommender/serving_client.cc
  recommender/snapshot.cc
  recommender/update_delay.cc
  recommender/worker.cc
)
target_link_libraries(hotrow_recommender_parts PUBLIC hotrow::hotrow PRIVATE hotrow_input)

add_executable(hotrow_recommender recommender/main.cc)
set_target_properties(hotrow_recommender PROPERTIES OUTPUT_NAME recommender)
target_link_libraries(hotrow_recommender PRIVATE hotrow_recommender_parts)
# It starts the `hotrow` that is built beside it.
add_dependencies(hotrow_recommender hotrow_cli)

add_executable(hotrow_inference inference/main.cc inference/model.cc inference/worker.cc)
set_target_properties(hotrow_inference PROPERTIES OUTPUT_NAME inference)
target_link_libraries(hotrow_inference PRIVATE hotrow::hotrow)
