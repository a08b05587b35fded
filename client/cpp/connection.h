// The channel to a daemon, and the streams of chunks that run over it. Internal to the library.
#pragma once

#include <absl/status/statusor.h>

#include <algorithm>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "client/cpp/client.h"
#include "client/cpp/daemon.h"
#include "client/cpp/messages.h"
#include "kernels/runtime/status.h"
#include "quarkd/v1/service.grpc.pb.h"

namespace quarkd::client {

using Stub = v1::Quarkd::Stub;

template <typename Message>
class Download;

class Connection {
 public:
  static absl::StatusOr<std::shared_ptr<Connection>> Open(const ConnectOptions& options);
  ~Connection();

  Stub& stub() const { return *stub_; }
  const std::string& address() const { return address_; }
  // Handles under this lease end with the connection, even if this process is killed.
  const v1::Lease& lease() const { return lease_; }

  void Report(const Progress& progress) const;
  absl::Status Convert(const grpc::Status& status) const;

  template <typename Request, typename Response>
  absl::StatusOr<Response> Call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                             Response*),
                                const Request& request) const {
    grpc::ClientContext context;
    Response response;
    QUARKD_RETURN_IF_ERROR(Convert((stub().*method)(&context, request, &response)));
    return response;
  }

 private:
  Connection();
  absl::Status ChooseDaemon(const ConnectOptions& options);

  std::unique_ptr<PrivateDaemon> daemon_;
  std::string address_;
  ProgressCallback on_progress_;
  std::unique_ptr<Stub> stub_;
  std::unique_ptr<Download<v1::Session>> session_;
  v1::Lease lease_;
};

// A call that streams from the daemon. It is cancelled if it is left early.
template <typename Message>
class Download {
 public:
  template <typename Method, typename Request>
  Download(const Connection& connection, Method method, const Request& request)
      : connection_(connection), reader_((connection.stub().*method)(&context_, request)) {}
  ~Download() {
    if (!reader_) return;
    context_.TryCancel();
    while (Next()) {
    }
  }

  // Reads into message(). After false, status() says how the call ended.
  bool Next() {
    if (!reader_) return false;
    if (reader_->Read(&message_)) return true;
    status_ = connection_.Convert(reader_->Finish());
    reader_.reset();
    return false;
  }
  const Message& message() const { return message_; }
  const absl::Status& status() const { return status_; }
  // The status of a call that ended before it should have.
  absl::Status EarlyEnd() const {
    return status_.ok() ? absl::DataLossError("the daemon's answer ended early") : status_;
  }

 private:
  const Connection& connection_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReader<Message>> reader_;
  Message message_;
  absl::Status status_;
};

// Sets the offset and the checksum of a chunk that has its data.
void Seal(v1::Chunk& chunk, uint64_t offset);
// The data of a chunk that must start at `offset`.
absl::StatusOr<std::span<const std::byte>> Unseal(const v1::Chunk& chunk, uint64_t offset);

// Puts `size` bytes, from `offset` of what is being uploaded, into `data`.
using ByteSource = std::function<absl::Status(uint64_t offset, size_t size, std::string& data)>;

// Sends `request`, which holds a header, and then `size` bytes in chunks.
template <typename Request, typename Response>
absl::StatusOr<Response> Upload(
    const Connection& connection,
    std::unique_ptr<grpc::ClientWriter<Request>> (Stub::*method)(grpc::ClientContext*, Response*),
    Request request, uint64_t size, const ByteSource& source) {
  constexpr uint64_t kChunkBytes = 1 << 20;
  grpc::ClientContext context;
  Response response;
  const auto writer = (connection.stub().*method)(&context, &response);
  absl::Status status;
  // A write fails when the daemon has refused the upload. Finish then gives the reason.
  for (uint64_t offset = 0; writer->Write(request) && offset < size;) {
    const size_t count = std::min(kChunkBytes, size - offset);
    status = source(offset, count, *request.mutable_chunk()->mutable_data());
    if (!status.ok()) break;
    Seal(*request.mutable_chunk(), offset);
    connection.Report({"upload", static_cast<double>(offset) / size});
    offset += count;
  }
  if (status.ok()) {
    writer->WritesDone();
  } else {
    context.TryCancel();
  }
  status.Update(connection.Convert(writer->Finish()));
  QUARKD_RETURN_IF_ERROR(status);
  return response;
}

// Reads a stream of chunks in pieces of any size.
class ChunkReader {
 public:
  template <typename Method, typename Request>
  ChunkReader(const Connection& connection, Method method, const Request& request)
      : connection_(connection), call_(connection, method, request) {}

  // The unread bytes of the current chunk, or of the next. Empty at the stream's good end.
  absl::StatusOr<std::span<const std::byte>> ReadSome(size_t limit = SIZE_MAX);
  absl::Status Read(std::span<std::byte> out);
  // Fills `out` with the whole stream, and reports progress.
  absl::Status ReadAll(std::span<std::byte> out);
  // Checks that nothing is left, and that the call succeeded.
  absl::Status Finish();

 private:
  const Connection& connection_;
  Download<v1::Chunk> call_;
  uint64_t received_ = 0;
  std::span<const std::byte> unread_;
};

std::span<const std::byte> Bytes(const InputArray& array);
std::span<std::byte> Bytes(const OutputArray& array);
ByteSource SourceOf(const InputArray& array);

// These three take an InputArray or an OutputArray.
template <typename Array>
v1::Precision PrecisionOf(const Array& array) {
  return array.index() == 0 ? v1::PRECISION_DOUBLE : v1::PRECISION_SINGLE;
}

template <typename Array>
v1::ArrayHeader Describe(const Dims& dims, const Array& array) {
  v1::ArrayHeader header;
  header.mutable_dims()->Assign(dims.begin(), dims.end());
  header.set_precision(PrecisionOf(array));
  return header;
}

absl::Status SizeError(const char* what, size_t size, int64_t expected);

template <typename Array>
absl::Status CheckSize(const char* what, const Array& array, int64_t expected) {
  const size_t size = std::visit([](auto span) { return span.size(); }, array);
  return std::cmp_equal(size, expected) ? absl::OkStatus() : SizeError(what, size, expected);
}

}  // namespace quarkd::client
