#include "server/formats/checksums.h"

#include <zlib.h>

namespace quarkd::formats {
namespace {

template <typename WordAt>
RotatedSums SumRotated(size_t count, const WordAt& word_at) {
  uint32_t mod29 = 0;
  uint32_t mod31 = 0;
#pragma omp parallel for schedule(static) reduction(^ : mod29, mod31)
  for (size_t i = 0; i < count; ++i) {
    const uint32_t word = word_at(i);
    mod29 ^= std::rotl(word, static_cast<int>(i % 29));
    mod31 ^= std::rotl(word, static_cast<int>(i % 31));
  }
  return {mod29, mod31};
}

}  // namespace

uint32_t NerscChecksum(Bytes data, std::endian order) {
  uint32_t sum = 0;
#pragma omp parallel for schedule(static) reduction(+ : sum)
  for (size_t i = 0; i < data.size() / 4; ++i) sum += LoadNumber<uint32_t>(&data[4 * i], order);
  return sum;
}

RotatedSums MilcChecksum(Bytes data, std::endian order) {
  return SumRotated(data.size() / 4,
                    [&](size_t i) { return LoadNumber<uint32_t>(&data[4 * i], order); });
}

RotatedSums ScidacChecksum(Bytes data, size_t bytes_per_site) {
  return SumRotated(data.size() / bytes_per_site, [&](size_t site) {
    const auto* start = reinterpret_cast<const Bytef*>(&data[site * bytes_per_site]);
    return static_cast<uint32_t>(crc32_z(0, start, bytes_per_site));
  });
}

std::string ToHex(uint32_t sum) { return absl::StrCat(absl::Hex(sum, absl::kZeroPad8)); }

std::string ToHex(RotatedSums sums) {
  return absl::StrCat(ToHex(sums.mod29), " ", ToHex(sums.mod31));
}

}  // namespace quarkd::formats
