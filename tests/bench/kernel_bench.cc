// Times the hot kernels on one backend, beside the machine's ceilings.
#include <CLI/CLI.hpp>
#include <cstdio>

#include "kernels/blas/blas.h"
#include "kernels/dirac/link_kernels.h"
#include "kernels/gauge/heatbath.h"
#include "kernels/multigrid/coarse_stencil.h"
#include "kernels/multigrid/transfer.h"
#include "kernels/runtime/status.h"
#include "server/solvers/dirac_system.h"
#include "server/solvers/reduced_system.h"
#include "tests/bench/ceilings.h"

namespace quarkd {
namespace {

constexpr double kHopFlop = 1320;
constexpr double kCloverFlop = 552;
constexpr int kVectors = 24;

// Bytes read plus bytes written.
double CopyGigabytesPerSecond(Context& context) {
  constexpr size_t kBytes = size_t{512} << 20;
  const auto from = context.Allocate<std::byte>(kBytes);
  const auto to = context.Allocate<std::byte>(kBytes);
  context.backend().Zero(from.data(), kBytes);
  return 2e-9 * kBytes / BestSeconds([&] {
           context.backend().Copy(to.data(), from.data(), kBytes);
           context.Wait().IgnoreError();
         });
}

template <class Work>
void Report(Context& context, const char* name, int columns, double flop_per_column, Work work) {
  constexpr int kRepeats = 4;
  constexpr int kTuningLaunches = 24;
  for (int i = 0; i < kTuningLaunches; ++i) work();
  const double seconds = BestSeconds([&] {
                           for (int i = 0; i < kRepeats; ++i) work();
                           context.Wait().IgnoreError();
                         }) /
                         (kRepeats * columns);
  if (!context.backend().ok()) return;
  std::printf("%-28s %7d %14.4f %10.1f\n", name, columns, 1e3 * seconds,
              flop_per_column / seconds / 1e9);
}

void TimeHopping(Context& context, const char* name, const Stencil& stencil, int columns,
                 double flop_per_site) {
  const Batch in = ReducedSystem(stencil).Noise(context, columns, 1);
  const Batch out = MakeBatch(context, stencil.part_shape(), columns);
  // A coarse operator stores its links multiplied by the inverse diagonal.
  const bool coarse = dynamic_cast<const CoarseStencil*>(&stencil) != nullptr;
  const Sweep sweep = {.form = coarse ? Sweep::Form::kInverseDiagonal : Sweep::Form::kOperator,
                       .hop = {1, &in}};
  Report(context, name, columns, flop_per_site * Volume(stencil.layout().dims()) / stencil.parts(),
         [&] { stencil.Run(context, out, sweep); });
}

absl::Status TimeMultigridKernels(Context& context, const Stencil& fine) {
  const Aggregation aggregation(context, fine, {4, 4, 4, 4});
  Batch basis;
  for (int i = 0; i < kVectors; ++i)
    basis.push_back(fine.layout().Noise(context, fine.components(), i));
  OrthonormaliseOnBlocks(context, aggregation, basis);
  QUARKD_ASSIGN_OR_RETURN(const auto coarse,
                          CoarseStencil::Build(context, fine, aggregation, basis));
  const Transfer down(context, Transfer::Way::kRestrict, aggregation.first_part(), basis,
                      Precision::kHalf);
  const Transfer up(context, Transfer::Way::kProlong, aggregation.first_part(), basis,
                    Precision::kHalf);
  for (const int columns : {1, 12, 16}) {
    const Batch even = ReducedSystem(fine).Noise(context, columns, 2);
    const Batch small = MakeBatch(context, coarse->shape(), columns);
    const double flop = 8.0 * kVectors * fine.components() * Volume(fine.layout().dims()) / 2;
    Report(context, "restriction, 16 bits", columns, flop,
           [&] { down.Apply(context, small, even); });
    Report(context, "prolongation, 16 bits", columns, flop,
           [&] { up.Apply(context, even, small); });
    const double hop_flop = 8.0 * kDirections * coarse->components() * coarse->components();
    TimeHopping(context, "coarse hopping, fp32", *coarse, columns, hop_flop);
    TimeHopping(context, "coarse hopping, 16 bits", *coarse->WithHalfMatrices(context), columns,
                hop_flop);
  }
  return context.Wait();
}

absl::Status TimeKernels(Context& context, const Dims& dims, int link_reals) {
  QUARKD_RETURN_IF_ERROR(ValidateDims(dims));
  for (const int extent : dims) {
    if (extent % 4 != 0) return absl::InvalidArgumentError("every extent must be a multiple of 4");
  }
  QUARKD_ASSIGN_OR_RETURN(const auto links, GenerateQuenchedLinks({.dims = dims, .sweeps = 2}));
  QUARKD_ASSIGN_OR_RETURN(const auto gauge, GaugeField::Upload(context, dims, links));
  QUARKD_ASSIGN_OR_RETURN(const auto system,
                          DiracSystem::Build(context, *gauge, {.csw = 1, .csw_t = 1}, link_reals));
  const auto half = system->sloppy()->WithHalfMatrices(context);

  std::printf("%-28s %7s %14s %10s\n", "kernel", "columns", "ms per column", "GFLOP/s");
  for (const int columns : {1, 12}) {
    TimeHopping(context, "hopping, fp64", *system->exact(), columns, kHopFlop);
    TimeHopping(context, "hopping, fp32", *system->sloppy(), columns, kHopFlop);
    for (const Stencil* stencil : {system->sloppy().get(), half.get()}) {
      const ReducedSystem reduced(*stencil);
      const Batch in = reduced.Noise(context, columns, 3);
      const Batch out = MakeBatch(context, reduced.shape(), columns);
      Report(context, stencil == half.get() ? "even-odd clover, 16 bits" : "even-odd clover, fp32",
             columns, (kHopFlop + kCloverFlop) * Volume(dims),
             [&] { reduced.Apply(context, out, in); });
    }
  }
  return TimeMultigridKernels(context, *system->sloppy());
}

absl::Status Run(const BackendOptions& options, const Dims& dims, int link_reals,
                 bool ceilings_only) {
  QUARKD_ASSIGN_OR_RETURN(const auto backend, Backend::Create(options));
  Context context(backend);
  const double copy = CopyGigabytesPerSecond(context);
  QUARKD_RETURN_IF_ERROR(context.Wait());
  if (ceilings_only) {
    std::printf("{\"fma_gflops\": %.1f, \"copy_gbs\": %.1f}\n", HostFmaGflops(), copy);
    return absl::OkStatus();
  }
  std::printf("%s (%s), lattice %s\ncopy %.1f GB/s; the host's fp32 FMA peak %.1f GFLOP/s\n",
              backend->name().c_str(), backend->description().c_str(), ToString(dims).c_str(), copy,
              HostFmaGflops());
  return TimeKernels(context, dims, link_reals);
}

}  // namespace
}  // namespace quarkd

