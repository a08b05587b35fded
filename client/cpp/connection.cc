#include "client/cpp/connection.h"

#include <absl/strings/str_cat.h>
#include <grpc/grpc.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>
#include <xxhash.h>

#include <cstdlib>

namespace quarkd::client {

Connection::Connection() = default;
Connection::~Connection() = default;

absl::StatusOr<std::shared_ptr<Connection>> Connection::Open(const ConnectOptions& options) {
  std::shared_ptr<Connection> self(new Connection);
  self->on_progress_ = options.on_progress;
  QUARKD_RETURN_IF_ERROR(self->ChooseDaemon(options));

  // Never undone: after a large write, gRPC 1.51 takes up to ten seconds to shut itself down.
  [[maybe_unused]] static const bool grpc_is_held = (grpc_init(), true);
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);  // They would keep a copy of all that is uploaded.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  self->stub_ = v1::Quarkd::NewStub(
      grpc::CreateCustomChannel(self->address_, grpc::InsecureChannelCredentials(), arguments));

  self->session_ =
      std::make_unique<Download<v1::Session>>(*self, &Stub::OpenSession, v1::OpenSessionRequest());
  if (!self->session_->Next()) return self->session_->EarlyEnd();
  self->lease_.set_session(self->session_->message().handle());
  return self;
}

absl::Status Connection::ChooseDaemon(const ConnectOptions& options) {
  std::vector<std::string> arguments;
  if (options.backend.empty()) {
    const char* variable = std::getenv("QUARKD_SERVER");
    address_ = options.server.empty() && variable != nullptr ? variable : options.server;
    if (!address_.empty()) return absl::OkStatus();

    const absl::StatusOr<std::string> own = FindOwnDaemon();
    address_ = own.value_or("");
    if (own.ok() || !options.may_start_daemon) return own.status();
    if (absl::IsPermissionDenied(own.status()) && options.on_warning) {
      options.on_warning(std::string(own.status().message()));
    }
  } else if (!options.server.empty() || !options.may_start_daemon) {
    return absl::InvalidArgumentError("a backend starts a private daemon, so give no server");
  } else {
    arguments = {"--backend", options.backend};
  }
  QUARKD_ASSIGN_OR_RETURN(daemon_, PrivateDaemon::Start(options.daemon_program, arguments));
  address_ = daemon_->address();
  return absl::OkStatus();
}

void Connection::Report(const Progress& progress) const {
  if (on_progress_) on_progress_(progress);
}

absl::Status Connection::Convert(const grpc::Status& status) const {
  if (status.error_code() == grpc::StatusCode::UNAVAILABLE) {
    return absl::UnavailableError(
        absl::StrCat("cannot reach the daemon at ", address_, ": ", status.error_message()));
  }
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

Handle::Handle(std::shared_ptr<Connection> connection, std::string id)
    : connection_(std::move(connection)), id_(std::move(id)) {}

Handle& Handle::operator=(Handle&& other) noexcept {
  Handle taken(std::move(other));
  connection_.swap(taken.connection_);
  id_.swap(taken.id_);
  return *this;
}

Handle::~Handle() {
  if (!connection_) return;
  v1::Handles handles;
  handles.add_handles(id_);
  // A daemon that cannot be reached frees the handle by itself.
  connection_->Call(&Stub::Release, handles).IgnoreError();
}

void Seal(v1::Chunk& chunk, uint64_t offset) {
  chunk.set_offset(offset);
  chunk.set_xxh3(XXH3_64bits(chunk.data().data(), chunk.data().size()));
}

absl::StatusOr<std::span<const std::byte>> Unseal(const v1::Chunk& chunk, uint64_t offset) {
  const std::span data = std::as_bytes(std::span(chunk.data()));
  if (chunk.offset() != offset || chunk.xxh3() != XXH3_64bits(data.data(), data.size())) {
    return absl::DataLossError(
        absl::StrCat("the chunk at byte ", offset, " was damaged on its way from the daemon"));
  }
  return data;
}

absl::StatusOr<std::span<const std::byte>> ChunkReader::ReadSome(size_t limit) {
  while (unread_.empty() && call_.Next()) {
    QUARKD_ASSIGN_OR_RETURN(unread_, Unseal(call_.message(), received_));
    received_ += unread_.size();
  }
  QUARKD_RETURN_IF_ERROR(call_.status());
  const std::span some = unread_.first(std::min(limit, unread_.size()));
  unread_ = unread_.subspan(some.size());
  return some;
}

absl::Status ChunkReader::Read(std::span<std::byte> out) {
  while (!out.empty()) {
    QUARKD_ASSIGN_OR_RETURN(const std::span some, ReadSome(out.size()));
    if (some.empty()) return call_.EarlyEnd();
    std::copy(some.begin(), some.end(), out.begin());
    out = out.subspan(some.size());
  }
  return absl::OkStatus();
}

absl::Status ChunkReader::ReadAll(std::span<std::byte> out) {
  constexpr size_t kReportBytes = 16 << 20;
  for (size_t done = 0; done < out.size(); done += kReportBytes) {
    connection_.Report({"download", static_cast<double>(done) / out.size()});
    QUARKD_RETURN_IF_ERROR(Read(out.subspan(done, std::min(kReportBytes, out.size() - done))));
  }
  return Finish();
}

absl::Status ChunkReader::Finish() {
  QUARKD_ASSIGN_OR_RETURN(const std::span rest, ReadSome());
  return rest.empty() ? absl::OkStatus()
                      : absl::DataLossError("the daemon's array is longer than expected");
}

std::span<const std::byte> Bytes(const InputArray& array) {
  return std::visit([](auto span) { return std::as_bytes(span); }, array);
}

std::span<std::byte> Bytes(const OutputArray& array) {
  return std::visit([](auto span) { return std::as_writable_bytes(span); }, array);
}

ByteSource SourceOf(const InputArray& array) {
  return [bytes = Bytes(array)](uint64_t offset, size_t size, std::string& data) {
    data.assign(reinterpret_cast<const char*>(bytes.data()) + offset, size);
    return absl::OkStatus();
  };
}

absl::Status SizeError(const char* what, size_t size, int64_t expected) {
  return absl::InvalidArgumentError(absl::StrCat("the array for ", what, " has ", size,
                                                 " complex numbers; it must have ", expected));
}

}  // namespace quarkd::client
