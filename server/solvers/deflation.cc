#include "server/solvers/deflation.h"

#include <cmath>

#include "kernels/blas/blas.h"
#include "server/solvers/dense.h"

namespace quarkd {
namespace {

// An eigenvalue this far below the largest is lost in rounding.
constexpr double kSingular = 1e-6;

// Each chirality of the vectors on its own, orthonormal.
Batch ChiralBasis(Context& context, const ReducedSystem& system, const Batch& vectors) {
  Batch basis;
  for (const float positive : {1, 0}) {
    const Batch halves = MakeBatch(context, system.shape(), vectors.size());
    system.stencil().ScaleChiralities(context, halves, vectors, positive, 1 - positive);
    for (const Field& vector : Orthonormalised(context, halves)) basis.push_back(vector);
  }
  return basis;
}

}  // namespace

absl::StatusOr<Eigenpairs> LowestSingularVectors(Context& context, const ReducedSystem& system,
                                                 const Batch& guesses, LanczosOptions options,
                                                 uint64_t seed) {
  options.lower_bound = 0;
  const NoiseSource noise = [&](size_t count) {
    return system.Noise(context, count, seed = MixBits(seed));
  };
  return LowestEigenpairs(context, NormalOperator(system), noise, guesses, options);
}

// A Galerkin projection of the Hermitian H = gamma_5 D (1 - K), whose error is of second order in
// that of the vectors. With the chiralities apart, the space holds the left singular vectors too,
// and rough vectors give it no false small eigenvalues.
Deflation::Deflation(Context& context, const ReducedSystem& system, const Batch& vectors) {
  const Batch basis = ChiralBasis(context, system, vectors);
  if (basis.empty()) return;
  const Batch images = MakeBatch(context, system.shape(), basis.size());
  system.ApplyHermitian(context, images, basis);
  const SmallSpectrum ritz = Diagonalise(Overlaps(context, basis, images));
  const Batch rotated = Combinations(context, basis, ritz.vectors, basis.size());
  const double largest = std::max(-ritz.values.front(), ritz.values.back());
  std::vector<double> inverses;
  for (size_t i = 0; i < basis.size(); ++i) {
    if (!(std::abs(ritz.values[i]) > kSingular * largest)) continue;
    vectors_.push_back(rotated[i]);
    inverses.push_back(1 / ritz.values[i]);
  }
  if (vectors_.empty()) return;
  images_ = Range(images, 0, size());
  system.Apply(context, images_, vectors_);
  duals_ = MakeBatch(context, system.shape(), size());
  system.stencil().Run(context, duals_, {.site = {1, &vectors_}});
  system.stencil().ScaleChiralities(context, duals_, duals_, 1, -1);
  Scale(context, duals_, inverses);
}

void Deflation::Apply(Context& context, const Batch& solutions, const Batch& residuals) const {
  if (vectors_.empty()) {
    for (const Field& x : solutions) context.backend().Zero(x.data(), x.shape().bytes());
    return;
  }
  const auto weights = context.Allocate<Scalar>(residuals.size() * size());
  if (!context.backend().ok()) return;
  // All as one column of each pass, so that the vectors are read from memory once.
  BlasPass project(residuals[0].shape());
  BlasPass combine(residuals[0].shape());
  project.NextColumn();
  combine.NextColumn();
  for (size_t c = 0; c < residuals.size(); ++c) {
    std::vector<Term> solution;
    std::vector<Term> residual = {residuals[c]};
    for (size_t i = 0; i < size(); ++i) {
      Scalar* weight = weights.data() + c * size() + i;
      project.Dot(weight, duals_[i], residuals[c]);
      solution.emplace_back(vectors_[i], Ratio(1, weight, nullptr));
      residual.emplace_back(images_[i], Ratio(-1, weight, nullptr));
    }
    combine.Assign(solutions[c], solution);
    combine.Assign(residuals[c], residual);
  }
  project.Run(context);
  combine.Run(context);
}

}  // namespace quarkd
