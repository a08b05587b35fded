#include "server/solvers/krylov.h"

#include <cmath>

#include "kernels/runtime/status.h"

namespace quarkd {

absl::Status KrylovMethod::Step(Context& context, const KrylovColumns& columns) const {
  for (KrylovColumn* column : columns) {
    if (!column->host_scalars.empty()) continue;
    column->host_scalars.resize(ScalarCount());
    column->scalars = context.Allocate<Scalar>(ScalarCount());
    column->correction = Field(context, column->residual.shape());
  }
  if (context.backend().ok()) Advance(context, columns);
  for (KrylovColumn* column : columns) {
    context.backend().Download(column->host_scalars.data(), column->scalars.data(),
                               ScalarCount() * sizeof(Scalar));
  }
  QUARKD_RETURN_IF_ERROR(context.Wait());
  for (KrylovColumn* column : columns) {
    column->residual_norm = std::sqrt(column->host_scalars[kResidualNorm2].real());
    ++column->steps;
  }
  return absl::OkStatus();
}

Batch KrylovMethod::Collect(Context& context, const KrylovColumns& columns) const {
  Batch corrections;
  if (columns.empty()) return corrections;
  FinishCorrections(context, columns);
  for (KrylovColumn* column : columns) {
    corrections.push_back(column->correction);
    column->has_correction = false;
  }
  return corrections;
}

Batch KrylovMethod::Residuals(const KrylovColumns& columns) {
  Batch residuals;
  for (const KrylovColumn* column : columns) residuals.push_back(column->residual);
  return residuals;
}

const Field& KrylovMethod::Vector(Context& context, KrylovColumn& column, int index) {
  while (std::ssize(column.vectors) <= index) {
    column.vectors.emplace_back(context, column.residual.shape());
  }
  return column.vectors[index];
}

Batch KrylovMethod::Vectors(Context& context, const KrylovColumns& columns, int index) {
  Batch vectors;
  for (KrylovColumn* column : columns) vectors.push_back(Vector(context, *column, index));
  return vectors;
}

void KrylovMethod::AddToCorrection(BlasPass& pass, KrylovColumn& column, std::vector<Term> terms) {
  if (column.has_correction) terms.emplace_back(column.correction);
  pass.Assign(column.correction, terms);
  column.has_correction = true;
}

void SolveRoughly(Context& context, const KrylovMethod& method, const Batch& solutions,
                  const Batch& residuals, const std::vector<double>& targets, int max_iterations) {
  std::vector<KrylovColumn> states(residuals.size());
  KrylovColumns active;
  for (size_t i = 0; i < states.size(); ++i) {
    states[i].residual = residuals[i];
    active.push_back(&states[i]);
  }
  for (int iteration = 1; !active.empty(); ++iteration) {
    if (!method.Step(context, active).ok()) return;
    KrylovColumns due;
    KrylovColumns unfinished;
    for (KrylovColumn* column : active) {
      const bool goes_on =
          iteration < max_iterations && column->residual_norm > targets[column - states.data()];
      if (goes_on) unfinished.push_back(column);
      if (!goes_on || method.IsFull(*column)) due.push_back(column);
    }
    const Batch corrections = method.Collect(context, due);
    BlasPass pass(residuals[0].shape());
    for (size_t i = 0; i < due.size(); ++i) {
      const Field& solution = solutions[due[i] - states.data()];
      pass.NextColumn();
      pass.Assign(solution, {solution, corrections[i]});
    }
    pass.Run(context);
    active = unfinished;
  }
}

}  // namespace quarkd
