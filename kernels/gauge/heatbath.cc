// The lattice is cut in half along each axis, and the 16 parts lie in the 16 lanes of a block: bit
// mu of the lane number says which half. A "cell" is a position inside a part. A step that leaves
// the part comes back in on its other side, with that bit flipped. So any even extents fill the
// lanes. Where a half extent is odd a cell holds both parities, and is visited once for each.
#include "kernels/gauge/heatbath.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <new>
#include <numeric>
#include <optional>

#include "kernels/gauge/heatbath_block.h"
#include "kernels/gauge/host_su3.h"
#include "kernels/runtime/status.h"

namespace quarkd {
namespace {

using heatbath::Block;
using heatbath::kLanes;

constexpr uint32_t kAllLanes = (1U << kLanes) - 1;

int Parity(const Coordinate& x) { return (x[0] + x[1] + x[2] + x[3]) % 2; }

class QuenchedChain {
 public:
  explicit QuenchedChain(const HeatbathOptions& options);

  void Sweep(int sweep);
  double Plaquette() const;
  std::vector<std::complex<double>> Links() const;

 private:
  // A cell as seen from another one: its lanes are in the order n ^ flip.
  struct Place {
    Coordinate cell;
    int flip = 0;
  };

  Place Step(Place place, int mu, int sign) const;
  // The links at `place`, which are in `scratch` if their lanes had to be reordered.
  const Block& Link(const Place& place, int mu, Block& scratch) const;
  // The action of U_mu is proportional to Re tr (U_mu Staple).
  Block Staple(const Place& here, int mu) const;
  // A heatbath pass for the given sweep, or else an overrelaxation pass.
  void Pass(std::optional<int> heatbath_sweep);
  void Update(int64_t cell, int mu, int parity, std::optional<int> heatbath_sweep);
  heatbath::RandomStream Stream(const Coordinate& cell, int mu, int sweep) const;

