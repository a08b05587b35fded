// The value types that kernel bodies are written in. A "lane" is one site: a body computes on one
// Real in a CUDA thread, and on a SIMD vector of them on the cpu backend.
//
// Everything that a body calls must be QUARKD_INLINE: bodies are compiled once per instruction
// set, and the linker would merge out-of-line copies.
#pragma once

#include <cstdint>
#include <type_traits>

#ifdef __CUDACC__
#define QUARKD_INLINE __host__ __device__ __forceinline__
#define QUARKD_UNROLL _Pragma("unroll")
#else
#define QUARKD_INLINE [[gnu::always_inline]] inline
#define QUARKD_UNROLL _Pragma("GCC unroll 32")
#endif

namespace quarkd {

// Fields are runs of chunks: 16 real parts, then 16 imaginary parts.
inline constexpr int kChunk = 16;
inline constexpr int kChunkReals = 2 * kChunk;
inline constexpr int kWarp = 32;

template <class T>
QUARKD_INLINE constexpr T Min(T a, T b) {
  return a < b ? a : b;
}
QUARKD_INLINE constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
QUARKD_INLINE constexpr int64_t RoundUp(int64_t a, int64_t b) { return CeilDiv(a, b) * b; }
// Where the real part of a field's element lies. Its imaginary part is kChunk further on.
QUARKD_INLINE constexpr int64_t RealIndex(int64_t element) {
  return element + (element & -int64_t{kChunk});
}

template <class V>
struct Complex {
  V re, im;
};

template <class V>
QUARKD_INLINE Complex<V> operator+(const Complex<V>& a, const Complex<V>& b) {
  return {a.re + b.re, a.im + b.im};
}
template <class V>
QUARKD_INLINE Complex<V> operator*(const Complex<V>& a, const Complex<V>& b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}
template <class V, class S>
QUARKD_INLINE Complex<V> Scaled(const Complex<V>& a, const S& factor) {
  return {a.re * factor, a.im * factor};
}
template <class V>
QUARKD_INLINE Complex<V> Conj(const Complex<V>& a) {
  return {a.re, -a.im};
}
template <class V>
QUARKD_INLINE V Norm2(const Complex<V>& a) {
  return a.re * a.re + a.im * a.im;
}
// sum + a b, in an order that compiles to four fused multiply-adds. `a` may be a scalar.
template <class V, class S>
QUARKD_INLINE Complex<V> MulAdd(const Complex<S>& a, const Complex<V>& b, const Complex<V>& sum) {
  return {(sum.re + a.re * b.re) - a.im * b.im, (sum.im + a.re * b.im) + a.im * b.re};
}
// sum + conj(a) b
template <class V>
QUARKD_INLINE Complex<V> ConjMulAdd(const Complex<V>& a, const Complex<V>& b,
                                    const Complex<V>& sum) {
  return {(sum.re + a.re * b.re) + a.im * b.im, (sum.im + a.re * b.im) - a.im * b.re};
}
// a + i^power b
template <class V>
QUARKD_INLINE Complex<V> AddRotated(const Complex<V>& a, int power, const Complex<V>& b) {
  switch (power & 3) {
    case 0:
      return {a.re + b.re, a.im + b.im};
    case 1:
      return {a.re - b.im, a.im + b.re};
    case 2:
      return {a.re - b.re, a.im - b.im};
    default:
      return {a.re + b.im, a.im - b.re};
  }
}

template <class T, int Width>
struct VectorOf {
  typedef T Type __attribute__((vector_size(sizeof(T) * Width)));
};

// Width lanes of a SIMD register, through the compiler's vector types.
template <class Real, int Width>
struct Lanes {
  static constexpr int kWidth = Width;
  using Index = std::conditional_t<sizeof(Real) == 4, int32_t, int64_t>;
  using Vector = typename VectorOf<Real, Width>::Type;
  using Pattern = typename VectorOf<Index, Width>::Type;
  using Value = Complex<Vector>;

  QUARKD_INLINE static Vector LoadReal(const Real* from) {
    return *reinterpret_cast<const Vector*>(from);
  }
  QUARKD_INLINE static Value Load(const Real* from) {
    return {LoadReal(from), LoadReal(from + kChunk)};
  }
  QUARKD_INLINE static void Store(Real* to, const Value& value) {
    *reinterpret_cast<Vector*>(to) = value.re;
    *reinterpret_cast<Vector*>(to + kChunk) = value.im;
  }
  // Lane i of the result is lane pattern[i] of `a` followed by `b`.
  QUARKD_INLINE static Vector Select(const Vector& a, const Vector& b, const Pattern& pattern) {
#ifdef __clang__
    Vector result;
    for (int i = 0; i < Width; ++i) {
      result[i] = pattern[i] < Width ? a[pattern[i]] : b[pattern[i] - Width];
    }
    return result;
#else
    return __builtin_shuffle(a, b, pattern);
#endif
  }
  QUARKD_INLINE static Real Sum(const Vector& vector) {
    if constexpr (Width == 2) {
      return vector[0] + vector[1];
    } else {
      using Narrow = Lanes<Real, Width / 2>;
      typename Narrow::Vector halves[2];
      __builtin_memcpy(halves, &vector, sizeof vector);
      return Narrow::Sum(halves[0] + halves[1]);
    }
  }
  // Asks for the cache line at `address`, which need not be valid.
  QUARKD_INLINE static void Prefetch(const void* address) { __builtin_prefetch(address, 0, 2); }
};

template <class Real>
struct Lanes<Real, 1> {
  static constexpr int kWidth = 1;
  using Vector = Real;
  using Value = Complex<Real>;

  QUARKD_INLINE static Real LoadReal(const Real* from) { return *from; }
  QUARKD_INLINE static Value Load(const Real* from) { return {from[0], from[kChunk]}; }
  QUARKD_INLINE static void Store(Real* to, const Value& value) {
    to[0] = value.re;
    to[kChunk] = value.im;
  }
  QUARKD_INLINE static Real Sum(Real value) { return value; }
  QUARKD_INLINE static void Prefetch(const void* /*address*/) {}
};

template <class Real>
using OneLane = Lanes<Real, 1>;

// What a body is compiled for: SIMD registers of VectorBytes, or (0) one site per thread.
template <int VectorBytes>
struct Target {
  template <class Real>
  using LanesOf = Lanes<Real, VectorBytes == 0 ? 1 : VectorBytes / int{sizeof(Real)}>;
};
using ThreadTarget = Target<0>;

// SplitMix64's output function: a stateless source of well-mixed bits.
QUARKD_INLINE constexpr uint64_t MixBits(uint64_t x) {
  x += 0x9e3779b97f4a7c15;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

// Both parts are uniform in [-1, 1).
QUARKD_INLINE constexpr Complex<float> NoiseAt(uint64_t counter) {
  const uint64_t bits = MixBits(counter);
  return {static_cast<float>(static_cast<int32_t>(bits)) * 0x1p-31F,
          static_cast<float>(static_cast<int32_t>(bits >> 32)) * 0x1p-31F};
}

}  // namespace quarkd
