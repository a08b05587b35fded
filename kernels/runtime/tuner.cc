#include "kernels/runtime/tuner.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <fstream>

namespace quarkd {
namespace {

// A line is "version, device, kernel, way, end", with tabs. A line that was cut short lacks its
// end.
constexpr char kVersion[] = "quarkd " QUARKD_VERSION;
constexpr char kEnd[] = "end";

}  // namespace

Tuner::Tuner(std::string device, std::string file)
    : device_(std::move(device)), file_(std::move(file)) {
  std::error_code error;
  if (!std::filesystem::is_regular_file(file_, error)) return;
  std::ifstream in(file_);
  for (std::string line; std::getline(in, line);) {
    const std::vector<std::string> parts = absl::StrSplit(line, '\t');
    if (parts.size() == 5 && parts[0] == kVersion && parts[1] == device_ && parts[4] == kEnd) {
      findings_[parts[2]] = parts[3];
    }
  }
}

void Tuner::Run(const std::string& kernel, std::span<const std::string> ways,
                const std::function<void(size_t)>& launch, const std::function<bool()>& finish) {
  if (const auto found = findings_.find(kernel); found != findings_.end()) {
    const auto way = std::ranges::find(ways, found->second);
    if (way != ways.end()) return launch(way - ways.begin());
  }
  std::vector<double>& seconds = trial_seconds_[kernel];
  finish();
  const auto start = std::chrono::steady_clock::now();
  launch(seconds.size() % ways.size());
  if (!finish()) return;
  seconds.push_back(
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  if (seconds.size() < kTrials * ways.size()) return;
  Record(kernel, ways[(std::ranges::min_element(seconds) - seconds.begin()) % ways.size()]);
  trial_seconds_.erase(kernel);
}

// One appending write, which starts a line of its own whatever another writer left.
void Tuner::Record(const std::string& kernel, const std::string& way) {
  findings_[kernel] = way;
  if (file_.empty()) return;
  std::error_code error;
  std::filesystem::create_directories(std::filesystem::path(file_).parent_path(), error);
  if (std::filesystem::is_other(file_, error)) return;
  std::ofstream(file_, std::ios::app)
      << absl::StrCat("\n", kVersion, "\t", device_, "\t", kernel, "\t", way, "\t", kEnd);
}

}  // namespace quarkd
