// Solves and jobs.
#include <absl/strings/str_cat.h>

#include <deque>
#include <limits>

#include "client/cpp/client.h"
#include "client/cpp/connection.h"

namespace quarkd::client {
namespace {

// Sites that are transposed at a time: 288 KiB in double precision, which stays in the L2 cache.
constexpr int64_t kTileSites = 128;

size_t CountColumns(const SolveRequest& request) {
  size_t count = 0;
  for (const Source& source : request.sources) {
    const auto* point = std::get_if<PointSource>(&source);
    if (point == nullptr) {
      ++count;
    } else {
      count += point->components.empty() ? kFermionNumbers : point->components.size();
    }
  }
  return count;
}

// A request whose array sources are in the daemon.
struct UploadedRequest {
  v1::SolveRequest message;
  std::vector<Handle> fields;
};

absl::StatusOr<Handle> UploadField(const Handle& gauge, const Dims& dims, const InputArray& array) {
  QUARKD_RETURN_IF_ERROR(CheckSize("a source", array, Volume(dims) * kFermionNumbers));
  const Connection& connection = *gauge.connection();
  v1::UploadFieldRequest request;
  *request.mutable_header()->mutable_array() = Describe(dims, array);
  *request.mutable_header()->mutable_lease() = connection.lease();
  QUARKD_ASSIGN_OR_RETURN(const v1::Field field,
                          Upload(connection, &Stub::UploadField, std::move(request),
                                 Bytes(array).size(), SourceOf(array)));
  return Handle(gauge.connection(), field.handle());
}

absl::StatusOr<UploadedRequest> Prepare(const Handle& gauge, const Dims& dims,
                                        const SolveRequest& request) {
  if (request.dirac.mass.has_value() == request.dirac.kappa.has_value()) {
    return absl::InvalidArgumentError("give exactly one of mass and kappa");
  }
  UploadedRequest out;
  out.message.set_gauge(gauge.id());
  *out.message.mutable_dirac() = Encode(request.dirac);
  *out.message.mutable_solver() = Encode(request.solver);
  out.message.set_timeout_seconds(request.solver.timeout_seconds);
  for (const Source& source : request.sources) {
    if (const auto* array = std::get_if<InputArray>(&source)) {
      QUARKD_ASSIGN_OR_RETURN(Handle field, UploadField(gauge, dims, *array));
      out.message.add_sources()->set_field(field.id());
      out.fields.push_back(std::move(field));
    } else {
      *out.message.add_sources()->mutable_point() = Encode(std::get<PointSource>(source));
    }
  }
  return out;
}

// Reads a job's events up to its summary. `solutions` is empty, or has room for every column.
absl::StatusOr<SolveResult> Follow(const Connection& connection, Download<v1::JobEvent>& events,
                                   size_t count, std::span<std::byte> solutions) {
  const auto misfit = [] {
    return absl::DataLossError("the daemon's answer does not fit the job");
  };
  const size_t column_bytes = solutions.size() / std::max<size_t>(count, 1);
  std::vector<ColumnResult> columns(count, {.status = absl::UnknownError("no result arrived")});
  std::vector<size_t> received(count);
  while (events.Next()) {
    const v1::JobEvent& event = events.message();
    if (event.has_progress()) {
      connection.Report(Decode(event.progress()));
    } else if (event.has_column()) {
      const size_t index = event.column().column();
      if (index >= count) return misfit();
      columns[index] = Decode(event.column());
    } else if (event.has_solution()) {
      const size_t index = event.solution().column();
      if (index >= count) return misfit();
      QUARKD_ASSIGN_OR_RETURN(const std::span data,
                              Unseal(event.solution().chunk(), received[index]));
      if (data.size() > column_bytes - received[index]) return misfit();
      std::copy(data.begin(), data.end(), &solutions[index * column_bytes + received[index]]);
      received[index] += data.size();
    } else if (event.has_summary()) {
      for (size_t index = 0; index < count; ++index) {
        if (columns[index].status.ok() && received[index] != column_bytes) return misfit();
      }
      SolveResult result = Decode(event.summary());
      result.columns = std::move(columns);
      return result;
    }
  }
  return events.EarlyEnd();
}

template <typename Real>
void MarkFailedColumns(const std::vector<ColumnResult>& columns,
                       std::span<std::complex<Real>> out) {
  constexpr Real kNan = std::numeric_limits<Real>::quiet_NaN();
  for (size_t index = 0; index < columns.size(); ++index) {
    const size_t size = out.size() / columns.size();
    if (!columns[index].status.ok())
      std::fill_n(&out[index * size], size, std::complex(kNan, kNan));
  }
}

v1::JobRequest MakeJobRequest(const Handle& job) {
  v1::JobRequest request;
  request.set_job(job.id());
  return request;
}

v1::FetchSolutionRequest MakeFetchRequest(const Handle& job, int column, v1::Precision precision) {
  v1::FetchSolutionRequest request;
  request.set_job(job.id());
  request.set_column(column);
  request.set_precision(precision);
  return request;
}

// From [source spin][source colour][site][sink spin][sink colour] to the propagator's order.
template <typename Complex>
void Interleave(const Complex* tile, int64_t sites, Complex* out) {
  for (int64_t site = 0; site < sites; ++site) {
    for (int sink_spin = 0; sink_spin < 4; ++sink_spin) {
      for (int source_spin = 0; source_spin < 4; ++source_spin) {
        const Complex* in =
            tile + (3 * source_spin * sites + site) * kFermionNumbers + 3 * sink_spin;
        for (int sink_colour = 0; sink_colour < 3; ++sink_colour) {
          for (int source_colour = 0; source_colour < 3; ++source_colour) {
            *out++ = in[source_colour * sites * kFermionNumbers + sink_colour];
          }
        }
      }
    }
  }
}

// Reads the 12 solutions side by side, and hands them to `take(first site, sites, tile)`.
template <typename Complex, typename Take>
absl::Status ReadTiles(const Handle& job, int columns, int64_t volume, Take take) {
  if (columns != kFermionNumbers) {
    return absl::InvalidArgumentError(
        absl::StrCat("a propagator has 12 columns, but this job has ", columns));
  }
  const Connection& connection = *job.connection();
  const v1::Precision precision = PrecisionOf(OutputArray(std::span<Complex>()));
  std::deque<ChunkReader> readers;
  for (int column = 0; column < columns; ++column) {
    readers.emplace_back(connection, &Stub::FetchSolution,
                         MakeFetchRequest(job, column, precision));
  }
  std::vector<Complex> tile(kTileSites * kPropagatorNumbers);
  for (int64_t first = 0; first < volume; first += kTileSites) {
    const int64_t sites = std::min(kTileSites, volume - first);
    for (int column = 0; column < columns; ++column) {
      const size_t size = sites * kFermionNumbers;
      const std::span row = std::span(tile).subspan(column * size, size);
      QUARKD_RETURN_IF_ERROR(readers[column].Read(std::as_writable_bytes(row)));
    }
    QUARKD_RETURN_IF_ERROR(take(first, sites, tile.data()));
    connection.Report({"download", static_cast<double>(first + sites) / volume});
  }
  for (ChunkReader& reader : readers) QUARKD_RETURN_IF_ERROR(reader.Finish());
  return absl::OkStatus();
}

}  // namespace

std::vector<double> SolveResult::Pion() const {
  if (!status.ok()) return {};
  std::vector<double> sum;
  for (const ColumnResult& column : columns) {
    sum.resize(column.pion.size());
    for (size_t t = 0; t < sum.size(); ++t) sum[t] += column.pion[t];
  }
  return sum;
}

absl::StatusOr<SolveResult> Gauge::Solve(const SolveRequest& request,
                                         const std::optional<OutputArray>& out) const {
  const size_t count = CountColumns(request);
  if (out) {
    const int64_t numbers = count * Volume(info_.dims) * kFermionNumbers;
    QUARKD_RETURN_IF_ERROR(CheckSize("the solutions", *out, numbers));
  }
  QUARKD_ASSIGN_OR_RETURN(UploadedRequest uploaded, Prepare(handle_, info_.dims, request));
  uploaded.message.set_discard_solutions(!out);
  if (out) uploaded.message.set_precision(PrecisionOf(*out));

  const Connection& connection = *handle_.connection();
  Download<v1::JobEvent> events(connection, &Stub::Solve, uploaded.message);
  QUARKD_ASSIGN_OR_RETURN(SolveResult result, Follow(connection, events, count,
                                                     out ? Bytes(*out) : std::span<std::byte>()));
  if (out) std::visit([&](auto span) { MarkFailedColumns(result.columns, span); }, *out);
  return result;
}

absl::StatusOr<Job> Gauge::Submit(const SolveRequest& request) const {
  QUARKD_ASSIGN_OR_RETURN(UploadedRequest uploaded, Prepare(handle_, info_.dims, request));
  v1::SubmitJobRequest message;
  *message.mutable_solve() = std::move(uploaded.message);
  *message.mutable_lease() = handle_.connection()->lease();
  QUARKD_ASSIGN_OR_RETURN(const v1::Job job, handle_.connection()->Call(&Stub::SubmitJob, message));
  return Job(Handle(handle_.connection(), job.handle()), info_.dims, job.columns());
}

absl::StatusOr<SolveResult> Job::Wait() const {
  Download<v1::JobEvent> events(*handle_.connection(), &Stub::WatchJob, MakeJobRequest(handle_));
  return Follow(*handle_.connection(), events, columns_, {});
}

absl::Status Job::Cancel() const {
  return handle_.connection()->Call(&Stub::CancelJob, MakeJobRequest(handle_)).status();
}

absl::Status Job::FetchSolution(int column, const OutputArray& out) const {
  QUARKD_RETURN_IF_ERROR(CheckSize("the solution", out, Volume(dims_) * kFermionNumbers));
  return ChunkReader(*handle_.connection(), &Stub::FetchSolution,
                     MakeFetchRequest(handle_, column, PrecisionOf(out)))
      .ReadAll(Bytes(out));
}

absl::Status Job::FetchPropagator(const OutputArray& out) const {
  QUARKD_RETURN_IF_ERROR(CheckSize("the propagator", out, Volume(dims_) * kPropagatorNumbers));
  const auto fetch = [this]<typename Complex>(std::span<Complex> propagator) {
    const auto take = [&](int64_t first, int64_t sites, const Complex* tile) {
      Interleave(tile, sites, &propagator[first * kPropagatorNumbers]);
      return absl::OkStatus();
    };
    return ReadTiles<Complex>(handle_, columns_, Volume(dims_), take);
  };
  return std::visit(fetch, out);
}

absl::Status Job::StreamPropagator(const SiteSink& sink) const {
  using Complex = std::complex<double>;
  std::vector<Complex> piece(kTileSites * kPropagatorNumbers);
  const auto take = [&](int64_t /*first*/, int64_t sites, const Complex* tile) {
    Interleave(tile, sites, piece.data());
    return sink(std::span(piece).first(sites * kPropagatorNumbers));
  };
  return ReadTiles<Complex>(handle_, columns_, Volume(dims_), take);
}

}  // namespace quarkd::client
