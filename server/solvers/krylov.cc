#include "server/solvers/krylov.h"

#include <cmath>

#include "kernels/runtime/status.h"

namespace quarkd {

bool KrylovMethod::StepBlind(Context& context, const KrylovColumns& columns) const {
  for (KrylovColumn* column : columns) {
    if (column->scalars.data() != nullptr) continue;
    column->scalars = context.Allocate<Scalar>(ScalarCount());
    column->correction = Field(context, column->residual.shape());
  }
  if (!context.backend().ok()) return false;
  Advance(context, columns);
  for (KrylovColumn* column : columns) ++column->steps;
  return context.backend().ok();
}

absl::Status KrylovMethod::Step(Context& context, const KrylovColumns& columns) const {
  std::vector<Scalar> norms2(columns.size());
  const bool stepped = StepBlind(context, columns);
  for (size_t i = 0; stepped && i < columns.size(); ++i) {
    context.backend().Download(&norms2[i], columns[i]->scalars.data() + kResidualNorm2,
                               sizeof(Scalar));
  }
  QUARKD_RETURN_IF_ERROR(context.Wait());
  for (size_t i = 0; i < columns.size(); ++i) columns[i]->residual_norm = std::sqrt(norms2[i].re);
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

int SolveRoughly(Context& context, const KrylovMethod& method, const Batch& solutions,
                 const Batch& residuals, const std::vector<double>& targets, int max_iterations) {
  std::vector<KrylovColumn> states(residuals.size());
  KrylovColumns active;
  for (size_t i = 0; i < states.size(); ++i) {
    states[i].residual = residuals[i];
    active.push_back(&states[i]);
  }
  int iteration = 0;
  while (!active.empty()) {
    if (!(targets.empty() ? method.StepBlind(context, active) : method.Step(context, active).ok()))
      break;
    ++iteration;
    KrylovColumns due;
    KrylovColumns unfinished;
    for (KrylovColumn* column : active) {
      const bool goes_on =
          iteration < max_iterations &&
          (targets.empty() || column->residual_norm > targets[column - states.data()]);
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
  return iteration;
}

}  // namespace quarkd
