// quark: the command-line client of quarkd.
#include <chrono>
#include <cstdio>
#include <exception>
#include <utility>

#include "client/cli/arguments.h"
#include "client/cli/npy.h"
#include "client/cli/output.h"
#include "client/cli/progress_line.h"
#include "client/cpp/client.h"
#include "client/cpp/files.h"
#include "kernels/runtime/status.h"

namespace quarkd::cli {
namespace {

class Stopwatch {
 public:
  // The seconds since the last lap.
  double Lap() {
    const Clock::time_point now = Clock::now();
    return std::chrono::duration<double>(now - std::exchange(last_, now)).count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point last_ = Clock::now();
};

void Complain(std::string_view message) {
  std::fprintf(stderr, "quark: %.*s\n", static_cast<int>(message.size()), message.data());
}

// Each command puts what belongs on standard output into `text`.

absl::Status Generate(const Arguments& arguments, std::string& text) {
  QUARKD_ASSIGN_OR_RETURN(const auto client, client::Client::Connect(arguments.connection));
  QUARKD_ASSIGN_OR_RETURN(const client::Gauge gauge, client.GenerateGauge(arguments.generate));
  QUARKD_RETURN_IF_ERROR(gauge.Save(arguments.out, arguments.format, arguments.precision));
  // Reading it back proves the file, and gives the digest of its links as they were rounded.
  QUARKD_ASSIGN_OR_RETURN(const client::GaugeInfo info, client.InspectGauge(arguments.out));
  text = Describe(info, arguments.json);
  return absl::OkStatus();
}

absl::Status Inspect(const Arguments& arguments, std::string& text) {
  QUARKD_ASSIGN_OR_RETURN(const auto client, client::Client::Connect(arguments.connection));
  QUARKD_ASSIGN_OR_RETURN(const client::GaugeInfo info,
                          client.InspectGauge(arguments.gauge, arguments.load));
  text = Describe(info, arguments.json);
  return absl::OkStatus();
}

absl::Status Solve(const Arguments& arguments, std::string& text) {
  Stopwatch wall, stage;
  ClientTimes times;
  QUARKD_ASSIGN_OR_RETURN(const auto client, client::Client::Connect(arguments.connection));
  times.connect_seconds = stage.Lap();
  QUARKD_ASSIGN_OR_RETURN(const client::Gauge gauge,
                          client.LoadGauge(arguments.gauge, arguments.load));
  times.load_seconds = stage.Lap();

  const client::SolveRequest request = {arguments.dirac, {arguments.source}, arguments.solver};
  client::SolveResult result;
  if (arguments.out.empty()) {
    QUARKD_ASSIGN_OR_RETURN(result, gauge.Solve(request));
  } else {
    QUARKD_ASSIGN_OR_RETURN(const client::Job job, gauge.Submit(request));
    QUARKD_ASSIGN_OR_RETURN(result, job.Wait());
    stage.Lap();
    if (result.status.ok()) {
      QUARKD_RETURN_IF_ERROR(WritePropagator(job, gauge.info().dims, arguments.out));
    }
    times.fetch_seconds = stage.Lap();
  }
  times.wall_seconds = wall.Lap();
  text = Describe(gauge.info(), result, times, arguments.json);
  return result.status;
}

absl::Status Status(const Arguments& arguments, std::string& text) {
  client::ConnectOptions options = arguments.connection;
  options.may_start_daemon = false;
  QUARKD_ASSIGN_OR_RETURN(const auto client, client::Client::Connect(options));
  QUARKD_ASSIGN_OR_RETURN(const client::DaemonStatus status, client.GetStatus());
  text = Describe(client.address(), status, arguments.json);
  return absl::OkStatus();
}

absl::Status Run(Arguments arguments, std::string& text) {
  ProgressLine progress;
  arguments.connection.on_warning = Complain;
  if (!arguments.quiet) {
    arguments.connection.on_progress = std::bind_front(&ProgressLine::Show, &progress);
  }
  if (!arguments.out.empty()) QUARKD_RETURN_IF_ERROR(client::CheckWritable(arguments.out));
  switch (arguments.command) {
    case Command::kGenerate:
      return Generate(arguments, text);
    case Command::kInspect:
      return Inspect(arguments, text);
    case Command::kSolve:
      return Solve(arguments, text);
    case Command::kStatus:
      break;
  }
  return Status(arguments, text);
}

int Main(int argc, char** argv) {
  std::variant<Arguments, int> parsed = ParseArguments(argc, argv);
  if (const int* exit_status = std::get_if<int>(&parsed)) return *exit_status;

  std::string text;
  absl::Status status = Run(std::get<Arguments>(std::move(parsed)), text);
  if (std::fputs(text.c_str(), stdout) == EOF || std::fflush(stdout) != 0) {
    status.Update(absl::DataLossError("cannot write to standard output"));
  }
  if (!status.ok()) Complain(std::string(status.message()));
  return status.ok() ? 0 : 1;
}

}  // namespace
}  // namespace quarkd::cli

int main(int argc, char** argv) {
  try {
    return quarkd::cli::Main(argc, argv);
  } catch (const std::exception& error) {
    quarkd::cli::Complain(error.what());
    return 1;
  }
}
