#include "server/solvers/lanczos.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>

#include "kernels/blas/blas.h"
#include "kernels/runtime/status.h"
#include "server/solvers/chebyshev.h"
#include "server/solvers/dense.h"

namespace quarkd {
namespace {

// Orthogonalisation leaves rounding noise, and no direction, where less than this much remains.
constexpr double kDependent = 1e-4;
// The filter must lift every wanted eigenvalue this far above the rest.
constexpr double kLeastGain = 1.1;

int Kept(const LanczosOptions& options) { return options.count + options.block; }
int Capacity(const LanczosOptions& options) {
  return Kept(options) + std::max<int>(RoundUp(options.count, options.block), 3 * options.block);
}

// block -= others (others^+ block). Returns those overlaps.
SmallMatrix ProjectOut(Context& context, const Batch& others, const Batch& block) {
  SmallMatrix overlaps = Overlaps(context, others, block);
  if (others.empty()) return overlaps;
  BlasPass pass(block[0].shape());
  pass.NextColumn();
  for (size_t j = 0; j < block.size(); ++j) {
    std::vector<Term> terms = {block[j]};
    for (size_t i = 0; i < others.size(); ++i) {
      terms.emplace_back(others[i], Constant(-overlaps(i, j)));
    }
    pass.Assign(block[j], terms);
  }
  pass.Run(context);
  return overlaps;
}

// The Lanczos relation: filter * basis = basis * projection + (terms in `next`).
class Recurrence {
 public:
  Recurrence(Context& context, const Operator& filter, const NoiseSource& noise,
             const LanczosOptions& options)
      : context_(context), filter_(filter), noise_(noise), options_(options) {}

  // Overwrites `block`.
  void Start(const Batch& block) {
    const std::vector<double> norms = Norms(context_, block);
    SetNext(block, block.empty() ? 0 : std::ranges::max(norms));
  }

  // Whether the basis spans the whole space.
  bool exhausted() const { return next_.empty(); }
  const Batch& basis() const { return basis_; }

  // Fills the basis, and replaces it by its best Ritz vectors. Returns their values under the
  // filter, largest first, and how many of the first have converged.
  std::pair<std::vector<double>, int> Cycle() {
    while (!exhausted() && std::ssize(basis_) + std::ssize(next_) <= Capacity(options_)) Extend();
    const size_t size = basis_.size();
    if (size == 0) return {};
    SmallMatrix negated(size, size);
    for (size_t j = 0; j < size; ++j) {
      for (size_t i = 0; i <= j; ++i) negated(i, j) = -projection_[j][i];
    }
    SmallSpectrum ritz = Diagonalise(negated);
    ritz.values.resize(std::min<size_t>(size, Kept(options_)));
    for (double& value : ritz.values) value = -value;

    size_t converged = 0;
    while (converged < ritz.values.size() &&
           Residual(ritz.vectors, converged) <= options_.tolerance * ritz.values[converged]) {
      ++converged;
    }
    basis_ = Combinations(context_, basis_, ritz.vectors, ritz.values.size());
    projection_.clear();
    for (const double value : ritz.values) {
      projection_.emplace_back(projection_.size() + 1).back() = value;
    }
    return {ritz.values, converged};
  }

 private:
  void Extend() {
    const Batch images = MakeBatch(context_, next_[0].shape(), next_.size());
    filter_.Apply(context_, images, next_);
    const double scale = std::ranges::max(Norms(context_, images));
    basis_.insert(basis_.end(), next_.begin(), next_.end());
    const SmallMatrix overlaps = ProjectOut(context_, basis_, images);
    for (size_t j = 0; j < images.size(); ++j) {
      projection_.emplace_back(&overlaps.data()[j * basis_.size()],
                               &overlaps.data()[(j + 1) * basis_.size()]);
    }
    remainder_gram_ = GramMatrices(context_, {images})[0];
    SetNext(images, scale);
  }

  // Makes the next block from the new directions in `block`, and fills it up with noise.
  void SetNext(const Batch& block, double scale) {
    next_ = Orthonormalised(context_, block, kDependent * kDependent * scale);
    Purify();
    if (std::ssize(next_) >= options_.block) return;
    const Batch extra = Orthonormalised(context_, noise_(options_.block - next_.size()), 0);
    next_.insert(next_.end(), extra.begin(), extra.end());
    Purify();
    Purify();
  }

