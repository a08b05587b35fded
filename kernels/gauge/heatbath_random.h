// Counter-based random numbers for the heatbath, and the two functions that shape them. They are
// branch-free and use only IEEE operations, so they vectorise and give the same bits everywhere.
#pragma once

#include <bit>
#include <cstdint>
#include <numbers>

namespace quarkd::heatbath {

struct Words {
  uint32_t a, b, c, d;

  bool operator==(const Words&) const = default;
};

// Threefry-4x32 with 20 rounds (Salmon, Moraes, Dror and Shaw, SC11).
inline Words Threefry(const Words& key, Words x) {
  constexpr int kRotations[8][2] = {{10, 26}, {11, 21}, {13, 27}, {23, 5},
                                    {6, 20},  {17, 11}, {25, 10}, {18, 20}};
  const uint32_t schedule[5] = {key.a, key.b, key.c, key.d,
                                0x1BD11BDA ^ key.a ^ key.b ^ key.c ^ key.d};
  const auto inject = [&](uint32_t n) {
    x = {x.a + schedule[n % 5], x.b + schedule[(n + 1) % 5], x.c + schedule[(n + 2) % 5],
         x.d + schedule[(n + 3) % 5] + n};
  };
  const auto rotate = [](uint32_t word, int bits) { return word << bits | word >> (32 - bits); };
  inject(0);
#pragma GCC unroll 20
  for (int round = 0; round < 20; ++round) {
    const uint32_t a = x.a + x.b;
    const uint32_t c = x.c + x.d;
    x = {a, rotate(x.d, kRotations[round % 8][1]) ^ c, c,
         rotate(x.b, kRotations[round % 8][0]) ^ a};
    if (round % 4 == 3) inject(round / 4 + 1);
  }
  return x;
}

// Strictly between 0 and 1, from the top 23 bits.
inline float Uniform(uint32_t word) {
  return (static_cast<float>(static_cast<int32_t>(word >> 9)) + 0.5F) * 0x1p-23F;
}

// ln x for a positive normal x.
inline float Log(float x) {
  // x = 2^exponent m, with m between sqrt(1/2) and sqrt(2).
  const auto bits = std::bit_cast<int32_t>(x);
  const int32_t exponent = (bits - std::bit_cast<int32_t>(std::numbers::sqrt2_v<float> / 2)) >> 23;
  const auto m = std::bit_cast<float>(bits - exponent * (1 << 23));
  const float s = (m - 1) / (m + 1);
  const float s2 = s * s;
  const float series = 2 + s2 * (2.F / 3 + s2 * (2.F / 5 + s2 * (2.F / 7 + s2 * (2.F / 9))));
  return s * series + static_cast<float>(exponent) * std::numbers::ln2_v<float>;
}

// sin(u pi / 2) for u between 0 and 1.
inline float QuarterSine(float u) {
  const float x = u * (std::numbers::pi_v<float> / 2);
  float series = 1;
#pragma GCC unroll 6
  for (int n = 12; n > 0; n -= 2) series = 1 - series * x * x * (1.F / (n * (n + 1)));
  return x * series;
}

}  // namespace quarkd::heatbath
