#include "client/cpp/daemon.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <string_view>

#include "kernels/runtime/status.h"

namespace quarkd::client {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kReady = "listening on ";

fs::path DefaultSocket() {
  const char* runtime = std::getenv("XDG_RUNTIME_DIR");
  if (runtime != nullptr && runtime[0] == '/') return fs::path(runtime) / "quarkd/quarkd.sock";
  return absl::StrCat("/tmp/quarkd-", geteuid(), "/quarkd.sock");
}

bool Accepts(const std::string& path) {
  sockaddr_un address = {.sun_family = AF_UNIX};
  if (path.size() >= sizeof address.sun_path) return false;
  path.copy(address.sun_path, path.size());
  const Descriptor probe(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  return connect(probe.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
}

fs::path DefaultProgram() {
  std::error_code error;
  const fs::path beside = fs::read_symlink("/proc/self/exe", error).replace_filename("quarkd");
  return !error && fs::is_regular_file(beside, error) ? beside : "quarkd";
}

absl::Status MakePipe(Descriptor& read_end, Descriptor& write_end) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return absl::ErrnoToStatus(errno, "cannot make a pipe");
  read_end.Reset(ends[0]);
  write_end.Reset(ends[1]);
  return absl::OkStatus();
}

absl::StatusOr<pid_t> Spawn(std::vector<std::string> words, int input, int output) {
  std::vector<char*> argv(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) argv[i] = words[i].data();

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  // In a process group of its own, it does not get the Ctrl-C that is meant for its client.
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  pid_t pid = 0;
  const int error = posix_spawnp(&pid, argv[0], &actions, &attributes, argv.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) {
    return absl::ErrnoToStatus(
        error, absl::StrCat("no daemon is running, and cannot start the program ", words[0]));
  }
  return pid;
}

std::string ReadLine(int descriptor) {
  std::string line;
  char next = 0;
  while (TEMP_FAILURE_RETRY(read(descriptor, &next, 1)) == 1 && next != '\n') line += next;
  return line;
}

}  // namespace

absl::StatusOr<std::string> FindOwnDaemon() {
  const fs::path path = DefaultSocket();
  struct stat folder = {};
  if (lstat(path.parent_path().c_str(), &folder) == 0) {
    if (!S_ISDIR(folder.st_mode) || folder.st_uid != geteuid() || (folder.st_mode & 077) != 0) {
      return absl::PermissionDeniedError(
          absl::StrCat("ignoring ", path.string(), ": its folder is not private to this user"));
    }
    if (Accepts(path)) return absl::StrCat("unix:", path.string());
  }
  return absl::UnavailableError(absl::StrCat("no daemon is running at unix:", path.string()));
}

absl::StatusOr<std::unique_ptr<PrivateDaemon>> PrivateDaemon::Start(
    const fs::path& program, const std::vector<std::string>& arguments) {
  std::vector<std::string> words = {program.empty() ? DefaultProgram() : program, "--private"};
  words.insert(words.end(), arguments.begin(), arguments.end());

  std::unique_ptr<PrivateDaemon> daemon(new PrivateDaemon);
  Descriptor input, output, announcements;
  QUARKD_RETURN_IF_ERROR(MakePipe(input, daemon->lifeline_));
  QUARKD_RETURN_IF_ERROR(MakePipe(announcements, output));
  QUARKD_ASSIGN_OR_RETURN(daemon->pid_, Spawn(std::move(words), input.get(), output.get()));
  output.Reset();

  const std::string line = ReadLine(announcements.get());
  if (!line.starts_with(kReady)) {
    return absl::UnavailableError("quarkd did not start; it gave the reason on standard error");
  }
  daemon->address_ = line.substr(kReady.size());
  return daemon;
}

PrivateDaemon::~PrivateDaemon() {
  if (pid_ == 0) return;
  // Closing the lifeline would not do if a forked child still held a copy of it.
  kill(pid_, SIGTERM);
  lifeline_.Reset();
  TEMP_FAILURE_RETRY(waitpid(pid_, nullptr, 0));
}

}  // namespace quarkd::client
