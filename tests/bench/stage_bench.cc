// Times the stages of a multigrid setup and of a batch of solves, inside one process.
#include <CLI/CLI.hpp>
#include <cstdio>
#include <fstream>

#include "kernels/runtime/stage_clock.h"
#include "kernels/runtime/status.h"
#include "server/formats/gauge_reader.h"
#include "server/solvers/batch_solver.h"

namespace quarkd {
namespace {

struct Problem {
  std::string file;
  double kappa = 0.135;
  double csw = 1.769;
  int columns = 12;
};

absl::StatusOr<LoadedGauge> Read(const std::string& file) {
  std::ifstream in(file, std::ios::binary);
  const std::vector<char> bytes(std::istreambuf_iterator<char>(in), {});
  return ReadGaugeFile(std::as_bytes(std::span(bytes)));
}

void Print(StageClock& clock, const char* heading, int divisor) {
  std::printf("%-48s %10s %8s\n", "stage", heading, "visits");
  for (const auto& [path, total] : std::exchange(clock.totals, {})) {
    std::printf("%-48s %10.4f %8ld\n", path.c_str(), total.seconds / divisor, total.visits);
  }
}

absl::Status Run(const Problem& problem) {
  QUARKD_ASSIGN_OR_RETURN(const LoadedGauge loaded, Read(problem.file));
  QUARKD_ASSIGN_OR_RETURN(const auto backend, Backend::Create({}));
  Context context(backend);
  const Dims& dims = loaded.gauge.dims;
  QUARKD_ASSIGN_OR_RETURN(const auto gauge, GaugeField::Upload(context, dims, loaded.gauge.links));
  QUARKD_ASSIGN_OR_RETURN(
      const auto system,
      DiracSystem::Build(context, *gauge, {0.5 / problem.kappa - 4, problem.csw, problem.csw}));
  QUARKD_ASSIGN_OR_RETURN(const auto plan, PlanMultigrid(dims, {}));

  StageClock clock;
  context.SetClock(&clock);
  QUARKD_ASSIGN_OR_RETURN(const auto setup, MultigridSetup::Build(context, *system, plan));
  Print(clock, "s", 1);
  // The first batch also tunes kernels and touches new memory.
  for (int batch = 0; batch < 2; ++batch) {
    clock.totals.clear();
    BatchSolver solver(context, system, Method::kMultigrid, setup);
    for (int i = 0; i < problem.columns; ++i) {
      QUARKD_RETURN_IF_ERROR(solver.Admit(PointSource{{}, i / 3 % 4, i % 3}, {}, false).status());
    }
    while (solver.size() > 0) {
      QUARKD_ASSIGN_OR_RETURN(const auto results, solver.Advance());
      for (const ColumnResult& result : results) QUARKD_RETURN_IF_ERROR(result.status);
    }
  }
  Print(clock, "s/column", problem.columns);
  return absl::OkStatus();
}

}  // namespace
}  // namespace quarkd

int main(int argc, char** argv) try {
  quarkd::Problem problem;
  CLI::App app("Times the stages of quarkd's multigrid.");
  app.add_option("gauge", problem.file, "A gauge file")->required()->check(CLI::ExistingFile);
  app.add_option("--kappa", problem.kappa)->capture_default_str();
  app.add_option("--csw", problem.csw)->capture_default_str();
  app.add_option("--columns", problem.columns)->capture_default_str()->check(CLI::Range(1, 48));
  CLI11_PARSE(app, argc, argv);
  const absl::Status status = quarkd::Run(problem);
  if (!status.ok()) std::fprintf(stderr, "%s\n", status.ToString().c_str());
  return status.ok() ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
