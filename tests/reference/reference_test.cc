// The reference must itself obey the identities that it is used to check.
#include <gtest/gtest.h>

#include "tests/reference/wilson_reference.h"

namespace quarkd::reference {
namespace {

constexpr Extents kDims = {4, 2, 6, 4};
constexpr WilsonParameters kParameters = {
    .mass = 0.1, .csw = 1.7, .csw_t = 0.9, .xi = 2.3, .nu = 1.2, .boundary = {0.3, 0, -0.5, 1}};

TEST(Reference, AdjointMovesAcrossTheInnerProduct) {
  const WilsonOperator m(kDims, RandomLinks(kDims, 1), kParameters);
  const Spinor a = RandomSpinor(kDims, 2);
  const Spinor b = RandomSpinor(kDims, 3);
  EXPECT_LT(std::abs(Dot(a, m.Apply(b)) - Dot(m.ApplyAdjoint(a), b)), 1e-14 * Norm(a) * Norm(b));
}

TEST(Reference, IsGamma5Hermitian) {
  const WilsonOperator m(kDims, RandomLinks(kDims, 1), kParameters);
  const Spinor a = RandomSpinor(kDims, 2);
  EXPECT_LT(RelativeDistance(Gamma5(m.Apply(Gamma5(a))), m.ApplyAdjoint(a)), 1e-14);
}

TEST(Reference, Gamma5IsDiagonal) {
  for (int spin = 0; spin < 4; ++spin) {
    const Spinor source = PointSource(kDims, {1, 0, 2, 3}, spin, 1);
    EXPECT_EQ(Dot(source, Gamma5(source)), Complex(spin < 2 ? 1 : -1));
  }
}

TEST(Reference, IsGaugeCovariant) {
  const Links links = RandomLinks(kDims, 1);
  const Transformation g = RandomTransformation(kDims, 4);
  const WilsonOperator m(kDims, links, kParameters);
  const WilsonOperator rotated(kDims, TransformLinks(kDims, g, links), kParameters);
  const Spinor a = RandomSpinor(kDims, 2);
  EXPECT_LT(RelativeDistance(rotated.Apply(TransformSpinor(g, a)), TransformSpinor(g, m.Apply(a))),
            1e-14);
}

TEST(Reference, FreePropagatorInvertsTheOperatorOnUnitLinks) {
  const WilsonOperator m(kDims, UnitLinks(kDims), kParameters);
  const Site site = {3, 1, 2, 1};
  for (int spin = 0; spin < 4; ++spin) {
    const Spinor solution = FreePropagator(kDims, kParameters, site, spin, 2);
    EXPECT_LT(m.Residual(solution, PointSource(kDims, site, spin, 2)), 1e-14);
  }
}

TEST(Reference, DisorderSetsThePlaquette) {
  EXPECT_EQ(Plaquette(kDims, RandomLinks(kDims, 1, 0)), 1);
  EXPECT_NEAR(Plaquette(kDims, RandomLinks(kDims, 1, 0.2)), 0.6, 0.05);
  EXPECT_NEAR(Plaquette(kDims, RandomLinks(kDims, 1, 1)), 0, 0.05);
}

}  // namespace
}  // namespace quarkd::reference
