// The generator's random numbers, its reproducibility, and its physics where that is known.
#include "kernels/gauge/heatbath.h"

#include <omp.h>

#include <cmath>

#include "kernels/gauge/heatbath_random.h"
#include "server/formats/gauge_digest.h"
#include "tests/formats/synthetic_files.h"

namespace quarkd {
namespace {

using synthetic::Says;

// Over the sweeps after the first 30.
double MeanPlaquette(const Dims& dims, double beta, int sweeps, int overrelaxation = 1) {
  double sum = 0;
  const auto add = [&](const HeatbathProgress& progress) {
    if (progress.sweeps_done > 30) sum += progress.plaquette;
    return absl::OkStatus();
  };
  EXPECT_TRUE(GenerateQuenchedLinks({dims, beta, 1, 30 + sweeps, overrelaxation}, add).ok());
  return sum / sweeps;
}

std::string Digest(const HeatbathOptions& options) {
  return GaugeDigest(options.dims, GenerateQuenchedLinks(options).value()).value();
}

// Known answers published with the Random123 library.
TEST(HeatbathRandom, IsThreefry) {
  using heatbath::Words;
  EXPECT_EQ(heatbath::Threefry({}, {}), (Words{0x9c6ca96a, 0xe17eae66, 0xfc10ecd4, 0x5256a7d8}));
  EXPECT_EQ(heatbath::Threefry({0xa4093822, 0x299f31d0, 0x082efa98, 0xec4e6c89},
                               {0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}),
            (Words{0x59cd1dbb, 0xb8879579, 0x86b5d00c, 0xac8b6d84}));
}

TEST(HeatbathRandom, FunctionsReachSinglePrecision) {
  EXPECT_GT(heatbath::Uniform(0), 0);
  EXPECT_LT(heatbath::Uniform(UINT32_MAX), 1);
  for (uint64_t word = 0; word <= UINT32_MAX; word += word / 1000 + 512) {
    const float u = heatbath::Uniform(word);
    ASSERT_NEAR(heatbath::Log(u) / std::log(double{u}), 1, 3e-7) << u;
    ASSERT_NEAR(heatbath::QuarterSine(u), std::sin(u * std::numbers::pi / 2), 3e-7) << u;
  }
}

TEST(Heatbath, StrongCouplingFollowsTheExpansion) {
  // beta/18 + beta^2/216 - 5 beta^4/93312 + ...; the statistical error is 1.3e-4.
  EXPECT_NEAR(MeanPlaquette({8, 8, 8, 4}, 0, 250), 0, 5e-4);
  EXPECT_NEAR(MeanPlaquette({8, 8, 8, 4}, 1, 250), 0.06013, 5e-4);
  EXPECT_NEAR(MeanPlaquette({2, 10, 10, 10}, 1, 250), 0.06013, 5e-4);
}

TEST(Heatbath, WeakCouplingFollowsTheExpansion) {
  // 1 - 2/beta - 1.22/beta^2 - ..., with and without overrelaxation.
  EXPECT_NEAR(MeanPlaquette({8, 8, 8, 8}, 100, 100, 0), 0.97988, 5e-5);
  EXPECT_NEAR(MeanPlaquette({6, 6, 8, 10}, 100, 100, 2), 0.97988, 5e-5);
}

TEST(Heatbath, MatchesTheKnownPlaquetteAtBetaSix) {
  EXPECT_NEAR(MeanPlaquette({8, 8, 8, 16}, 6.0, 100, 2), 0.5937, 1.2e-3);
}

TEST(Heatbath, ReturnsTheSu3FieldThatItReported) {
  for (const Dims& dims : {Dims{2, 2, 2, 2}, Dims{10, 6, 4, 8}, Dims{4, 4, 4, 4}}) {
    HeatbathProgress last;
    const auto links =
        GenerateQuenchedLinks({.dims = dims, .sweeps = 5}, [&](const auto& progress) {
          last = progress;
          return absl::OkStatus();
        });
    const GaugeReport report = LoadGaugeArray({dims, links.value()}).value().report;
    EXPECT_EQ(last.sweeps_done, 5);
    EXPECT_NEAR(report.plaquette, last.plaquette, 1e-5);
    EXPECT_LT(report.unitarity_deviation, 1e-14);
  }
}

TEST(Heatbath, TheFieldDependsOnlyOnItsOptions) {
  HeatbathOptions options = {.dims = {4, 6, 2, 8}, .beta = 5.7, .seed = 7, .sweeps = 3};
  const std::string expected = "372addb3bbed2789904dca3fa224aba6893a412e1ccaabb2116214b27e619a0b";
  const int threads = omp_get_max_threads();
  for (const int count : {1, 3, threads}) {
    omp_set_num_threads(count);
    EXPECT_EQ(Digest(options), expected);
  }
  options.seed += uint64_t{1} << 32;
  EXPECT_NE(Digest(options), expected);
}

TEST(Heatbath, TheObserverCanCancel) {
  int calls = 0;
  const auto links = GenerateQuenchedLinks({.dims = {4, 4, 4, 4}}, [&](const HeatbathProgress&) {
    return ++calls < 3 ? absl::OkStatus() : absl::CancelledError("enough");
  });
  EXPECT_TRUE(absl::IsCancelled(links.status()));
  EXPECT_EQ(calls, 3);
}

TEST(Heatbath, NamesAnImpossibleOption) {
  const Dims dims = {4, 4, 4, 4};
  const std::pair<HeatbathOptions, std::string> cases[] = {
      {{.dims = {4, 4, 5, 4}}, "Z extent"},
      {{.dims = dims, .beta = -1}, "beta"},
      {{.dims = dims, .beta = NAN}, "beta"},
      {{.dims = dims, .sweeps = 0}, "sweeps"},
      {{.dims = dims, .overrelaxation = -1}, "overrelaxation"}};
  for (const auto& [options, words] : cases) {
    EXPECT_TRUE(Says(GenerateQuenchedLinks(options).status(), words));
  }
}

}  // namespace
}  // namespace quarkd
