find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
find_library(XXHASH_LIBRARY xxhash REQUIRED)

quarkd_library(quarkd_rpc
  SOURCES array_layout.cc chunks.cc data_handlers.cc job_handlers.cc listen_address.cc replies.cc
          requests.cc server.cc
  LIBRARIES quarkd_engine quarkd_proto gRPC::grpc++_reflection ${XXHASH_LIBRARY})
target_include_directories(quarkd_rpc SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
# These only pass messages along, and are slow to optimise.
set_source_files_properties(data_handlers.cc job_handlers.cc replies.cc requests.cc server.cc
                            PROPERTIES COMPILE_OPTIONS -O1)
