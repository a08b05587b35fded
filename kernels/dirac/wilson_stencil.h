// The Wilson and clover operators of docs/conventions.md, in either precision.
#pragma once

#include <memory>

#include "kernels/dirac/stencil.h"
#include "kernels/dirac/wilson_parameters.h"
#include "kernels/gauge/gauge_field.h"

namespace quarkd {

class WilsonStencil final : public Stencil {
 public:
  // In double precision. Fails if the parameters are invalid or the diagonal term is singular.
  static absl::StatusOr<std::shared_ptr<const WilsonStencil>> Build(
      Context& context, const GaugeField& gauge, const WilsonParameters& parameters);
  // The backend memory that a stencil keeps.
  static size_t Bytes(const Dims& dims, const WilsonParameters& parameters, Precision precision);

  std::shared_ptr<const WilsonStencil> InPrecision(Context& context, Precision precision) const;

  const SiteLayout& layout() const override;
  int components() const override;
  Precision precision() const override { return links_.precision(); }
  void Run(Context& context, const Batch& out, const Sweep& sweep) const override;

 private:
  void BuildLinks(Context& context, const GaugeField& gauge);
  absl::Status BuildCloverTerm(Context& context, const WilsonParameters& parameters);
  void ApplyWeights(Context& context, const WilsonParameters& parameters) const;
  template <class Real>
  void Launch(Context& context, const Batch& out, const Sweep& sweep) const;

  std::shared_ptr<const Lattice> lattice_;
  Field links_;
  double diagonal_ = 0;  // All of D, where there is no clover term.
  Field clover_;
  Field inverse_clover_;
};

}  // namespace quarkd
