// Damaged and impossible input is refused, with the cause.
#include <cmath>
#include <cstring>
#include <random>

#include "tests/formats/synthetic_files.h"

namespace quarkd::synthetic {
namespace {

constexpr GaugeLoadOptions kWaiveAll = {.ignore_checksum = true, .allow_non_unitary = true};

std::string Nersc(const HostGauge& gauge) { return NerscFile(gauge, {}, "IEEE64BIG"); }
std::string Milc(const HostGauge& gauge) { return MilcFile(gauge, std::endian::little); }

std::vector<std::string> EveryFormat(const HostGauge& gauge) {
  return {IldgFile(gauge), Nersc(gauge), Milc(gauge), OpenQcdFile(gauge)};
}

std::string WithNativeInt(std::string file, size_t offset, int32_t value) {
  std::memcpy(&file[offset], &value, sizeof(value));
  return file;
}

TEST(Damage, AFlippedBitFailsTheChecksum) {
  const HostGauge gauge = RandomGauge();
  for (std::string file : {IldgFile(gauge), Nersc(gauge), Milc(gauge)}) {
    file[file.size() / 2] ^= 1;
    const absl::Status status = Read(file).status();
    EXPECT_TRUE(absl::IsDataLoss(status));
    EXPECT_TRUE(Says(status, "checksum is wrong"));
    EXPECT_EQ(MustRead(file, kWaiveAll).report.checksum, ChecksumState::kWaived);
  }
}

TEST(Damage, AnUnreadableChecksumIsNotAnAbsentOne) {
  const HostGauge gauge = RandomGauge();
  EXPECT_TRUE(Says(Read(Replaced(IldgFile(gauge), "<suma>", "<sumx>")).status(), "unreadable"));
  EXPECT_TRUE(
      Says(Read(Replaced(Nersc(gauge), "CHECKSUM = ", "CHECKSUM = z")).status(), "unreadable"));
}

TEST(Damage, SwappedLinksFailTheHeaderPlaquette) {
  const HostGauge gauge = RandomGauge();
  const std::string xlf_info = LimeRecord(
      "xlf-info", absl::StrCat("plaquette = ", reference::Plaquette(kDims, gauge.links), "\n b"));
  for (std::string file :
       {Nersc(gauge), OpenQcdFile(gauge),
        xlf_info + IldgFormatRecord(kDims) + LinkRecord("ildg-binary-data", gauge)}) {
    EXPECT_TRUE(Read(file).ok());
    std::swap_ranges(file.end() - 144, file.end(), file.end() - 288);
    EXPECT_TRUE(Says(Read(file).status(), "states the plaquette"));
    EXPECT_TRUE(Read(file, {.ignore_checksum = true}).ok());
  }
}

TEST(Damage, WrongHeaderAveragesAreRefused) {
  const std::string file = Nersc(RandomGauge());
  EXPECT_TRUE(Says(Read(Replaced(file, "LINK_TRACE=", "LINK_TRACE=-")).status(), "link trace"));
  EXPECT_TRUE(Says(Read(Replaced(file, "PLAQUETTE = ", "PLAQUETTE = x")).status(), "plaquette"));
}

TEST(Damage, EveryTruncationIsRefused) {
  const HostGauge gauge = RandomGauge({2, 2, 2, 2});
  for (const std::string& file : EveryFormat(gauge)) {
    EXPECT_TRUE(Says(Read(file.substr(0, file.size() / 2), kWaiveAll).status(), "truncated"));
    EXPECT_FALSE(Read(file + std::string(576, 'x'), kWaiveAll).ok());
    for (size_t size = 0; size < file.size(); ++size) {
      // A LIME file is still whole without its last padding, or without its checksum record.
      if (const auto loaded = Read(file.substr(0, size), kWaiveAll); loaded.ok()) {
        EXPECT_EQ(loaded->report.format, "ILDG");
        EXPECT_EQ(loaded->gauge.links, gauge.links);
      }
    }
  }
}

TEST(Damage, NoFlippedBitChangesTheLinksOfAChecksummedFileUnnoticed) {
  const HostGauge gauge = RandomGauge({2, 2, 2, 4});
  std::mt19937 random(1);
  for (const std::string& file :
       {IldgFile(gauge), Nersc(gauge), Milc(gauge), MilcFile(gauge, std::endian::big, true)}) {
    const std::string digest = MustRead(file).digest;
    // Every byte of the headers, and the first links.
    for (size_t offset = 0; offset < 700; ++offset) {
      std::string damaged = file;
      damaged[offset] ^= static_cast<char>(1 << random() % 8);
      if (const auto loaded = Read(damaged); loaded.ok()) {
        EXPECT_EQ(loaded->digest, digest) << "byte " << offset;
      }
    }
  }
}

TEST(Damage, ImpossibleDimensionsAreRefusedFromTheHeader) {
  const HostGauge gauge = RandomGauge();
  const auto claiming_t = [&](int t) {
    return std::vector<std::string>{
        IldgFormatRecord({4, 2, 6, t}) + LinkRecord("ildg-binary-data", gauge),
        Replaced(Nersc(gauge), "DIMENSION_4 = 8", absl::StrCat("DIMENSION_4 = ", t)),
        WithNativeInt(Milc(gauge), 16, t), WithNativeInt(OpenQcdFile(gauge), 0, t)};
  };
  for (const auto& [t, words] : {std::pair{7, "T extent is 7"},
                                 {INT32_MAX - 1, "T extent is 2147483646"},
                                 {4096, "4,2,6,4096"}}) {
    for (const std::string& file : claiming_t(t)) {
      EXPECT_TRUE(Says(PeekGaugeDims(std::as_bytes(std::span(file)), kWaiveAll).status(), words));
    }
  }
  const std::string links = LinkRecord("ildg-binary-data", gauge);
  EXPECT_TRUE(Says(Read(IldgFormatRecord({4096, 4096, 4096, 4096}) + links).status(), "the limit"));
  EXPECT_TRUE(Says(Read(ScidacFileRecord({2, 4, 6, 8}) + IldgFormatRecord(kDims) + links).status(),
                   "two different dimensions"));
  EXPECT_TRUE(
      Says(Read(Replaced(Nersc(gauge), "DIMENSION_2 = 2", "DIMENSION_2 = 4294967298")).status(),
           "Y extent"));
}

TEST(Damage, LinksThatAreNotFiniteCannotBeWaived) {
  for (const double value : {double{NAN}, double{INFINITY}, 1e300}) {
    HostGauge gauge = RandomGauge();
    gauge.links[36 * NaturalIndex(kDims, {1, 0, 3, 2}) + 9 * 2 + 4] = value;
    const std::string words = "the Z link at site 1,0,3,2 is not finite";
    EXPECT_TRUE(Says(LoadGaugeArray(gauge, kWaiveAll).status(), words));
    for (const std::string& file : EveryFormat(gauge)) {
      EXPECT_TRUE(Says(Read(file, kWaiveAll).status(), words));
    }
  }
}

TEST(Damage, OneBadLinkIsNamed) {
  for (const double factor : {0.0, -1.0, 1.001}) {
    HostGauge gauge = RandomGauge();
    for (size_t i = gauge.links.size() - 9; i < gauge.links.size(); ++i) gauge.links[i] *= factor;
    EXPECT_TRUE(Says(LoadGaugeArray(gauge).status(), "the T link at site 3,1,5,7"));
    const absl::Status repair =
        LoadGaugeArray(gauge, {.allow_non_unitary = true, .reunitarise = true}).status();
    EXPECT_TRUE(factor == 0 ? Says(repair, "cannot reunitarise")
                            : testing::AssertionResult(repair.ok()));
  }
}

TEST(Damage, AnArrayOfTheWrongShapeIsRefused) {
  EXPECT_TRUE(Says(LoadGaugeArray({{4, 4, 4, 4}, RandomGauge().links}).status(), "wrong shape"));
  EXPECT_TRUE(Says(LoadGaugeArray({{4, 3, 4, 8}, RandomGauge().links}).status(), "Y extent is 3"));
}

TEST(Damage, OtherFilesAreToldApart) {
  const HostGauge gauge = RandomGauge();
  const std::string links = LinkRecord("ildg-binary-data", gauge);
  const std::pair<std::string, std::string> cases[] = {
      {"", "unknown format"},
      {std::string(600, '\0'), "unknown format"},
      {"This is a text file, and has no links in it.", "unknown format"},
      {ScidacFileRecord(kDims), "no ILDG or SciDAC binary record"},
      {ScidacFileRecord(kDims, 1) + links, "multi-file"},
      {IldgFormatRecord(kDims, "<field>su2gauge</field>") + links, "not su3gauge"},
      {WithNativeInt(Milc(gauge), 0, 59354), "obsolete"},
      {WithNativeInt(MilcFile(gauge, std::endian::little, true), 88, 0), "site list"},
      {Replaced(Nersc(gauge), "4D_SU3", "4D_SU2"), "DATATYPE"},
      {Replaced(Nersc(gauge), "IEEE64BIG", "CRAY"), "FLOATING_POINT"}};
  for (const auto& [file, words] : cases) EXPECT_TRUE(Says(Read(file).status(), words));
}

}  // namespace
}  // namespace quarkd::synthetic
