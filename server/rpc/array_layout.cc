#include "server/rpc/array_layout.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "kernels/runtime/status.h"

namespace quarkd {

static_assert(std::endian::native == std::endian::little, "arrays are sent as they lie in memory");

absl::StatusOr<ArrayLayout> ArrayLayout::Create(const Dims& dims,
                                                const std::optional<SiteBlock>& block,
                                                int numbers_per_site, size_t real_bytes) {
  QUARKD_RETURN_IF_ERROR(ValidateDims(dims));
  ArrayLayout layout;
  layout.dims_ = dims;
  layout.block_ = block.value_or(SiteBlock{.extent = dims});
  layout.reals_per_site_ = 2 * static_cast<size_t>(numbers_per_site);
  layout.real_bytes_ = real_bytes;
  for (int mu = 0; mu < 4; ++mu) {
    const int origin = layout.block_.origin[mu];
    const int extent = layout.block_.extent[mu];
    if (origin < 0 || extent < 1 || extent > dims[mu] - origin) {
      return absl::InvalidArgumentError(
          absl::StrCat("along ", kAxisNames[mu], " the block has origin ", origin, " and extent ",
                       extent, ", which is not a part of the lattice's ", dims[mu], " sites"));
    }
  }
  return layout;
}

template <class Visit>
void ArrayLayout::ForEachRun(uint64_t first, size_t count, Visit visit) const {
  // A run goes on through the axes that the block spans, and along the next one.
  uint64_t run_sites = block_.extent[0];
  for (int mu = 0; mu < 3 && block_.extent[mu] == dims_[mu]; ++mu) {
    run_sites *= block_.extent[mu + 1];
  }
  const uint64_t run_reals = run_sites * reals_per_site_;
  for (size_t done = 0; done < count;) {
    const uint64_t run = (first + done) / run_reals;
    const uint64_t within = (first + done) % run_reals;
    Coordinate site = NaturalCoordinate(block_.extent, static_cast<int64_t>(run * run_sites));
    for (int mu = 0; mu < 4; ++mu) site[mu] += block_.origin[mu];
    const size_t length = std::min<uint64_t>(count - done, run_reals - within);
    visit(NaturalIndex(dims_, site) * reals_per_site_ + within, done, length);
    done += length;
  }
}

void ArrayLayout::Pack(const std::complex<double>* field, uint64_t offset, size_t size,
                       std::string& out) const {
  const size_t skipped = offset % real_bytes_;
  const size_t count = (skipped + size + real_bytes_ - 1) / real_bytes_;
  out.resize(count * real_bytes_);
  const auto* reals = reinterpret_cast<const double*>(field);
  ForEachRun(offset / real_bytes_, count, [&](size_t index, size_t done, size_t length) {
    const double* from = reals + index;
    char* to = out.data() + done * real_bytes_;
    if (real_bytes_ == sizeof(double)) {
      std::memcpy(to, from, length * sizeof(double));
      return;
    }
#pragma omp simd
    for (size_t i = 0; i < length; ++i) {
      const auto value = static_cast<float>(from[i]);
      std::memcpy(to + i * sizeof value, &value, sizeof value);
    }
  });
  out.erase(0, skipped);
  out.resize(size);
}

void ArrayLayout::Unpack(std::span<const char> bytes, uint64_t offset,
                         std::complex<double>* field) const {
  auto* reals = reinterpret_cast<double*>(field);
  const size_t count = bytes.size() / real_bytes_;
  ForEachRun(offset / real_bytes_, count, [&](size_t index, size_t done, size_t length) {
    const char* from = bytes.data() + done * real_bytes_;
    double* to = reals + index;
    if (real_bytes_ == sizeof(double)) {
      std::memcpy(to, from, length * sizeof(double));
      return;
    }
#pragma omp simd
    for (size_t i = 0; i < length; ++i) {
      float value = 0;
      std::memcpy(&value, from + i * sizeof value, sizeof value);
      to[i] = value;
    }
  });
}

void ArrayUnpacker::Add(std::span<const char> bytes, std::complex<double>* field) {
  const size_t real_bytes = layout_.real_bytes();
  const auto unpack = [&](std::span<const char> reals) {
    layout_.Unpack(reals, offset_, field);
    offset_ += reals.size();
  };
  if (!partial_real_.empty()) {
    const size_t taken = std::min(bytes.size(), real_bytes - partial_real_.size());
    partial_real_.append(bytes.data(), taken);
    bytes = bytes.subspan(taken);
    if (partial_real_.size() < real_bytes) return;
    unpack(partial_real_);
  }
  const size_t whole = bytes.size() - bytes.size() % real_bytes;
  unpack(bytes.first(whole));
  partial_real_.assign(bytes.begin() + whole, bytes.end());
}

}  // namespace quarkd
