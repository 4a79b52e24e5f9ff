# device_check.cu is not here: it is compiled with nvcc alone, for GPU machines that have nothing else.
find_package(doctest REQUIRED)

add_library(hps_host_device OBJECT host_device.cpp)
add_library(test_main OBJECT main.cpp)
target_link_libraries(test_main PUBLIC doctest::doctest nlohmann_json::nlohmann_json)

add_executable(store_test cached_table_test.cpp config_test.cpp kernel_test.cpp pooling_test.cpp store_test.cpp)
target_link_libraries(store_test PRIVATE test_main hps_host_device hps_host hps_store)

add_executable(host_lookup host_lookup.cpp)
target_link_libraries(host_lookup PRIVATE hps_host_device hps_store)

add_executable(host_server host_server.cpp)
target_link_libraries(host_server PRIVATE hps_host_device hps_store)

if(TENSORRT_INCLUDE)
  # The same adapter over host memory, so that its run-time half can be tested without a GPU.
  add_plugin_library(hps_host_plugin hps_host_device)

  add_executable(adapter_test adapter_test.cpp ../hps/file.cpp ../hps/identity.cpp)
  target_include_directories(adapter_test SYSTEM PRIVATE ${TENSORRT_INCLUDE}
                                                         ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  target_link_libraries(adapter_test PRIVATE test_main ${CMAKE_DL_LIBS})
endif()
