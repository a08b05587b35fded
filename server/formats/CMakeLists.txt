find_package(OpenSSL 3 REQUIRED COMPONENTS Crypto)
find_package(ZLIB REQUIRED)

quarkd_library(quarkd_formats
  SOURCES checksums.cc gauge_digest.cc gauge_reader.cc gauge_writer.cc host_gauge.cc lime.cc
          link_checks.cc milc.cc nersc.cc openqcd.cc scidac.cc stored_gauge.cc
  LIBRARIES absl::statusor absl::str_format absl::strings OpenMP::OpenMP_CXX OpenSSL::Crypto
            ZLIB::ZLIB)

set(gauge ${PROJECT_SOURCE_DIR}/kernels/gauge)
quarkd_library(quarkd_heatbath
  SOURCES ${gauge}/heatbath.cc ${gauge}/heatbath_block.cc
  LIBRARIES absl::statusor absl::strings OpenMP::OpenMP_CXX)

# Without fused multiply-adds, links and their digests are the same on every instruction set.
target_compile_options(quarkd_formats PRIVATE -ffp-contract=off)
target_compile_options(quarkd_heatbath PRIVATE -ffp-contract=off -O3 -fno-math-errno
                                               -fno-trapping-math)
