#include "server/solvers/multigrid_setup.h"

#include <algorithm>

#include "kernels/blas/blas.h"
#include "kernels/lattice/lattice.h"
#include "kernels/multigrid/coarse_stencil.h"
#include "kernels/multigrid/galerkin.h"
#include "kernels/runtime/status.h"
#include "server/solvers/multigrid_cycle.h"

namespace quarkd {
namespace {

constexpr int kRelaxationTerms = 8;
constexpr int kCoarsestTerms = 4;

// Replaces each vector by transform(out, in) of it, normalised.
template <class Transform>
absl::Status Improve(Context& context, Batch& vectors, Transform transform) {
  for (size_t first = 0; first < vectors.size(); first += kSetupBatch) {
    const auto begin = vectors.begin() + first;
    const Batch in(begin, begin + std::min(kSetupBatch, vectors.size() - first));
    const Batch out = MakeBatch(context, in[0].shape(), in.size());
    transform(out, in);
    std::vector<double> factors = Norms(context, out);
    QUARKD_RETURN_IF_ERROR(context.Wait());
    for (size_t i = 0; i < out.size(); ++i) {
      // A heavy quark has no slow modes, and relaxation can leave nothing at all.
      const bool usable = std::isnormal(static_cast<float>(factors[i]));
      if (usable) begin[i] = out[i];
      factors[i] = usable ? 1 / factors[i] : 1;
    }
    Scale(context, out, factors);
  }
  return absl::OkStatus();
}

// Builds one level and all below it from near-null vectors, which live on its reduced system.
class LevelBuilder {
 public:
  LevelBuilder(Context& context, std::shared_ptr<const Stencil> stencil,
               const MultigridOptions& plan, size_t depth)
      : context_(context),
        stencil_(std::move(stencil)),
        system_(*stencil_),
        plan_(plan),
        depth_(depth),
        aggregation_(context, *stencil_, options().block) {}

  // Adds noise to `guesses` until there are enough, and damps what a smoother can solve.
  absl::Status Relax(Batch guesses) {
    vectors_ = std::move(guesses);
    const size_t count = options().vectors;
    vectors_.resize(std::min(vectors_.size(), count));
    const Batch noise = system_.Noise(context_, count - vectors_.size(), Seed(0));
    vectors_.insert(vectors_.end(), noise.begin(), noise.end());

    const int rounds = CeilDiv(options().setup_iterations, kRelaxationTerms);
    const int terms = std::max<int>(2, CeilDiv(options().setup_iterations, rounds));
    const InversePolynomial polynomial(context_, system_, system_.Noise(context_, 1, Seed(1))[0],
                                       terms);
    for (int round = 0; round < rounds; ++round) {
      QUARKD_RETURN_IF_ERROR(Improve(context_, vectors_, [&](const Batch& out, const Batch& in) {
        polynomial.ApplyRemainder(context_, system_, out, in);
      }));
    }
    return absl::OkStatus();
  }

  // One step of inverse iteration, with the multigrid as the inverse.
  absl::Status Refine(const MultigridLevel& level) {
    return Improve(context_, vectors_, [&](const Batch& out, const Batch& in) {
      MultigridCycle(level).Apply(context_, out, in);
    });
  }

  absl::StatusOr<std::shared_ptr<const MultigridLevel>> Build() {
    auto level = std::make_shared<MultigridLevel>();
    level->options = options();
    level->stencil = stencil_;
    QUARKD_RETURN_IF_ERROR(Coarsen(*level));
    if (depth_ + 1 < plan_.coarsenings.size()) {
      LevelBuilder below(context_, level->coarse, plan_, depth_ + 1);
      QUARKD_RETURN_IF_ERROR(below.Relax(RestrictedVectors(*level)));
      QUARKD_ASSIGN_OR_RETURN(level->next, below.Build());
    } else {
      const ReducedSystem coarsest(*level->coarse);
      level->coarsest_preconditioner = InversePolynomial(
          context_, coarsest, coarsest.Noise(context_, 1, Seed(2))[0], kCoarsestTerms);
    }
    level->smoother = InversePolynomial(context_, system_, system_.Noise(context_, 1, Seed(3))[0],
                                        options().smoother_steps);
    QUARKD_RETURN_IF_ERROR(context_.Wait());
    return level;
  }

 private:
  const CoarseningOptions& options() const { return plan_.coarsenings[depth_]; }
  uint64_t Seed(int purpose) const { return MixBits(plan_.seed) + 4 * depth_ + purpose; }

  // The vectors on the whole lattice, where they are near-null vectors of M.
  Batch CompletedVectors() const {
    Batch whole = MakeBatch(context_, stencil_->shape(), vectors_.size());
    const Batch known = stencil_->Part(whole, 0);
    for (size_t i = 0; i < whole.size(); ++i) Convert(context_, known[i], vectors_[i]);
    system_.CompleteSolution(context_, whole, nullptr);
    return whole;
  }

  absl::Status Coarsen(MultigridLevel& level) const {
    const Batch basis = CompletedVectors();
    OrthonormaliseOnBlocks(context_, aggregation_, basis);
    QUARKD_ASSIGN_OR_RETURN(level.coarse,
                            CoarseStencil::Build(context_, *stencil_, aggregation_, basis));
    level.restriction = {context_, Transfer::Way::kRestrict, aggregation_.first_part(), basis};
    level.prolongation = {context_, Transfer::Way::kProlong, aggregation_.first_part(), basis};
    return absl::OkStatus();
  }

  // First guesses for the near-null vectors of the level below.
  Batch RestrictedVectors(const MultigridLevel& level) const {
    Batch restricted;
    for (size_t i = 0; i < vectors_.size(); ++i) {
      restricted.push_back(Field::Zeros(context_, level.coarse->shape()));
    }
    level.restriction.Apply(context_, restricted, vectors_);
    return level.coarse->Part(restricted, 0);
  }

  Context& context_;
  std::shared_ptr<const Stencil> stencil_;
  ReducedSystem system_;
  const MultigridOptions& plan_;
  size_t depth_;
  Aggregation aggregation_;
  Batch vectors_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<const MultigridSetup>> MultigridSetup::Build(
    Context& context, const DiracSystem& system, const MultigridOptions& plan,
    const Progress& progress) {
  const auto report = [&](const char* stage, int step) {
    if (progress) progress(stage, step / (2.0 * plan.refinements + 2));
  };
  auto setup = std::make_shared<MultigridSetup>();
  setup->plan_ = plan;
  report("near-null vectors", 0);
  LevelBuilder builder(context, system.sloppy(), plan, 0);
  QUARKD_RETURN_IF_ERROR(builder.Relax({}));
  for (int pass = 0;; ++pass) {
    report("coarse operator", 2 * pass + 1);
    QUARKD_ASSIGN_OR_RETURN(setup->finest_, builder.Build());
    if (pass == plan.refinements) return setup;
    report("refining vectors", 2 * pass + 2);
    QUARKD_RETURN_IF_ERROR(builder.Refine(*setup->finest_));
    setup->finest_ = nullptr;
  }
}

}  // namespace quarkd
