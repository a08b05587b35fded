#include "server/formats/stored_gauge.h"

#include <absl/strings/numbers.h>

#include <cmath>

#include "kernels/gauge/host_su3.h"
#include "kernels/runtime/status.h"

namespace quarkd::formats {
namespace {

template <typename Real>
void DecodeRows(const std::byte* from, LinkEncoding encoding, std::complex<double>* link) {
  for (int i = 0; i < 3 * encoding.rows; ++i, from += 2 * sizeof(Real)) {
    link[i] = {LoadNumber<Real>(from, encoding.byte_order),
               LoadNumber<Real>(from + sizeof(Real), encoding.byte_order)};
  }
}

void DecodeLink(const std::byte* from, LinkEncoding encoding, std::complex<double>* link) {
  if (encoding.precision == 32) {
    DecodeRows<float>(from, encoding, link);
  } else {
    DecodeRows<double>(from, encoding, link);
  }
  if (encoding.rows == 2) {
    su3::Matrix<double> matrix = su3::Load(link);
    matrix.z = ThirdRow(matrix.x, matrix.y);
    su3::Store(matrix, link);
  }
}

uint32_t ListedSite(const StoredGauge& stored, int64_t position) {
  return LoadNumber<uint32_t>(&stored.site_list[4 * position], stored.encoding.byte_order);
}

absl::Status CheckSiteList(const StoredGauge& stored) {
  std::vector<bool> seen(Volume(stored.dims));
  for (int64_t position = 0; position < Volume(stored.dims); ++position) {
    const uint32_t site = ListedSite(stored, position);
    if (site >= seen.size() || seen[site]) {
      return absl::DataLossError(absl::StrCat("the ", stored.format,
                                              " site list is damaged: entry ", position,
                                              " is repeated or out of range"));
    }
    seen[site] = true;
  }
  return absl::OkStatus();
}

// openQCD stores only the odd sites, with z fastest, then y, x, t. Each has U_mu(x) and
// U_mu(x - mu) for mu = t, x, y, z.
int64_t OpenQcdLinkIndex(const Dims& dims, int64_t position) {
  const Coordinate zyxt = NaturalCoordinate({dims[2], dims[1], dims[0], dims[3]}, position / 8 * 2);
  Coordinate x = {zyxt[2], zyxt[1], zyxt[0], zyxt[3]};
  if ((x[0] + x[1] + x[2] + x[3]) % 2 == 0) ++x[2];
  const int mu = static_cast<int>((position % 8 / 2 + 3) % 4);
  if (position % 2 == 1) x[mu] = (x[mu] + dims[mu] - 1) % dims[mu];
  return 4 * NaturalIndex(dims, x) + mu;
}

// Where the link at `position` in the file belongs in natural order.
int64_t LinkIndex(const StoredGauge& stored, int64_t position) {
  switch (stored.site_order) {
    case SiteOrder::kListed:
      return int64_t{4} * ListedSite(stored, position / 4) + position % 4;
    case SiteOrder::kOpenQcd:
      return OpenQcdLinkIndex(stored.dims, position);
    case SiteOrder::kNatural:
      break;
  }
  return position;
}

template <typename Real>
void EncodeNumbers(std::span<const std::complex<double>> numbers, char* to) {
#pragma omp parallel for schedule(static)
  for (size_t i = 0; i < numbers.size(); ++i) {
    StoreBigEndian(static_cast<Real>(numbers[i].real()), to + 2 * i * sizeof(Real));
    StoreBigEndian(static_cast<Real>(numbers[i].imag()), to + (2 * i + 1) * sizeof(Real));
  }
}

}  // namespace

absl::Status CheckDataSize(const StoredGauge& stored) {
  QUARKD_RETURN_IF_ERROR(ValidateDims(stored.dims));
  const size_t needed = Volume(stored.dims) * stored.encoding.BytesPerSite();
  if (stored.data.size() == needed) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat(
      "the ", stored.format, " file is ", stored.data.size() < needed ? "truncated" : "too long",
      ", or its header is wrong: the dimensions ", ToString(stored.dims), " need ", needed,
      " bytes of links, and it has ", stored.data.size()));
}

absl::StatusOr<int> ParseExtent(absl::string_view text, int mu) {
  int extent = 0;
  if (absl::SimpleAtoi(text, &extent)) return extent;
  return absl::InvalidArgumentError(
      absl::StrCat("the header's ", kAxisNames[mu],
                   " extent is missing, or is not a whole number up to ", kMaxExtent));
}

std::optional<uint32_t> ParseHexWord(absl::string_view text) {
  uint32_t word = 0;
  if (!absl::SimpleHexAtoi(text, &word)) return std::nullopt;
  return word;
}

double ParseAverage(absl::string_view text) {
  double value = 0;
  return absl::SimpleAtod(text, &value) ? value : NAN;
}

absl::StatusOr<HostGauge> DecodeLinks(const StoredGauge& stored) {
  if (stored.site_order == SiteOrder::kListed) QUARKD_RETURN_IF_ERROR(CheckSiteList(stored));
  QUARKD_ASSIGN_OR_RETURN(HostGauge gauge, AllocateHostGauge(stored.dims));
  const int64_t links = 4 * Volume(stored.dims);
  const size_t bytes_per_link = stored.encoding.BytesPerLink();
#pragma omp parallel for schedule(static)
  for (int64_t position = 0; position < links; ++position) {
    DecodeLink(&stored.data[position * bytes_per_link], stored.encoding,
               &gauge.links[kNumbersPerLink * LinkIndex(stored, position)]);
  }
  return gauge;
}

absl::StatusOr<Bytes> AppendLinks(std::span<const std::complex<double>> links, int precision,
                                  std::string& file) {
  const size_t start = file.size();
  QUARKD_RETURN_IF_ERROR(ResizeBulk(file, start + links.size() * 2 * precision / 8, 4096));
  if (precision == 32) {
    EncodeNumbers<float>(links, &file[start]);
  } else {
    EncodeNumbers<double>(links, &file[start]);
  }
  return std::as_bytes(std::span(file)).subspan(start);
}

}  // namespace quarkd::formats
