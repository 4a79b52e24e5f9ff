# Adds the Redis tier to hps_store, if HPS_REDIS asks for it or, as AUTO, finds its libraries.
find_path(HIREDIS_INCLUDE hiredis/hiredis.h)
find_library(HIREDIS_LIBRARY hiredis)
find_package(OpenSSL 1.1.1 QUIET)

if(HIREDIS_INCLUDE AND HIREDIS_LIBRARY AND OPENSSL_FOUND)
  target_sources(hps_store PRIVATE redis/cluster.cpp redis/connection.cpp redis/rows.cpp redis/transport.cpp)
  target_include_directories(hps_store SYSTEM PRIVATE ${HIREDIS_INCLUDE})
  target_link_libraries(hps_store PRIVATE ${HIREDIS_LIBRARY} OpenSSL::SSL)
  target_compile_definitions(hps_store PRIVATE HPS_WITH_REDIS)
elseif(NOT HPS_REDIS STREQUAL "AUTO")
  message(FATAL_ERROR "Redis needs hiredis and OpenSSL. On Debian and Ubuntu, install libhiredis-dev and libssl-dev.")
endif()
