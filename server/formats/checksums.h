// The checksums of the lattice file formats. All use OpenMP threads.
#pragma once

#include <string>

#include "server/formats/bytes.h"

namespace quarkd::formats {

// The XOR over i of word i rotated left by i mod 29, and the same with i mod 31.
struct RotatedSums {
  uint32_t mod29 = 0;
  uint32_t mod31 = 0;
};

// The sum of the data as 32-bit words.
uint32_t NerscChecksum(Bytes data, std::endian order);
// Over the data as 32-bit words.
RotatedSums MilcChecksum(Bytes data, std::endian order);
// Over the CRC-32 of each site.
RotatedSums ScidacChecksum(Bytes data, size_t bytes_per_site);

// Eight lower-case digits per word. Two checksums are equal when these are.
std::string ToHex(uint32_t sum);
std::string ToHex(RotatedSums sums);

}  // namespace quarkd::formats
