#include "kernels/gauge/heatbath_block.h"

#include <cmath>

#include "kernels/gauge/host_su3.h"

// Compiles a function once per instruction set, and picks one when the program loads.
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define QUARKD_SIMD_CLONES __attribute__((flatten, target_clones("avx512f", "avx2", "default")))
#else
#define QUARKD_SIMD_CLONES __attribute__((flatten))
#endif

namespace quarkd::heatbath {
namespace {

using Complex = su3::Complex<float>;
using Row = su3::Row<float>;
using Matrix = su3::Matrix<float>;

template <typename Body>
void ForEachLane(const Body& body) {
#pragma omp simd
  for (int lane = 0; lane < kLanes; ++lane) body(lane);
}

Complex LoadEntry(const Block& block, int row, int column, int lane) {
  return {block.reals[6 * row + 2 * column][lane], block.reals[6 * row + 2 * column + 1][lane]};
}

Row LoadRow(const Block& block, int row, int lane) {
  return {LoadEntry(block, row, 0, lane), LoadEntry(block, row, 1, lane),
          LoadEntry(block, row, 2, lane)};
}

Matrix Load(const Block& block, int lane) {
  return {LoadRow(block, 0, lane), LoadRow(block, 1, lane), LoadRow(block, 2, lane)};
}

void StoreRow(const Row& value, Block& block, int row, int lane) {
  const auto put = [&](Complex entry, int column) {
    block.reals[6 * row + 2 * column][lane] = entry.re;
    block.reals[6 * row + 2 * column + 1][lane] = entry.im;
  };
  put(value.x, 0);
  put(value.y, 1);
  put(value.z, 2);
}

void Store(const Matrix& value, Block& block, int lane) {
  StoreRow(value.x, block, 0, lane);
  StoreRow(value.y, block, 1, lane);
  StoreRow(value.z, block, 2, lane);
}

// The SU(2) matrix (a, b; -b*, a*).
struct Su2 {
  Complex a;
  Complex b;

  friend Su2 operator*(const Su2& g, const Su2& h) {
    return {g.a * h.a - g.b * Conj(h.b), g.a * h.b + g.b * Conj(h.a)};
  }
};

struct alignas(64) Su2Block {
  float reals[4][kLanes];

