// Files written by other codes, from the optional folder of reference data.
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>

#include "tests/formats/synthetic_files.h"

namespace quarkd::synthetic {
namespace {

class RealFiles : public testing::Test {
 protected:
  void SetUp() override {
    if (!std::filesystem::exists(folder_)) GTEST_SKIP() << folder_ << " is absent";
  }
  std::string Contents(const std::string& name) const {
    std::ostringstream contents;
    contents << std::ifstream(folder_ / name, std::ios::binary).rdbuf();
    return contents.str();
  }

 private:
  const std::filesystem::path folder_ = QUARKD_SHARED_DIR "/reference";
};

TEST_F(RealFiles, EachDoesWhatItsEntrySays) {
  const nlohmann::json entries = nlohmann::json::parse(Contents("gauge.json"));
  ASSERT_FALSE(entries.empty());
  for (const nlohmann::json& entry : entries) {
    SCOPED_TRACE(entry["file"].get<std::string>());
    const std::string file = Contents("gauge/" + entry["file"].get<std::string>());
    const auto expects = [&](const char* words) {
      return entry["expect"].get<std::string>().find(words) != std::string::npos;
    };
    GaugeLoadOptions options;
    if (expects("refuse: checksum")) {
      EXPECT_TRUE(Says(Read(file, options).status(), "checksum is wrong"));
      options.ignore_checksum = true;
    }
    if (expects("far from unitary")) {
      EXPECT_TRUE(Says(Read(file, options).status(), "192 of 2048 links are not unitary"));
      options.allow_non_unitary = true;
    }
    if (expects("asks for the dimensions")) {
      EXPECT_TRUE(Says(Read(file, options).status(), "dimensions"));
      options.dims = entry["dims"].get<Dims>();
    }
    const GaugeReport report = MustRead(file, options).report;
    EXPECT_EQ(report.format, entry["format"].get<std::string>());
    EXPECT_EQ(report.dims, entry["dims"].get<Dims>());
    EXPECT_NEAR(report.plaquette, entry["plaquette"].get<double>(), 1e-12);
    EXPECT_NEAR(report.link_trace, entry["link_trace"].get<double>(), 1e-12);
    EXPECT_EQ(report.antiperiodic_sign_removed, expects("antiperiodic sign"));
  }
}

TEST_F(RealFiles, TheSameLinksHaveOneDigest) {
  const auto digest = [&](const std::string& name) {
    return MustRead(Contents("gauge/" + name)).digest;
  };
  EXPECT_EQ(digest("lat.sample.l4444"), digest("lat.sample.l4444.ildg"));
  EXPECT_EQ(digest("lat.sample.l4448"), digest("lat.sample.l4448.foreign"));
}

TEST_F(RealFiles, APropagatorIsNotAGaugeField) {
  EXPECT_TRUE(Says(Read(Contents("fields/hisq_l4448_m0.05.ksprop")).status(), "not a gauge field"));
}

}  // namespace
}  // namespace quarkd::synthetic
