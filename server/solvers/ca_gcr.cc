#include "server/solvers/ca_gcr.h"

#include "server/solvers/dense.h"
#include "server/solvers/krylov.h"

namespace quarkd {
namespace {

class CaGcr final : public KrylovMethod {
 public:
  CaGcr(const ReducedSystem& system, int steps) : system_(system), steps_(steps) {}

 private:
  int ScalarCount() const override { return 1; }

  void Advance(Context& context, const KrylovColumns& columns) const override {
    const std::vector<PowerFit> fits = FitPowers(context, system_, Residuals(columns), steps_);
    auto fit = fits.begin();
    RunPass(context, columns, [&](BlasPass& pass, KrylovColumn& column, Scalar* scalars) {
      AddToCorrection(pass, column, fit->Terms(fit->Inverse()));
      pass.Assign(column.residual, fit->Terms(fit->remainder));
      pass.Dot(scalars + kResidualNorm2, column.residual, column.residual);
      ++fit;
    });
  }

  const ReducedSystem& system_;
  int steps_;
};

}  // namespace

std::vector<std::complex<double>> PowerFit::Inverse() const {
  std::vector<std::complex<double>> inverse;
  std::complex<double> rest = 1;
  for (size_t power = 0; power + 1 < remainder.size(); ++power) {
    inverse.push_back(rest -= remainder[power]);
  }
  return inverse;
}

std::vector<Term> PowerFit::Terms(const std::vector<std::complex<double>>& coefficients) const {
  std::vector<Term> terms;
  for (size_t i = 0; i < coefficients.size(); ++i) {
    terms.emplace_back(powers[i], Constant(coefficients[i]));
  }
  return terms;
}

std::vector<PowerFit> FitPowers(Context& context, const ReducedSystem& system,
                                const Batch& residuals, int steps, bool real) {
  std::vector<Batch> powers(residuals.size());
  Batch power = residuals;
  for (int step = 0;; ++step) {
    for (size_t c = 0; c < residuals.size(); ++c) powers[c].push_back(power[c]);
    if (step == steps) break;
    const Batch next = MakeBatch(context, system.shape(), residuals.size());
    system.ApplyK(context, next, 1, power);
    power = next;
  }
  std::vector<PowerFit> fits;
  for (SmallMatrix& gram : GramMatrices(context, powers)) {
    for (size_t i = 0; real && i < gram.rows() * gram.columns(); ++i) gram.data()[i].imag(0);
    fits.push_back({powers[fits.size()], MinimiseAffine(gram)});
  }
  return fits;
}

std::unique_ptr<KrylovMethod> MakeCaGcr(const ReducedSystem& system, int steps) {
  return std::make_unique<CaGcr>(system, steps);
}

}  // namespace quarkd