  void Purify() {
    if (next_.empty()) return;
    ProjectOut(context_, basis_, next_);
    next_ = Orthonormalised(context_, next_, kDependent);
  }

  // Only the last block's images leave the basis.
  double Residual(const SmallMatrix& vectors, size_t number) const {
    const size_t first = vectors.rows() - remainder_gram_.rows();
    std::complex<double> sum = 0;
    for (size_t j = 0; j < remainder_gram_.rows(); ++j) {
      for (size_t i = 0; i < remainder_gram_.rows(); ++i) {
        sum += std::conj(vectors(first + i, number)) * remainder_gram_(i, j) *
               vectors(first + j, number);
      }
    }
    return std::sqrt(std::abs(sum));
  }

  Context& context_;
  const Operator& filter_;
  const NoiseSource& noise_;
  const LanczosOptions& options_;
  Batch basis_;
  Batch next_;
  std::vector<std::vector<std::complex<double>>> projection_;  // Columns of the upper triangle.
  SmallMatrix remainder_gram_{0, 0};
};

// A starting block to which every one of `vectors` contributes.
Batch Folded(Context& context, const Batch& vectors, size_t block) {
  if (vectors.empty()) return {};
  SmallMatrix weights(vectors.size(), block);
  for (size_t i = 0; i < vectors.size(); ++i) weights(i, i % block) = 1;
  return Combinations(context, vectors, weights, std::min(block, vectors.size()));
}

Batch Images(Context& context, const Operator& hermitian, const Batch& vectors, size_t block) {
  Batch images = MakeBatch(context, vectors[0].shape(), vectors.size());
  for (size_t first = 0; first < vectors.size(); first += block) {
    hermitian.Apply(context, Range(images, first, block), Range(vectors, first, block));
  }
  return images;
}

// The Rayleigh-Ritz pairs of the operator itself.
Eigenpairs Extract(Context& context, const Operator& hermitian, const Batch& basis,
                   const LanczosOptions& options) {
  SmallSpectrum ritz =
      Diagonalise(Overlaps(context, basis, Images(context, hermitian, basis, options.block)));
  ritz.values.resize(options.count);
  Eigenpairs pairs = {ritz.values, {}, Combinations(context, basis, ritz.vectors, options.count)};
  const Batch errors = Images(context, hermitian, pairs.vectors, options.block);
  BlasPass pass(basis[0].shape());
  for (int i = 0; i < options.count; ++i) {
    pass.NextColumn();
    pass.Assign(errors[i], {errors[i], {pairs.vectors[i], Constant(-pairs.values[i])}});
  }
  pass.Run(context);
  pairs.residuals = Norms(context, errors);
  return pairs;
}

}  // namespace

int LanczosFields(const LanczosOptions& options) {
  return Capacity(options) + Kept(options) + 4 * options.block;
}

absl::StatusOr<Eigenpairs> LowestEigenpairs(Context& context, const Operator& hermitian,
                                            const NoiseSource& noise, const Batch& guesses,
                                            const LanczosOptions& options) {
  SpectralRange range = EstimateSpectrum(context, hermitian, noise(1)[0]);
  range.low = options.lower_bound.value_or(range.low);
  Batch best = guesses;
  for (int degree = options.degree, restarts = 0;; degree = (degree + 1) / 2) {
    const ChebyshevFilter filter(hermitian, range, degree);
    Recurrence recurrence(context, filter, noise, options);
    recurrence.Start(Folded(context, best, options.block));
    best.clear();
    bool done = false;
    for (int cycles = 1; !done; ++cycles) {
      const auto [values, converged] = recurrence.Cycle();
      QUARKD_RETURN_IF_ERROR(context.Wait());
      if (std::ssize(values) < options.count) {
        return absl::InvalidArgumentError(absl::StrCat(
            options.count, " eigenvectors were asked of a space with only ", values.size()));
      }
      const bool lifted = degree == 1 || values[options.count - 1] > kLeastGain;
      done = (lifted && (converged >= options.count || recurrence.exhausted())) ||
             restarts++ >= options.max_restarts;
      if (!lifted && (cycles > 1 || recurrence.exhausted())) break;
    }
    best = recurrence.basis();
    if (done) break;
  }
  Eigenpairs pairs = Extract(context, hermitian, best, options);
  QUARKD_RETURN_IF_ERROR(context.Wait());
  return pairs;
}

}  // namespace quarkd
