#include "server/formats/gauge_digest.h"

#include <absl/strings/escaping.h>
#include <openssl/evp.h>

#include <bit>
#include <memory>
#include <vector>

#include "kernels/runtime/status.h"
#include "server/formats/bytes.h"

namespace quarkd {
namespace {

static_assert(std::endian::native == std::endian::little, "numbers are hashed as they lie");

using Hash = std::array<unsigned char, 32>;

// Makes one hash after another. A failure in any of them stays in ok().
class Sha256 {
 public:
  void Begin(unsigned char level) {
    ok_ = ok_ && EVP_DigestInit_ex(context_.get(), algorithm_.get(), nullptr) == 1;
    Add(std::array{level});
  }
  template <typename Range>
  void Add(const Range& range) {
    ok_ = ok_ && EVP_DigestUpdate(context_.get(), range.data(), std::span(range).size_bytes()) == 1;
  }
  Hash End() {
    Hash hash{};
    ok_ = ok_ && EVP_DigestFinal_ex(context_.get(), hash.data(), nullptr) == 1;
    return hash;
  }
  bool ok() const { return ok_; }

 private:
  std::unique_ptr<EVP_MD, decltype(&EVP_MD_free)> algorithm_{
      EVP_MD_fetch(nullptr, "SHA256", nullptr), EVP_MD_free};
  std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context_{EVP_MD_CTX_new(),
                                                                   EVP_MD_CTX_free};
  bool ok_ = algorithm_ && context_;
};

Hash HashPlane(std::span<const std::complex<double>> numbers, Sha256& leaf, Sha256& plane) {
  std::array<std::complex<double>, 2 * kNumbersPerGaugeSite> pair;
  plane.Begin(1);
  for (size_t start = 0; start < numbers.size(); start += pair.size()) {
    // Adding zero turns -0.0 into 0.0.
    for (size_t i = 0; i < pair.size(); ++i) pair[i] = numbers[start + i] + std::complex<double>();
    leaf.Begin(0);
    leaf.Add(pair);
    plane.Add(leaf.End());
  }
  return plane.End();
}

}  // namespace

absl::StatusOr<std::string> GaugeDigest(const Dims& dims,
                                        std::span<const std::complex<double>> links) {
  QUARKD_RETURN_IF_ERROR(ValidateGaugeShape(dims, links));
  std::vector<Hash> planes(static_cast<size_t>(dims[2]) * dims[3]);
  const size_t plane_size = links.size() / planes.size();
  bool ok = true;
#pragma omp parallel reduction(&& : ok)
  {
    Sha256 leaf;
    Sha256 plane;
#pragma omp for schedule(static)
    for (size_t i = 0; i < planes.size(); ++i) {
      planes[i] = HashPlane(links.subspan(i * plane_size, plane_size), leaf, plane);
    }
    ok = leaf.ok() && plane.ok();
  }
  Sha256 root;
  root.Begin(2);
  root.Add(std::string("quarkd-gauge-1"));
  root.Add(dims);
  root.Add(planes);
  const Hash hash = root.End();
  if (!ok || !root.ok()) return absl::InternalError("OpenSSL could not compute SHA-256");
  return absl::BytesToHexString(formats::AsText(std::as_bytes(std::span(hash))));
}

}  // namespace quarkd
