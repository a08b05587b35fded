// The C++ client of quarkd. docs/cpp.md has an example.
//
// Objects free what they hold in the daemon when they are destroyed, in any order: the connection,
// and a private daemon, end with the last of them. Threads may share them.
#pragma once

#include <absl/status/statusor.h>

#include <filesystem>
#include <memory>
#include <string_view>

#include "client/cpp/types.h"

namespace quarkd::client {

class Connection;

// Owns something that the daemon holds.
class Handle {
 public:
  Handle(std::shared_ptr<Connection> connection, std::string id);
  Handle(Handle&&) noexcept = default;
  Handle& operator=(Handle&& other) noexcept;
  ~Handle();

  const std::shared_ptr<Connection>& connection() const { return connection_; }
  const std::string& id() const { return id_; }

 private:
  std::shared_ptr<Connection> connection_;
  std::string id_;
};

// A solve that runs in the background. The daemon holds its solutions. Destroying it stops it.
class Job {
 public:
  // Takes consecutive runs of whole sites. An error ends the transfer.
  using SiteSink = std::function<absl::Status(std::span<const std::complex<double>>)>;

  // Waits for the end. Failed columns are no error here: see SolveResult::status.
  absl::StatusOr<SolveResult> Wait() const;
  // Columns that have finished can still be fetched.
  absl::Status Cancel() const;

  // Waits for one column, and writes its solution as (T,Z,Y,X,spin,colour).
  absl::Status FetchSolution(int column, const OutputArray& out) const;
  // Waits for a job of 12 columns, ordered by spin and then colour, and writes them as
  // (T,Z,Y,X, sink spin, source spin, sink colour, source colour).
  absl::Status FetchPropagator(const OutputArray& out) const;
  // The same, piece by piece, for a propagator that need not fit in memory.
  absl::Status StreamPropagator(const SiteSink& sink) const;

  int columns() const { return columns_; }

 private:
  friend class Gauge;
  Job(Handle handle, const Dims& dims, int columns)
      : handle_(std::move(handle)), dims_(dims), columns_(columns) {}

  Handle handle_;
  Dims dims_;
  int columns_;
};

class Gauge {
 public:
  const GaugeInfo& info() const { return info_; }

  // Solves M x = b for all columns as one batch, and writes (column,T,Z,Y,X,spin,colour) to `out`.
  // With no `out`, no solutions travel. Failed columns are no error here: see SolveResult::status.
  // Their solutions are NaN.
  absl::StatusOr<SolveResult> Solve(const SolveRequest& request,
                                    const std::optional<OutputArray>& out = std::nullopt) const;
  // Starts the same work, and returns once the daemon has accepted it.
  absl::StatusOr<Job> Submit(const SolveRequest& request) const;

  // Writes (T,Z,Y,X,mu,3,3).
  absl::Status FetchLinks(const OutputArray& out) const;
  // The file appears whole or not at all.
  absl::Status Save(const std::filesystem::path& path, FileFormat format,
                    Precision precision = Precision::kDouble) const;

 private:
  friend class Client;
  Gauge(Handle handle, GaugeInfo info) : handle_(std::move(handle)), info_(std::move(info)) {}

  Handle handle_;
  GaugeInfo info_;
};

struct ConnectOptions {
  // unix:PATH or HOST:PORT. Empty takes $QUARKD_SERVER, else the user's own daemon at the default
  // socket, else a private daemon.
  std::string server;
  // auto, cpu, cuda or emulated. Setting it forces a private daemon.
  std::string backend;
  bool may_start_daemon = true;
  // For a private daemon. Empty takes the quarkd beside this program, else the one on PATH.
  std::filesystem::path daemon_program;
  // Both are optional, and are called on the thread that made the request.
  ProgressCallback on_progress;
  std::function<void(std::string_view)> on_warning;
};

class Client {
 public:
  static absl::StatusOr<Client> Connect(const ConnectOptions& options = {});

  const std::string& address() const;
  absl::StatusOr<DaemonStatus> GetStatus() const;

  // Uploads an ILDG, SciDAC, NERSC, MILC or openQCD file, which the daemon verifies.
  absl::StatusOr<Gauge> LoadGauge(const std::filesystem::path& path,
                                  const LoadOptions& options = {}) const;
  // The same, but the daemon keeps nothing.
  absl::StatusOr<GaugeInfo> InspectGauge(const std::filesystem::path& path,
                                         const LoadOptions& options = {}) const;
  // `links` is (T,Z,Y,X,mu,3,3), with mu in the order x, y, z, t.
  absl::StatusOr<Gauge> UploadGauge(const Dims& dims, const InputArray& links,
                                    const LoadOptions& options = {}) const;
  absl::StatusOr<Gauge> GenerateGauge(const GenerateOptions& options) const;

 private:
  explicit Client(std::shared_ptr<Connection> connection) : connection_(std::move(connection)) {}

  std::shared_ptr<Connection> connection_;
};

}  // namespace quarkd::client
