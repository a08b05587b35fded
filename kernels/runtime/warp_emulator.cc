#include "kernels/runtime/warp_emulator.h"

#include <array>
#include <bit>
#include <boost/context/fiber.hpp>

#include "kernels/runtime/lanes.h"

namespace quarkd {

using boost::context::fiber;

struct EmulatedWarp::Shared {
  // Two sets, so that a thread may post its next operands while others still read these.
  struct {
    float a[16][8];
    float b[8][8];
  } operands[2];
  fiber scheduler;
};

namespace {

constexpr uint32_t kDroppedBits = 0x1fff;

// The instruction ignores an operand's low mantissa bits.
float Truncate(float value) {
  return std::bit_cast<float>(std::bit_cast<uint32_t>(value) & ~kDroppedBits);
}

}  // namespace

float EmulatedWarp::RoundToTf32(float value) {
  return Truncate(std::bit_cast<float>(std::bit_cast<uint32_t>(value) + (kDroppedBits + 1) / 2));
}

void EmulatedWarp::Mma(float (&c)[4], const float (&a)[4], const float (&b)[2]) {
  auto& operands = shared_.operands[calls_++ % 2];
  const int group = lane_ / 4;
  const int member = lane_ % 4;
  for (int i = 0; i < 4; ++i)
    operands.a[group + 8 * (i % 2)][member + 4 * (i / 2)] = Truncate(a[i]);
  for (int i = 0; i < 2; ++i) operands.b[member + 4 * i][group] = Truncate(b[i]);
  shared_.scheduler = std::move(shared_.scheduler).resume();  // Until every thread has posted.
  for (int i = 0; i < 4; ++i) {
    for (int k = 0; k < 8; ++k) {
      c[i] += operands.a[group + 8 * (i / 2)][k] * operands.b[k][2 * member + i % 2];
    }
  }
}

void RunEmulatedWarps(int64_t count, const std::function<void(EmulatedWarp&, int64_t)>& body) {
  EmulatedWarp::Shared shared{};
  std::array<fiber, kWarp> threads;
  for (int lane = 0; lane < kWarp; ++lane) {
    threads[lane] = fiber([&, lane](fiber&& scheduler) {
      shared.scheduler = std::move(scheduler);
      EmulatedWarp warp(shared, lane);
      for (int64_t index = 0; index < count; ++index) body(warp, index);
      return std::move(shared.scheduler);
    });
  }
  // The threads make the same calls of Mma, so they end in the same round.
  while (threads[0]) {
    for (fiber& thread : threads) thread = std::move(thread).resume();
  }
}

}  // namespace quarkd
