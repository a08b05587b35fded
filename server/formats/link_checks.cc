#include "server/formats/link_checks.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/gauge/host_su3.h"
#include "server/formats/gauge_reader.h"

namespace quarkd::formats {
namespace {

using Matrix = su3::Matrix<double>;

// One result for each (z, t) plane, from visit(site, result) on its sites in order.
template <typename Result, typename Visit>
std::vector<Result> ReducePlanes(const Dims& dims, const Visit& visit) {
  const int64_t plane_sites = int64_t{dims[0]} * dims[1];
  std::vector<Result> results(Volume(dims) / plane_sites);
#pragma omp parallel for schedule(static)
  for (int64_t plane = 0; plane < std::ssize(results); ++plane) {
    Result result{};
    for (int64_t i = 0; i < plane_sites; ++i) visit(plane * plane_sites + i, result);
    results[plane] = result;
  }
  return results;
}

int64_t FirstSiteOfLastSlice(const Dims& dims) {
  return NaturalIndex(dims, {0, 0, 0, dims[3] - 1});
}

bool IsOpenLink(const Dims& dims, TimeBoundary boundary, int64_t link) {
  return boundary == TimeBoundary::kOpen && link % 4 == 3 && link / 4 >= FirstSiteOfLastSlice(dims);
}

// The square of the largest of |(U U^+ - 1)_ij| and |det U - 1|.
double SquaredDeviation(const Matrix& u) {
  constexpr su3::Complex<double> kOne = {1, 0};
  const std::array<double, 7> squares = {
      SquaredNorm(Dot(u.x, u.x) - kOne), SquaredNorm(Dot(u.y, u.y) - kOne),
      SquaredNorm(Dot(u.z, u.z) - kOne), SquaredNorm(Dot(u.x, u.y)),
      SquaredNorm(Dot(u.x, u.z)),        SquaredNorm(Dot(u.y, u.z)),
      SquaredNorm(Determinant(u) - kOne)};
  double largest = 0;
  double sum = 0;  // Keeps a NaN, which std::max drops.
  for (const double square : squares) {
    largest = std::max(largest, square);
    sum += square;
  }
  return std::isfinite(sum) ? largest : INFINITY;
}

}  // namespace

LinkAverages MeasureAverages(const Dims& dims, std::span<const std::complex<double>> links) {
  const auto link = [&](int64_t site, int mu) {
    return su3::Load(&links[kNumbersPerLink * (4 * site + mu)]);
  };
  const auto add_site = [&](int64_t site, LinkAverages & sum) __attribute__((flatten)) {
    const Coordinate x = NaturalCoordinate(dims, site);
    std::array<int64_t, 4> ahead{};
    for (int mu = 0; mu < 4; ++mu) {
      Coordinate y = x;
      y[mu] = x[mu] + 1 < dims[mu] ? x[mu] + 1 : 0;
      ahead[mu] = NaturalIndex(dims, y);
      sum.link_trace += RealTrace(link(site, mu));
      for (int nu = 0; nu < mu; ++nu) {
        sum.plaquette +=
            RealOverlap(link(site, mu) * link(ahead[mu], nu), link(site, nu) * link(ahead[nu], mu));
      }
    }
  };
  LinkAverages total;
  for (const LinkAverages& plane : ReducePlanes<LinkAverages>(dims, add_site)) {
    total.plaquette += plane.plaquette;
    total.link_trace += plane.link_trace;
  }
  return {total.plaquette / (18.0 * Volume(dims)), total.link_trace / (12.0 * Volume(dims))};
}

TimeBoundary FindTimeBoundary(const HostGauge& gauge) {
  bool zero = true;
  bool negative = true;
  for (int64_t site = FirstSiteOfLastSlice(gauge.dims); site < Volume(gauge.dims); ++site) {
    const std::complex<double>* link = &gauge.links[kNumbersPerLink * (4 * site + 3)];
    zero = zero && std::all_of(link, link + kNumbersPerLink, [](auto z) { return z == 0.0; });
    const su3::Complex<double> determinant = Determinant(su3::Load(link));
    negative = negative && std::abs(determinant.im) < -0.01 * determinant.re;
    if (!zero && !negative) return TimeBoundary::kPeriodic;
  }
  return zero ? TimeBoundary::kOpen : TimeBoundary::kAntiperiodic;
}

void NegateLastTimeLinks(HostGauge& gauge) {
  for (int64_t site = FirstSiteOfLastSlice(gauge.dims); site < Volume(gauge.dims); ++site) {
    for (int i = 0; i < kNumbersPerLink; ++i)
      gauge.links[kNumbersPerLink * (4 * site + 3) + i] *= -1;
  }
}

Unitarity MeasureUnitarity(const HostGauge& gauge, TimeBoundary boundary) {
  const auto merge = [](const Unitarity& part, Unitarity& whole) {
    whole.bad_links += part.bad_links;
    if (part.deviation > whole.deviation) {
      whole.deviation = part.deviation;
      whole.worst_link = part.worst_link;
    }
  };
  const auto add_site = [&](int64_t site, Unitarity & plane) __attribute__((flatten)) {
    for (int64_t link = 4 * site; link < 4 * site + 4; ++link) {
      if (IsOpenLink(gauge.dims, boundary, link)) continue;
      const double deviation =
          std::sqrt(SquaredDeviation(su3::Load(&gauge.links[kNumbersPerLink * link])));
      merge({deviation, link, deviation > kUnitarityTolerance ? 1 : 0}, plane);
    }
  };
  Unitarity total;
  for (const Unitarity& plane : ReducePlanes<Unitarity>(gauge.dims, add_site)) merge(plane, total);
  return total;
}

absl::Status Reunitarise(HostGauge& gauge, TimeBoundary boundary) {
  const int64_t links = 4 * Volume(gauge.dims);
#pragma omp parallel for schedule(static)
  for (int64_t link = 0; link < links; ++link) {
    if (IsOpenLink(gauge.dims, boundary, link)) continue;
    std::complex<double>* numbers = &gauge.links[kNumbersPerLink * link];
    su3::Store(Reunitarised(su3::Load(numbers)), numbers);
  }
  const Unitarity after = MeasureUnitarity(gauge, boundary);
  if (after.bad_links == 0) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("cannot reunitarise ",
                                                 DescribeLink(gauge.dims, after.worst_link),
                                                 ": its first two rows are linearly dependent"));
}

std::string DescribeLink(const Dims& dims, int64_t link) {
  return absl::StrCat("the ", kAxisNames[link % 4], " link at site ",
                      ToString(NaturalCoordinate(dims, link / 4)));
}

}  // namespace quarkd::formats
