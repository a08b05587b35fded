// Connecting, and moving gauge fields in and out.
#include "client/cpp/client.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "client/cpp/connection.h"
#include "client/cpp/files.h"

namespace quarkd::client {
namespace {

v1::UploadGaugeRequest MakeHeader(const Connection& connection, const LoadOptions& options) {
  v1::UploadGaugeRequest request;
  *request.mutable_header()->mutable_options() = Encode(options);
  *request.mutable_header()->mutable_lease() = connection.lease();
  return request;
}

absl::Status ReadAt(int file, uint64_t offset, size_t size, std::string& data) {
  data.resize(size);
  for (size_t done = 0; done < size;) {
    const ssize_t count = TEMP_FAILURE_RETRY(pread(file, &data[done], size - done, offset + done));
    if (count < 0) return absl::ErrnoToStatus(errno, "cannot read the file");
    if (count == 0) return absl::DataLossError("the file shrank while it was being read");
    done += count;
  }
  return absl::OkStatus();
}

template <typename Response, typename Method>
absl::StatusOr<Response> UploadFile(const Connection& connection, Method method,
                                    const std::filesystem::path& path, const LoadOptions& options) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat attributes = {};
  if (file.get() < 0 || fstat(file.get(), &attributes) != 0) {
    const int error = errno;
    return absl::ErrnoToStatus(error, absl::StrCat("cannot open ", path.string()));
  }
  if (!S_ISREG(attributes.st_mode)) {
    return absl::InvalidArgumentError(absl::StrCat(path.string(), " is not a regular file"));
  }
  v1::UploadGaugeRequest request = MakeHeader(connection, options);
  request.mutable_header()->mutable_file()->set_size(attributes.st_size);
  absl::StatusOr<Response> response =
      Upload(connection, method, std::move(request), attributes.st_size,
             std::bind_front(ReadAt, file.get()));
  if (response.ok()) return response;
  return absl::Status(response.status().code(),
                      absl::StrCat(path.string(), ": ", response.status().message()));
}

ChunkReader Export(const Handle& gauge, v1::GaugeFormat format, v1::Precision precision) {
  v1::ExportGaugeRequest request;
  request.set_gauge(gauge.id());
  request.set_format(format);
  request.set_precision(precision);
  return {*gauge.connection(), &Stub::ExportGauge, request};
}

}  // namespace

absl::StatusOr<Client> Client::Connect(const ConnectOptions& options) {
  QUARKD_ASSIGN_OR_RETURN(std::shared_ptr<Connection> connection, Connection::Open(options));
  return Client(std::move(connection));
}

const std::string& Client::address() const { return connection_->address(); }

absl::StatusOr<DaemonStatus> Client::GetStatus() const {
  QUARKD_ASSIGN_OR_RETURN(const v1::DaemonStatus status,
                          connection_->Call(&Stub::GetStatus, v1::GetStatusRequest()));
  return Decode(status);
}

absl::StatusOr<Gauge> Client::LoadGauge(const std::filesystem::path& path,
                                        const LoadOptions& options) const {
  QUARKD_ASSIGN_OR_RETURN(const v1::Gauge gauge,
                          UploadFile<v1::Gauge>(*connection_, &Stub::UploadGauge, path, options));
  return Gauge(Handle(connection_, gauge.handle()), Decode(gauge.info()));
}

absl::StatusOr<GaugeInfo> Client::InspectGauge(const std::filesystem::path& path,
                                               const LoadOptions& options) const {
  QUARKD_ASSIGN_OR_RETURN(
      const v1::GaugeInfo info,
      UploadFile<v1::GaugeInfo>(*connection_, &Stub::InspectGauge, path, options));
  return Decode(info);
}

absl::StatusOr<Gauge> Client::UploadGauge(const Dims& dims, const InputArray& links,
                                          const LoadOptions& options) const {
  QUARKD_RETURN_IF_ERROR(CheckSize("the links", links, Volume(dims) * kLinkNumbers));
  v1::UploadGaugeRequest request = MakeHeader(*connection_, options);
  *request.mutable_header()->mutable_array() = Describe(dims, links);
  QUARKD_ASSIGN_OR_RETURN(const v1::Gauge gauge,
                          Upload(*connection_, &Stub::UploadGauge, std::move(request),
                                 Bytes(links).size(), SourceOf(links)));
  return Gauge(Handle(connection_, gauge.handle()), Decode(gauge.info()));
}

absl::StatusOr<Gauge> Client::GenerateGauge(const GenerateOptions& options) const {
  v1::GenerateGaugeRequest request = Encode(options);
  *request.mutable_lease() = connection_->lease();
  Download<v1::GenerateGaugeEvent> events(*connection_, &Stub::GenerateGauge, request);
  while (events.Next()) {
    if (events.message().has_gauge()) {
      const v1::Gauge& gauge = events.message().gauge();
      return Gauge(Handle(connection_, gauge.handle()), Decode(gauge.info()));
    }
    const v1::GenerateProgress& progress = events.message().progress();
    connection_->Report({"generate",
                         progress.sweeps_done() / std::max(1.0, 1.0 * progress.sweeps()),
                         absl::StrCat("sweep ", progress.sweeps_done(), "/", progress.sweeps())});
  }
  return events.EarlyEnd();
}

absl::Status Gauge::FetchLinks(const OutputArray& out) const {
  QUARKD_RETURN_IF_ERROR(CheckSize("the links", out, Volume(info_.dims) * kLinkNumbers));
  return Export(handle_, v1::GAUGE_FORMAT_ARRAY, PrecisionOf(out)).ReadAll(Bytes(out));
}

absl::Status Gauge::Save(const std::filesystem::path& path, FileFormat format,
                         Precision precision) const {
  return WriteAtomically(path, [&](const ByteSink& sink) -> absl::Status {
    ChunkReader file = Export(
        handle_, format == FileFormat::kNersc ? v1::GAUGE_FORMAT_NERSC : v1::GAUGE_FORMAT_ILDG,
        Encode(precision));
    while (true) {
      QUARKD_ASSIGN_OR_RETURN(const std::span bytes, file.ReadSome());
      if (bytes.empty()) return absl::OkStatus();
      QUARKD_RETURN_IF_ERROR(sink(bytes));
    }
  });
}

}  // namespace quarkd::client