int main(int argc, char** argv) try {
  using quarkd::BackendKind;
  const std::map<std::string, BackendKind> backends = {{"auto", BackendKind::kAuto},
                                                       {"cpu", BackendKind::kCpu},
                                                       {"cuda", BackendKind::kCuda},
                                                       {"emulated", BackendKind::kEmulated}};
  std::string backend = "auto";
  quarkd::BackendOptions options;
  quarkd::Dims dims = {16, 16, 16, 32};
  int link_reals = quarkd::DiracSystem::kLinkReals;
  bool ceilings_only = false;
  CLI::App app("Times quarkd's kernels.");
  app.add_option("--backend", backend)->check(CLI::IsMember(backends));
  app.add_option("--instruction-set", options.instruction_set, "For cpu: avx512, avx2 or baseline");
  app.add_option("--dims", dims, "X,Y,Z,T")->delimiter(',');
  app.add_option("--link-reals", link_reals)->check(CLI::IsMember({8, 12, 18}));
  app.add_flag("--ceilings", ceilings_only, "Print only the ceilings, as JSON");
  CLI11_PARSE(app, argc, argv);
  options.kind = backends.at(backend);
  const absl::Status status = quarkd::Run(options, dims, link_reals, ceilings_only);
  if (!status.ok()) std::fprintf(stderr, "%s\n", status.ToString().c_str());
  return status.ok() ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
