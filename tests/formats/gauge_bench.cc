// Measures the figures in docs/gauge-files.md.
//   quarkd_gauge_bench         the generator's plaquette at beta 6.0 on 16^3 x 32, and its speed
//   quarkd_gauge_bench FILE    the time to load FILE from memory, with all checks and the digest
#include <absl/strings/str_format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <fstream>
#include <sstream>

#include "kernels/gauge/heatbath.h"
#include "kernels/runtime/status.h"
#include "server/formats/gauge_reader.h"

namespace quarkd {
namespace {

using Clock = std::chrono::steady_clock;

double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

absl::Status MeasurePlaquette() {
  constexpr int kBins = 20;
  constexpr int kSweepsPerBin = 10;
  HeatbathOptions options = {.dims = {16, 16, 16, 32}, .beta = 6.0};
  const int thermalisation = options.sweeps;
  options.sweeps += kBins * kSweepsPerBin;

  std::array<double, kBins> bins{};
  const Clock::time_point start = Clock::now();
  const auto observe = [&](const HeatbathProgress& progress) {
    const int measured = progress.sweeps_done - thermalisation;
    if (measured == 0) absl::PrintF("%d sweeps: %.1f s\n", thermalisation, SecondsSince(start));
    if (measured > 0) bins[(measured - 1) / kSweepsPerBin] += progress.plaquette / kSweepsPerBin;
    return absl::OkStatus();
  };
  QUARKD_RETURN_IF_ERROR(GenerateQuenchedLinks(options, observe).status());

  double mean = 0;
  for (const double bin : bins) mean += bin / kBins;
  double variance = 0;
  for (const double bin : bins) variance += (bin - mean) * (bin - mean) / (kBins * (kBins - 1));
  absl::PrintF("plaquette over %d more sweeps: %.6f +- %.6f (%d bins)\n", kBins * kSweepsPerBin,
               mean, std::sqrt(variance), kBins);
  return absl::OkStatus();
}

absl::Status MeasureLoading(const char* path) {
  std::ostringstream contents;
  if (!(contents << std::ifstream(path, std::ios::binary).rdbuf())) {
    return absl::NotFoundError(absl::StrCat("cannot read ", path));
  }
  std::array<double, 9> seconds{};
  for (double& elapsed : seconds) {
    const Clock::time_point start = Clock::now();
    QUARKD_RETURN_IF_ERROR(ReadGaugeFile(std::as_bytes(std::span(contents.view()))).status());
    elapsed = SecondsSince(start);
  }
  std::sort(seconds.begin(), seconds.end());
  absl::PrintF("load: median %.3f s, best %.3f s\n", seconds[seconds.size() / 2], seconds[0]);
  return absl::OkStatus();
}

}  // namespace
}  // namespace quarkd

int main(int argc, char** argv) {
  const absl::Status status =
      argc > 1 ? quarkd::MeasureLoading(argv[1]) : quarkd::MeasurePlaquette();
  if (!status.ok()) absl::FPrintF(stderr, "%s\n", status.message());
  return status.ok() ? 0 : 1;
}
