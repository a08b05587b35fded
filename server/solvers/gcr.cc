// Flexible GCR. Step k makes a direction z_k and orthogonalises its image q_k = A z_k against the
// earlier ones. The directions are left as they are, and combined once, by back substitution.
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
  // The scalars of step k: q_i^+ A z_k for i < k, then |q_k|^2, then q_k^+ r.
  static int Overlap(int i, int k) { return 1 + k * (k + 3) / 2 + i; }
  static int Norm2(int k) { return Overlap(k, k); }
  static int Projection(int k) { return Overlap(k + 1, k); }
  static int Direction(int k) { return 2 * k; }
  static int Image(int k) { return 2 * k + 1; }

  int ScalarCount() const override { return Overlap(0, restart_); }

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
        pass.Dot(scalars + Overlap(i, k), column.vectors[Image(i)], column.vectors[Image(k)]);
      }
    });
    RunPass(context, columns, [](BlasPass& pass, KrylovColumn& column, Scalar* scalars) {
      const int k = column.steps;
      const Field& q = column.vectors[Image(k)];
      std::vector<Term> terms = {q};
      for (int i = 0; i < k; ++i) {
        terms.emplace_back(column.vectors[Image(i)],
                           Ratio(-1, scalars + Overlap(i, k), scalars + Norm2(i)));
      }
      if (k > 0) pass.Assign(q, terms);
      pass.Dot(scalars + Norm2(k), q, q);
      pass.Dot(scalars + Projection(k), q, column.residual);
    });
    RunPass(context, columns, [&](BlasPass& pass, KrylovColumn& column, Scalar* scalars) {
      const int k = column.steps;
      const Field& r = column.residual;
      if (preconditioner_ == nullptr) pass.Assign(column.vectors[Direction(k)], {r});
      pass.Assign(
          r,
          {r, {column.vectors[Image(k)], Ratio(-1, scalars + Projection(k), scalars + Norm2(k))}});
      pass.Dot(scalars + kResidualNorm2, r, r);
    });
  }

  void FinishCorrections(Context& context, const KrylovColumns& columns) const override {
    RunPass(context, columns, [](BlasPass& pass, KrylovColumn& column, Scalar* /*scalars*/) {
      const auto& scalars = column.host_scalars;
      std::vector<std::complex<double>> weights(column.steps);
      std::vector<Term> terms;
      for (int k = column.steps - 1; k >= 0; --k) {
        std::complex<double> sum = scalars[Projection(k)];
        for (int j = k + 1; j < column.steps; ++j) sum -= scalars[Overlap(k, j)] * weights[j];
        const double norm2 = scalars[Norm2(k)].real();
        weights[k] = norm2 == 0 ? 0 : sum / norm2;
        terms.emplace_back(column.vectors[Direction(k)], Constant(weights[k]));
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
