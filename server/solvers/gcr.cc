// Flexible GCR. Step k makes a direction z_k and orthogonalises its image q_k = A z_k against the
// earlier ones. The directions are left as they are, and combined once, by back substitution.
#include "kernels/runtime/kernel_list.h"
#include "kernels/runtime/stage_clock.h"
#include "server/solvers/krylov.h"

namespace quarkd {
namespace {

class Gcr final : public KrylovMethod {
 public:
  Gcr(const Operator& system, const Operator* preconditioner, int restart)
      : system_(system), preconditioner_(preconditioner), restart_(restart) {}

  bool IsFull(const KrylovColumn& column) const override { return column.steps == restart_; }

 private:
  using At = GcrScalars;
  static int Direction(int k) { return 2 * k; }
  static int Image(int k) { return 2 * k + 1; }

  int ScalarCount() const override { return At::Overlap(0, restart_); }

  void Advance(Context& context, const KrylovColumns& columns) const override {
    Batch directions;
    Batch images;
    for (KrylovColumn* column : columns) {
      directions.push_back(Vector(context, *column, Direction(column->steps)));
      images.push_back(Vector(context, *column, Image(column->steps)));
    }
    if (preconditioner_ != nullptr) {
      preconditioner_->Apply(context, directions, Residuals(columns));
    }
    const TimedStage stage(context, "gcr");
    system_.Apply(context, images, preconditioner_ != nullptr ? directions : Residuals(columns));

    RunPass(context, columns, [](BlasPass& pass, KrylovColumn& column, Scalar* scalars) {
      const int k = column.steps;
      for (int i = 0; i < k; ++i) {
        pass.Dot(scalars + At::Overlap(i, k), column.vectors[Image(i)], column.vectors[Image(k)]);
      }
    });
    RunPass(context, columns, [](BlasPass& pass, KrylovColumn& column, Scalar* scalars) {
      const int k = column.steps;
      const Field& q = column.vectors[Image(k)];
      std::vector<Term> terms = {q};
      for (int i = 0; i < k; ++i) {
        terms.emplace_back(column.vectors[Image(i)],
                           Ratio(-1, scalars + At::Overlap(i, k), scalars + At::Norm2(i)));
      }
      if (k > 0) pass.Assign(q, terms);
      pass.Dot(scalars + At::Norm2(k), q, q);
      pass.Dot(scalars + At::Projection(k), q, column.residual);
    });
    RunPass(context, columns, [&](BlasPass& pass, KrylovColumn& column, Scalar* scalars) {
      const int k = column.steps;
      const Field& r = column.residual;
      if (preconditioner_ == nullptr) pass.Assign(column.vectors[Direction(k)], {r});
      pass.Assign(r, {r,
                      {column.vectors[Image(k)],
                       Ratio(-1, scalars + At::Projection(k), scalars + At::Norm2(k))}});
      pass.Dot(scalars + kResidualNorm2, r, r);
    });
  }

  void FinishCorrections(Context& context, const KrylovColumns& columns) const override {
    std::vector<GcrScalars> recurrences;
    for (KrylovColumn* column : columns)
      recurrences.push_back({column->scalars.data(), column->steps});
    const auto staged = context.Stage(recurrences);
    context.backend().Launch({BackSubstitute{staged.data()}, std::ssize(columns)});
    RunPass(context, columns, [](BlasPass& pass, KrylovColumn& column, Scalar* scalars) {
      std::vector<Term> terms;
      for (int k = column.steps - 1; k >= 0; --k) {
        terms.emplace_back(column.vectors[Direction(k)],
                           Ratio(1, scalars + At::Projection(k), nullptr));
      }
      pass.Assign(column.correction, terms);
      column.steps = 0;
    });
  }

  const Operator& system_;
  const Operator* preconditioner_;
  int restart_;
};

}  // namespace

std::unique_ptr<KrylovMethod> MakeGcr(const Operator& system, const Operator* preconditioner,
                                      int restart) {
  return std::make_unique<Gcr>(system, preconditioner, restart);
}

}  // namespace quarkd
