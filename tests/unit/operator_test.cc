// The Wilson and clover stencils, against the slow reference and against identities.
#include <rapidcheck.h>

#include <limits>

#include "kernels/blas/blas.h"
#include "server/solvers/reduced_system.h"
#include "tests/unit/fixture.h"

namespace quarkd {
namespace {

using reference::RandomLinks;
using reference::RandomSpinor;

constexpr Dims kDims = {6, 4, 2, 4};
constexpr WilsonParameters kGeneral = {
    .mass = -0.3, .csw = 1.4, .csw_t = 0.7, .xi = 2.1, .nu = 0.9, .boundary = {0.3, 1, -0.6, 1.2}};

// The largest error of M and M^+ in double precision, and in single.
std::pair<double, double> ErrorsAgainstReference(Bench& bench, const Dims& dims,
                                                 const WilsonParameters& parameters, int seed) {
  const Numbers links = RandomLinks(dims, seed);
  const Numbers in = RandomSpinor(dims, seed + 1);
  const reference::WilsonOperator slow(dims, links, parameters);
  const auto system = bench.System(dims, links, parameters);
  const auto error = [&](const Stencil& stencil) {
    return RelativeDistance(bench.Apply(stencil, in), slow.Apply(in)) +
           RelativeDistance(bench.Apply(stencil, in, true), slow.ApplyAdjoint(in));
  };
  return {error(*system->exact()), error(*system->sloppy())};
}

TEST(Operator, MatchesTheReferenceOnEveryBackend) {
  for (const BackendOptions& backend : HostBackends()) {
    Bench bench(backend);
    for (const Dims& dims : {Dims{2, 2, 2, 2}, kDims, Dims{4, 2, 6, 2}, Dims{10, 6, 4, 8}}) {
      for (const WilsonParameters& parameters : {WilsonParameters{.mass = 0.1}, kGeneral}) {
        SCOPED_TRACE(Name(backend) + " on " + ToString(dims));
        const auto [exact, sloppy] = ErrorsAgainstReference(bench, dims, parameters, 1);
        EXPECT_LT(exact, 2e-15);
        EXPECT_LT(sloppy, 5e-7);
      }
    }
  }
}

TEST(Operator, MatchesTheReferenceForAnyExtentsParametersAndHalos) {
  const auto property = [] {
    const auto real = [](int low, int high) {
      return *rc::gen::inRange(low * 64, high * 64) / 64.0;
    };
    Dims dims{};
    std::array<bool, 4> wrapped{};
    WilsonParameters parameters = {real(0, 2), real(0, 2), real(0, 2), real(1, 4), real(1, 2)};
    for (int mu = 0; mu < 4; ++mu) {
      dims[mu] = 2 * *rc::gen::resize(100, rc::gen::inRange(1, mu == 0 ? 6 : 4));
      wrapped[mu] = *rc::gen::arbitrary<bool>();
      parameters.boundary[mu] = real(-2, 2);
    }
    Bench bench(*rc::gen::elementOf(HostBackends()), wrapped);
    const auto [exact, sloppy] = ErrorsAgainstReference(bench, dims, parameters, dims[0]);
    RC_ASSERT(exact < 2e-15);
    RC_ASSERT(sloppy < 5e-7);
  };
  EXPECT_TRUE(rc::check(property));
}

TEST(Operator, IsGaugeCovariant) {
  Bench bench;
  const Numbers links = RandomLinks(kDims, 3);
  const Numbers in = RandomSpinor(kDims, 4);
  const auto g = reference::RandomTransformation(kDims, 5);
  const auto plain = bench.System(kDims, links, kGeneral);
  const auto rotated = bench.System(kDims, reference::TransformLinks(kDims, g, links), kGeneral);
  EXPECT_LT(RelativeDistance(bench.Apply(*rotated->exact(), reference::TransformSpinor(g, in)),
                             reference::TransformSpinor(g, bench.Apply(*plain->exact(), in))),
            1e-14);
}

TEST(Operator, IsGamma5Hermitian) {
  Bench bench;
  const auto system = bench.System(kDims, RandomLinks(kDims, 6), kGeneral);
  const Numbers a = RandomSpinor(kDims, 7);
  const Numbers b = RandomSpinor(kDims, 8);
  const auto hermitian = [&](const Numbers& in) {
    return reference::Gamma5(bench.Apply(*system->exact(), in));
  };
  const auto left = reference::Dot(a, hermitian(b));
  EXPECT_LT(std::abs(left - reference::Dot(hermitian(a), b)), 1e-13 * std::abs(left));
}

TEST(Operator, EvenOddSystemIsEquivalentAndHasItsAdjoint) {
  for (const BackendOptions& backend : HostBackends()) {
    SCOPED_TRACE(Name(backend));
    Bench bench(backend);
    Context& context = bench.context;
    const auto system = bench.System(kDims, RandomLinks(kDims, 9, 0.2), kGeneral);
    const Stencil& stencil = *system->exact();
    const ReducedSystem reduced(stencil);
    const Numbers solution = RandomSpinor(kDims, 10);
    const Batch x = {bench.Put(stencil, solution)};
    const Batch b = {bench.Put(stencil, bench.Apply(stencil, solution))};

    const Field sides(context, stencil.shape());  // (1 - K) x_e, then c.
    reduced.Apply(context, {sides.Half(0)}, Halves(x, 0));
    reduced.ReduceSource(context, {sides.Half(1)}, b);
    const Field back(context, reduced.shape());
    reduced.ApplyAdjoint(context, {back}, {sides.Half(1)});
    const auto dots = Dots(context, {sides.Half(0), sides.Half(1), sides.Half(1), back},
                           {sides.Half(0), sides.Half(1), sides.Half(0), x[0].Half(0)});
    for (const auto& dot : dots) EXPECT_LT(std::abs(dot / dots[0] - 1.0), 1e-13);

    context.backend().Zero(x[0].Half(1).data(), reduced.shape().bytes());
    reduced.CompleteSolution(context, x, &b);
    EXPECT_LT(RelativeDistance(bench.Get(stencil, x[0]), solution), 1e-14);
  }
}

TEST(Operator, TakesLinksAsStored) {
  Bench bench;
  Numbers links = RandomLinks(kDims, 11);
  for (size_t i = 0; i < links.size(); ++i) {
    const bool last_time_link =
        i / 9 % 4 == 3 && NaturalCoordinate(kDims, i / 36)[3] == kDims[3] - 1;
    links[i] *= last_time_link ? 0 : 0.9;
  }
  const Numbers in = RandomSpinor(kDims, 12);
  EXPECT_LT(RelativeDistance(bench.Apply(*bench.System(kDims, links, kGeneral)->exact(), in),
                             reference::WilsonOperator(kDims, links, kGeneral).Apply(in)),
            1e-15);
}

TEST(Operator, RefusesImpossibleParameters) {
  Bench bench;
  const auto gauge = Must(GaugeField::Upload(bench.context, kDims, reference::UnitLinks(kDims)));
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  const std::vector<std::pair<WilsonParameters, std::string>> cases = {
      {{.mass = kNan}, "mass"},   {{.csw = 1e300}, "csw"},
      {{.xi = 0}, "xi"},          {{.boundary = {0, 0, kNan, 0}}, "along Z"},
      {{.mass = -4}, "singular"}, {{.mass = -4, .csw = 1, .csw_t = 1}, "singular"}};
  for (const auto& [parameters, cause] : cases) {
    const absl::Status status = DiracSystem::Build(bench.context, *gauge, parameters).status();
    EXPECT_EQ(status.code(), absl::StatusCode::kInvalidArgument);
    EXPECT_NE(status.ToString().find(cause), std::string::npos) << status;
  }
}

}  // namespace
}  // namespace quarkd
