// What a GPU needs of the code, checked on the emulated backend.
#include <algorithm>
#include <numeric>

#include "server/solvers/selftest.h"
#include "tests/unit/fixture.h"

namespace quarkd {
namespace {

TEST(Staging, CarriesTransfersOfAnySizeInOrder) {
  Bench bench({BackendKind::kEmulated});
  std::vector<std::vector<uint32_t>> sent;
  std::vector<DeviceArray<uint32_t>> arrays;
  for (const size_t size : {1, 300'001, 17, 3'000'001, 1 << 20, 5}) {
    std::vector<uint32_t> numbers(size);
    std::iota(numbers.begin(), numbers.end(), size);
    sent.push_back(numbers);
    arrays.push_back(bench.context.Upload(numbers));
    std::ranges::fill(numbers, 0);  // The caller's memory is free at once.
  }
  std::vector<std::vector<uint32_t>> received;
  for (const auto& array : arrays) {
    bench.context.backend().Download(received.emplace_back(array.size()).data(), array.data(),
                                     array.size() * sizeof(uint32_t));
  }
  ASSERT_EQ(bench.context.Wait(), absl::OkStatus());
  EXPECT_TRUE(received == sent);
}

TEST(DeviceMultigrid, WaitsAtMostFiveTimesAnIterationAndLosesNoIterations) {
  const Dims dims = {8, 4, 4, 8};
  const Numbers links = reference::RandomLinks(dims, 1, 0.3);
  const WilsonParameters light = {.mass = -0.72, .boundary = {}};
  const std::vector<Source> sources = {PointSource{}, PointSource{{1, 2, 3, 4}},
                                       PointSource{{}, 3, 2}};
  for (const int levels : {2, 3}) {
    SCOPED_TRACE(levels);
    const MultigridOptions options = {levels,
                                      {{.block = {2, 2, 2, 2}, .vectors = 8, .smoother_steps = 4}}};
    Bench cpu;
    const auto cpu_system = cpu.System(dims, links, light);
    const auto expected =
        cpu.Solve(cpu_system, Method::kMultigrid, sources, {}, cpu.Setup(*cpu_system, options));

    Bench device({BackendKind::kEmulated});
    const Backend& backend = device.context.backend();
    const auto system = device.System(dims, links, light);
    BatchSolver solver(device.context, system, Method::kMultigrid, device.Setup(*system, options));
    for (const Source& source : sources) Must(solver.Admit(source, {}));
    while (solver.size() > 0) {
      const uint64_t before = backend.waits();
      for (const ColumnResult& result : Must(solver.Advance())) {
        EXPECT_EQ(result.status, absl::OkStatus());
        EXPECT_LE(result.iterations, 1.1 * expected[result.id - 1].iterations);
      }
      EXPECT_LE(backend.waits() - before, 5);
    }
  }
}

TEST(DeviceLoss, OutlastsClearFailure) {
  Bench bench({BackendKind::kEmulated});
  Backend& backend = bench.context.backend();
  backend.Fail(absl::InternalError("passing"));
  backend.ClearFailure();
  EXPECT_EQ(backend.health(), absl::OkStatus());
  backend.Lose("an illegal address");
  backend.ClearFailure();
  EXPECT_TRUE(absl::IsUnavailable(backend.health()));
  EXPECT_EQ(backend.Wait(), backend.health());
  EXPECT_EQ(backend.Allocate(8), nullptr);
}

TEST(StartUpCheck, PassesOrNamesTheCheckThatFails) {
  EXPECT_EQ(CheckBeforeServing(Must(Backend::Create({BackendKind::kEmulated}))), absl::OkStatus());
  const absl::Status status =
      CheckBeforeServing(Must(Backend::Create({BackendKind::kEmulated, 1024})));
  EXPECT_NE(status.ToString().find("noise, conversion and reordering"), std::string::npos)
      << status;
}

}  // namespace
}  // namespace quarkd
