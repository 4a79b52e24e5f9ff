cmake_minimum_required(VERSION 3.18)
project(hps_plugin LANGUAGES CXX)

set(TENSORRT_INCLUDE "" CACHE PATH "The folder with NvInferRuntime.h. Without it, only the store is built")
set(HPS_SANITIZE "" CACHE STRING "Sanitizers for the host code, such as address,undefined")
set(HPS_REDIS AUTO CACHE STRING "Read tables from Redis Cluster: ON, OFF, or AUTO if hiredis and OpenSSL are found")
set(HPS_SOURCES "unknown" CACHE STRING "A digest of these sources, which hps-migrate looks for in the library")
option(HPS_CUDA "Build the GPU code" ON)
option(HPS_TESTS "Build the tests, with warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wpedantic;-Wshadow;-Wconversion>"
                    "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall,-Wextra>")
# See hps/row_format.hpp.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off>")
# Not in users' builds, where a newer compiler's new warning would stop a deployment.
if(HPS_TESTS)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Werror>"
                      "$<$<COMPILE_LANGUAGE:CUDA>:-Werror=all-warnings;-Xcompiler=-Werror>")
endif()
if(HPS_SANITIZE)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=${HPS_SANITIZE};-fno-sanitize-recover=all;-g1>")
  add_link_options(-fsanitize=${HPS_SANITIZE})
endif()
include_directories(${PROJECT_SOURCE_DIR})

find_package(Threads REQUIRED)
find_package(nlohmann_json 3.2 QUIET)
if(NOT nlohmann_json_FOUND)
  message(FATAL_ERROR "nlohmann_json was not found. On Debian and Ubuntu, install nlohmann-json3-dev.")
endif()

# Whatever links the store also links one implementation of hps/device.hpp.
add_library(hps_store STATIC hps/cached_table.cpp hps/config.cpp hps/file.cpp hps/identity.cpp hps/index.cpp
                             hps/local_table.cpp hps/placement.cpp hps/pooled_lookups.cpp hps/pooling_plan.cpp
                             hps/host_rows.cpp hps/scanned_rows.cpp hps/store.cpp hps/table_files.cpp)
target_link_libraries(hps_store PUBLIC Threads::Threads PRIVATE nlohmann_json::nlohmann_json)
set(HPS_BUILD_MARK "from sources ${HPS_SOURCES}")
if(HPS_REDIS)
  include(cmake/redis.cmake)
endif()

if(HPS_CUDA)
  include(cmake/cuda.cmake)
  add_library(hps_cuda OBJECT hps/device.cu)
endif()

if(TENSORRT_INCLUDE)
  if(NOT HPS_CUDA)
    message(FATAL_ERROR "TensorRT's headers need CUDA's. Set HPS_CUDA to ON.")
  endif()
  add_library(hps_adapter OBJECT tensorrt/attributes.cpp tensorrt/plugin.cpp tensorrt/plugin_base.cpp
                                 tensorrt/pooled_plugin.cpp tensorrt/registration.cpp)
  target_include_directories(hps_adapter SYSTEM PUBLIC ${TENSORRT_INCLUDE}
                                                       ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})

  set_source_files_properties(tensorrt/registration.cpp PROPERTIES COMPILE_DEFINITIONS
                              "HPS_BUILD_MARK=\"${HPS_BUILD_MARK}\"")

  function(add_plugin_library name device)
    add_library(${name} MODULE)
    target_link_libraries(${name} PRIVATE hps_adapter ${device} hps_store ${CMAKE_DL_LIBS})
    # nodelete: TensorRT's registry keeps pointers into the library after a dlclose.
    target_link_options(${name} PRIVATE LINKER:-z,nodelete LINKER:--no-undefined
                        "LINKER:--version-script=${PROJECT_SOURCE_DIR}/tensorrt/exports.map")
  endfunction()

  add_plugin_library(hps_plugin hps_cuda)
endif()

if(HPS_TESTS)
  # For use, migrate/tables/native_build.py compiles this folder, with nothing but a compiler.
  add_library(hps_host OBJECT host/bus_errors.cpp host/interaction.cpp host/library.cpp host/pooling.cpp)
  add_subdirectory(tests)
endif()
