// Runs a warp's 32 threads as fibers, with the tensor cores' fragment layout and operand rounding.
// EmulatedWarp and the CudaWarp of cuda_launch.cu offer the same interface.
#pragma once

#include <cstdint>
#include <functional>

namespace quarkd {

class EmulatedWarp {
 public:
  struct Shared;
  EmulatedWarp(Shared& shared, int lane) : shared_(shared), lane_(lane) {}

  int lane() const { return lane_; }
  // To the nearest number with 10 mantissa bits, ties away from zero, as cvt.rna.tf32.f32 does.
  static float RoundToTf32(float value);
  // c += a b, as mma.m16n8k8 does with TF32 operands. Every thread of the warp must call it.
  void Mma(float (&c)[4], const float (&a)[4], const float (&b)[2]);

 private:
  Shared& shared_;
  int lane_;
  int calls_ = 0;
};

// Calls body(warp, index) on each thread of warps 0 to count - 1.
void RunEmulatedWarps(int64_t count, const std::function<void(EmulatedWarp&, int64_t)>& body);

}  // namespace quarkd
