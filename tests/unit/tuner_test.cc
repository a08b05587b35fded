// The tuner's choice and its cache file.
#include "kernels/runtime/tuner.h"

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "server/solvers/reduced_system.h"
#include "tests/unit/fixture.h"

namespace quarkd {
namespace {

namespace fs = std::filesystem;
using Findings = std::map<std::string, std::string>;

class TunerTest : public testing::Test {
 protected:
  ~TunerTest() override { fs::remove_all(folder_); }

  // Launches until the kernel is tuned, and returns how often. Every way but `best` takes a while.
  static int Tune(Tuner& tuner, const std::string& kernel, size_t best) {
    const std::vector<std::string> ways = {"a", "b", "c"};
    int launches = 0;
    do {
      tuner.Run(
          kernel, ways,
          [&](size_t way) {
            ++launches;
            if (way != best) std::this_thread::sleep_for(std::chrono::milliseconds(5));
          },
          [] { return true; });
    } while (!tuner.findings().contains(kernel));
    return launches;
  }

  const fs::path folder_ = fs::temp_directory_path() / ("quarkd-tuner-" + std::to_string(getpid()));
  const fs::path file_ = folder_ / "new" / "tuning.tsv";
};

TEST_F(TunerTest, RemembersTheFastestWayForItsOwnDevice) {
  Tuner tuner("card", file_);
  EXPECT_EQ(Tune(tuner, "kernel", 1), 3 * Tuner::kTrials);
  Tuner again("card", file_);
  EXPECT_EQ(again.findings(), (Findings{{"kernel", "b"}}));
  EXPECT_EQ(Tune(again, "kernel", 2), 1);
  EXPECT_TRUE(Tuner("other card", file_).findings().empty());
}

TEST_F(TunerTest, KeepsTheGoodLinesOfASharedAndDamagedFile) {
  Tuner first("card", file_);
  Tuner second("card", file_);
  Tune(first, "one", 0);
  Tune(second, "two", 1);
  Tune(first, "cut short", 2);
  fs::resize_file(file_, fs::file_size(file_) - 2);
  Tune(second, "three", 2);
  std::ofstream(file_, std::ios::app) << std::string("\n\0\xff\t\t\t\t\n", 8);
  EXPECT_EQ(Tuner("card", file_).findings(),
            (Findings{{"one", "a"}, {"two", "b"}, {"three", "c"}}));
}

TEST_F(TunerTest, WorksWithoutAUsableFile) {
  fs::create_directories(file_);
  Tuner tuner("card", file_);
  Tune(tuner, "kernel", 2);
  EXPECT_EQ(tuner.findings().at("kernel"), "c");
}

TEST_F(TunerTest, EveryWalkOfTheWilsonKernelGivesTheSameBits) {
  const Dims dims = {10, 8, 8, 8};
  Bench bench({.kind = BackendKind::kCpu, .tuning_file = file_});
  const auto system = bench.System(dims, reference::RandomLinks(dims, 1), {.csw = 1, .csw_t = 1});
  const auto half = system->sloppy()->WithHalfMatrices(bench.context);
  for (const Stencil* stencil : {system->exact().get(), system->sloppy().get(), half.get()}) {
    const Batch in(13, bench.Put(*stencil, reference::RandomSpinor(dims, 2)));
    const Numbers alone = bench.Apply(*stencil, reference::RandomSpinor(dims, 2));
    const auto& findings = bench.context.backend().tuner().findings();
    for (const size_t before = findings.size(); findings.size() == before;) {
      const Batch out = MakeBatch(bench.context, stencil->shape(), in.size());
      stencil->Apply(bench.context, out, in);
      ASSERT_EQ(bench.Get(*stencil, out[5]), alone);
      ASSERT_EQ(bench.Get(*stencil, out[12]), alone);
    }
  }
}

}  // namespace
}  // namespace quarkd