  Su2 Get(int lane) const {
    return {{reals[0][lane], reals[1][lane]}, {reals[2][lane], reals[3][lane]}};
  }
  void Set(int lane, const Su2& g) {
    reals[0][lane] = g.a.re;
    reals[1][lane] = g.a.im;
    reals[2][lane] = g.b.re;
    reals[3][lane] = g.b.im;
  }
};

// A subgroup acts on two rows.
struct Subgroup {
  int i;
  int j;
};
constexpr Subgroup kSubgroups[] = {{0, 1}, {1, 2}, {0, 2}};

// For g in the subgroup, Re tr (g w) = constant + strength * Re tr (g best^+) / 2.
QUARKD_SIMD_CLONES void Project(const Block& w, Subgroup s, Su2Block& best, float* strength) {
  ForEachLane([&](int lane) {
    const Complex a = Conj(LoadEntry(w, s.i, s.i, lane)) + LoadEntry(w, s.j, s.j, lane);
    const Complex b = Conj(LoadEntry(w, s.j, s.i, lane)) - LoadEntry(w, s.i, s.j, lane);
    const float norm = std::sqrt(SquaredNorm(a) + SquaredNorm(b));
    // Where the staples cancel, every g is as good as any other.
    const bool flat = norm < 1e-15F;
    const float scale = flat ? 0 : 1 / norm;
    best.Set(lane, {scale * a + Complex{flat ? 1.F : 0.F, 0}, scale * b});
    strength[lane] = norm;
  });
}

// link <- g h link and w <- g h w.
QUARKD_SIMD_CLONES void Rotate(const Su2Block& g, const Su2Block& h, Subgroup s, Block& link,
                               Block& w) {
  ForEachLane([&](int lane) {
    const Su2 r = g.Get(lane) * h.Get(lane);
    const auto rotate = [&](Block& block) {
      const Row upper = LoadRow(block, s.i, lane);
      const Row lower = LoadRow(block, s.j, lane);
      StoreRow(r.a * upper + r.b * lower, block, s.i, lane);
      StoreRow(Conj(r.a) * lower - Conj(r.b) * upper, block, s.j, lane);
    };
    rotate(link);
    rotate(w);
  });
}

// Draws g with weight exp(alpha Re tr g / 2), where alpha = coupling * strength.
QUARKD_SIMD_CLONES void DrawSu2(float coupling, const float* strength, const RandomStream& random,
                                uint32_t subgroup, Su2Block& g) {
  const Words key = random.key;
  const auto draw = [&](int lane, uint32_t number) {
    return Threefry(key, {random.site_low[lane], random.site_high[lane], subgroup, number});
  };
  // d = 1 - Re tr g / 2 has the density sqrt(d (2 - d)) exp(-alpha d). Kennedy and Pendleton's
  // proposal is mostly rejected at small alpha, where a flat one does better.
  constexpr float kFlatBelow = 0.75F;
  constexpr float kNotDrawn = -1;
  alignas(64) float distance[kLanes];
  ForEachLane([&](int lane) { distance[lane] = kNotDrawn; });
  bool pending = true;
  for (uint32_t attempt = 1; pending; ++attempt) {
    ForEachLane([&](int lane) {
      const Words words = draw(lane, attempt);
      const float alpha = coupling * strength[lane];
      const float exponential = -Log(Uniform(words.a));
      const float sine = QuarterSine(Uniform(words.b));
      const float test = Uniform(words.c) * Uniform(words.c);

      const float peaked = (exponential - sine * sine * Log(Uniform(words.d))) / alpha;
      const float from_peaked = test <= 1 - peaked / 2 ? peaked : kNotDrawn;
      const float flat = 2 * Uniform(words.b);
      const float inside = test <= flat * (2 - flat) ? flat : kNotDrawn;
      const float from_flat = alpha * flat < exponential ? inside : kNotDrawn;

      const float proposal = alpha < kFlatBelow ? from_flat : from_peaked;
      distance[lane] = distance[lane] == kNotDrawn ? proposal : distance[lane];
    });
    int missing = 0;
    for (const float d : distance) missing += d == kNotDrawn ? 1 : 0;
    pending = missing > 0;
  }
  // The other three components point anywhere on a sphere.
  ForEachLane([&](int lane) {
    const Words words = draw(lane, 0);
    const float d = distance[lane];
    const float radius = std::sqrt(d * (2 - d));
    const float height = 2 * Uniform(words.a) - 1;
    const float ring = radius * std::sqrt(1 - height * height);
    const float cosine = (Uniform(words.c) < 0.5F ? -1 : 1) * QuarterSine(1 - Uniform(words.b));
    const float sine = (Uniform(words.d) < 0.5F ? -1 : 1) * QuarterSine(Uniform(words.b));
    g.Set(lane, {{1 - d, radius * height}, {ring * cosine, ring * sine}});
  });
}

QUARKD_SIMD_CLONES void Reunitarise(Block& link) {
  ForEachLane([&](int lane) { Store(Reunitarised(Load(link, lane)), link, lane); });
}

template <int kFlip>
void FlipLanesBy(const Block& __restrict in, Block& __restrict out) {
  for (int i = 0; i < 18; ++i) {
#pragma GCC unroll 16
    for (int lane = 0; lane < kLanes; ++lane) out.reals[i][lane] = in.reals[i][lane ^ kFlip];
  }
}

// Turns `flip` into a constant, so that each row is one shuffle.
template <int kFlip = 0>
void DispatchFlip(const Block& in, int flip, Block& out) {
  if (flip == kFlip) return FlipLanesBy<kFlip>(in, out);
  if constexpr (kFlip + 1 < kLanes) DispatchFlip<kFlip + 1>(in, flip, out);
}

}  // namespace

QUARKD_SIMD_CLONES void Multiply(const Block& a, const Block& b, Block& out) {
  ForEachLane([&](int lane) { Store(Load(a, lane) * Load(b, lane), out, lane); });
}

QUARKD_SIMD_CLONES void AddTimesAdjoint(const Block& a, const Block& b, Block& sum) {
  ForEachLane([&](int lane) {
    Store(Load(sum, lane) + Load(a, lane) * Adjoint(Load(b, lane)), sum, lane);
  });
}

QUARKD_SIMD_CLONES void AddAdjointTimes(const Block& a, const Block& b, Block& sum) {
  ForEachLane([&](int lane) {
    Store(Load(sum, lane) + Adjoint(Load(a, lane)) * Load(b, lane), sum, lane);
  });
}

QUARKD_SIMD_CLONES double SumRealOverlap(const Block& a, const Block& b) {
  alignas(64) float overlaps[kLanes];
  ForEachLane([&](int lane) { overlaps[lane] = RealOverlap(Load(a, lane), Load(b, lane)); });
  double sum = 0;
  for (const float overlap : overlaps) sum += overlap;
  return sum;
}

QUARKD_SIMD_CLONES void FlipLanes(const Block& in, int flip, Block& out) {
  DispatchFlip(in, flip, out);
}

void Overrelax(const Block& staple, Block& link) {
  Block w;
  Multiply(link, staple, w);
  for (const Subgroup subgroup : kSubgroups) {
    Su2Block best;
    alignas(64) float strength[kLanes];
    Project(w, subgroup, best, strength);
    Rotate(best, best, subgroup, link, w);
  }
}

void Heatbath(const Block& staple, float beta, const RandomStream& random, Block& link) {
  Block w;
  Multiply(link, staple, w);
  for (uint32_t n = 0; n < 3; ++n) {
    Su2Block best;
    Su2Block noise;
    alignas(64) float strength[kLanes];
    Project(w, kSubgroups[n], best, strength);
    DrawSu2(beta / 3, strength, random, n, noise);
    Rotate(noise, best, kSubgroups[n], link, w);
  }
  Reunitarise(link);
}

}  // namespace quarkd::heatbath