  HeatbathOptions options_;
  Dims half_{};
  int64_t cells_ = 0;
  std::array<int64_t, kLanes> lane_sites_{};  // The natural index of each lane's first site.
  uint32_t odd_lanes_ = 0;                    // The lanes where that site is odd.
  std::vector<Block> blocks_;                 // Cell, then mu.
};

QuenchedChain::QuenchedChain(const HeatbathOptions& options) : options_(options) {
  for (int mu = 0; mu < 4; ++mu) half_[mu] = options.dims[mu] / 2;
  cells_ = Volume(half_);
  Block unit{};
  for (int lane = 0; lane < kLanes; ++lane) {
    Coordinate corner{};
    for (int mu = 0; mu < 4; ++mu) corner[mu] = (lane >> mu & 1) * half_[mu];
    lane_sites_[lane] = NaturalIndex(options.dims, corner);
    odd_lanes_ |= Parity(corner) << lane;
    for (int row = 0; row < 3; ++row) unit.reals[8 * row][lane] = 1;
  }
  blocks_.assign(4 * cells_, unit);
}

QuenchedChain::Place QuenchedChain::Step(Place place, int mu, int sign) const {
  int& x = place.cell[mu];
  x += sign;
  if (x < 0 || x == half_[mu]) {
    x -= sign * half_[mu];
    place.flip ^= 1 << mu;
  }
  return place;
}

const Block& QuenchedChain::Link(const Place& place, int mu, Block& scratch) const {
  const int64_t index = 4 * NaturalIndex(half_, place.cell) + mu;
  // The same link two cells on is wanted next, and the hardware does not foresee it.
  const Block& next = blocks_[std::min(index + 8, 4 * cells_ - 1)];
  for (const auto& line : next.reals) __builtin_prefetch(line, 0, 2);
  const Block& stored = blocks_[index];
  if (place.flip == 0) return stored;
  heatbath::FlipLanes(stored, place.flip, scratch);
  return scratch;
}

Block QuenchedChain::Staple(const Place& here, int mu) const {
  const Place ahead = Step(here, mu, +1);
  Block sum{};
  Block first;
  Block second;
  Block corner;
  for (int nu = 0; nu < 4; ++nu) {
    if (nu == mu) continue;
    heatbath::Multiply(Link(here, nu, first), Link(Step(here, nu, +1), mu, second), corner);
    heatbath::AddTimesAdjoint(Link(ahead, nu, first), corner, sum);
    const Place below = Step(here, nu, -1);
    heatbath::Multiply(Link(below, mu, first), Link(Step(ahead, nu, -1), nu, second), corner);
    heatbath::AddAdjointTimes(corner, Link(below, nu, first), sum);
  }
  return sum;
}

heatbath::RandomStream QuenchedChain::Stream(const Coordinate& cell, int mu, int sweep) const {
  heatbath::RandomStream stream;
  stream.key = {static_cast<uint32_t>(options_.seed), static_cast<uint32_t>(options_.seed >> 32),
                static_cast<uint32_t>(sweep), static_cast<uint32_t>(mu)};
  for (int lane = 0; lane < kLanes; ++lane) {
    const int64_t site = lane_sites_[lane] + NaturalIndex(options_.dims, cell);
    stream.site_low[lane] = static_cast<uint32_t>(site);
    stream.site_high[lane] = static_cast<uint32_t>(site >> 32);
  }
  return stream;
}

void QuenchedChain::Update(int64_t cell, int mu, int parity, std::optional<int> heatbath_sweep) {
  const Place here{NaturalCoordinate(half_, cell)};
  const uint32_t lanes = Parity(here.cell) == parity ? kAllLanes & ~odd_lanes_ : odd_lanes_;
  if (lanes == 0) return;
  const Block staple = Staple(here, mu);
  const auto update = [&](Block& link) {
    if (heatbath_sweep) {
      heatbath::Heatbath(staple, static_cast<float>(options_.beta),
                         Stream(here.cell, mu, *heatbath_sweep), link);
    } else {
      heatbath::Overrelax(staple, link);
    }
  };
  Block& stored = blocks_[4 * cell + mu];
  if (lanes == kAllLanes) return update(stored);
  Block updated = stored;
  update(updated);
  for (int lane = 0; lane < kLanes; ++lane) {
    if ((lanes >> lane & 1) == 0) continue;
    for (int i = 0; i < 18; ++i) stored.reals[i][lane] = updated.reals[i][lane];
  }
}

void QuenchedChain::Pass(std::optional<int> heatbath_sweep) {
  // A thread finishes a slab of cells with one t while that is in its cache. Slabs of one colour
  // are not neighbours, and an odd ring of them needs a third colour.
  const int slabs = half_[3];
  const int64_t slab_cells = cells_ / slabs;
#pragma omp parallel
  for (int colour = 0; colour < 2 + slabs % 2; ++colour) {
    const int first = colour < 2 ? colour : slabs - 1;
    const int end = colour < 2 ? slabs - slabs % 2 : slabs;
#pragma omp for schedule(dynamic)
    for (int slab = first; slab < end; slab += 2) {
      // Links of one direction and parity are in none of each other's staples.
      for (int mu = 0; mu < 4; ++mu) {
        for (int parity = 0; parity < 2; ++parity) {
          for (int64_t i = 0; i < slab_cells; ++i) {
            Update(slab * slab_cells + i, mu, parity, heatbath_sweep);
          }
        }
      }
    }
  }
}

void QuenchedChain::Sweep(int sweep) {
  Pass(sweep);
  for (int pass = 0; pass < options_.overrelaxation; ++pass) Pass(std::nullopt);
}

double QuenchedChain::Plaquette() const {
  std::vector<double> sums(cells_);
#pragma omp parallel for schedule(static)
  for (int64_t cell = 0; cell < cells_; ++cell) {
    const Place here{NaturalCoordinate(half_, cell)};
    const auto corner = [&](int mu, int nu) {
      Block first;
      Block second;
      Block product;
      heatbath::Multiply(Link(here, mu, first), Link(Step(here, mu, +1), nu, second), product);
      return product;
    };
    for (int mu = 0; mu < 4; ++mu) {
      for (int nu = 0; nu < mu; ++nu) {
        sums[cell] += heatbath::SumRealOverlap(corner(mu, nu), corner(nu, mu));
      }
    }
  }
  return std::accumulate(sums.begin(), sums.end(), 0.0) / (18.0 * Volume(options_.dims));
}

std::vector<std::complex<double>> QuenchedChain::Links() const {
  std::vector<std::complex<double>> links(36 * Volume(options_.dims));
#pragma omp parallel for schedule(static)
  for (int64_t cell = 0; cell < cells_; ++cell) {
    const int64_t offset = NaturalIndex(options_.dims, NaturalCoordinate(half_, cell));
    for (int lane = 0; lane < kLanes; ++lane) {
      for (int mu = 0; mu < 4; ++mu) {
        const auto& reals = blocks_[4 * cell + mu].reals;
        std::complex<double>* link = &links[9 * (4 * (lane_sites_[lane] + offset) + mu)];
        for (int i = 0; i < 9; ++i) link[i] = {reals[2 * i][lane], reals[2 * i + 1][lane]};
        su3::Store(Reunitarised(su3::Load(link)), link);
      }
    }
  }
  return links;
}

absl::Status CheckRange(const char* name, double value, int low, int high) {
  if (value >= low && value <= high) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(name, " is ", value, "; it must be between ", low, " and ", high));
}

}  // namespace

absl::Status Validate(const HeatbathOptions& options) {
  QUARKD_RETURN_IF_ERROR(ValidateDims(options.dims));
  QUARKD_RETURN_IF_ERROR(CheckRange("beta", options.beta, 0, 1000));
  QUARKD_RETURN_IF_ERROR(CheckRange("sweeps", options.sweeps, 1, 1'000'000));
  return CheckRange("overrelaxation", options.overrelaxation, 0, 100);
}

size_t HeatbathBytesNeeded(const Dims& dims) {
  return Volume(dims) * 36 * (sizeof(std::complex<float>) + sizeof(std::complex<double>));
}

absl::StatusOr<std::vector<std::complex<double>>> GenerateQuenchedLinks(
    const HeatbathOptions& options, const HeatbathObserver& observer) {
  QUARKD_RETURN_IF_ERROR(Validate(options));
  try {
    QuenchedChain chain(options);
    for (int sweep = 0; sweep < options.sweeps; ++sweep) {
      chain.Sweep(sweep);
      if (observer) {
        QUARKD_RETURN_IF_ERROR(observer({sweep + 1, options.sweeps, chain.Plaquette()}));
      }
    }
    return chain.Links();
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError(absl::StrCat("out of host memory: generating a ",
                                                     ToString(options.dims), " field needs ",
                                                     HeatbathBytesNeeded(options.dims), " bytes"));
  }
}

}  // namespace quarkd
