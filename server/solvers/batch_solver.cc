#include "server/solvers/batch_solver.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>
#include <list>

#include "kernels/dirac/gamma.h"
#include "kernels/lattice/lattice.h"
#include "kernels/runtime/stage_clock.h"
#include "kernels/runtime/status.h"
#include "server/solvers/krylov.h"
#include "server/solvers/multigrid_cycle.h"

namespace quarkd {
namespace {

// The iterated residual must be this far inside the tolerance before the true one is computed.
constexpr double kMargin = 0.9;
// Updates in a row that may find the true residual stuck, far above the iterated one.
constexpr int kMaxStalls = 3;
constexpr int kMaxBreakdowns = 3;

struct MethodRules {
  int max_iterations;
  // A solve that gains less than 1% in this many iterations has stagnated.
  int patience;
  // A reliable update follows once the residual has fallen by this factor from its peak.
  double update_drop;
};

MethodRules RulesFor(Method method) {
  switch (method) {
    case Method::kCg:
      return {100000, 10000, 0.01};
    case Method::kBiCgStab:
      return {20000, 2000, 1e-3};
    case Method::kGcr:
      return {20000, 500, 1e-5};
    default:
      return {500, 40, 1e-5};
  }
}

struct Column {
  ColumnId id = 0;
  StoppingRule rule;
  bool fetch = true;
  ScaledSource source;
  double source_norm = 0;
  Field solution;
  KrylovColumn krylov;
  int iterations = 0;

  // Residuals here are relative to the source.
  double true_residual = 1;  // At the last update.
  double estimate_per_norm = 0;
  double peak_estimate = 0;  // Since the last update.
  double best_estimate = 1;
  int best_iteration = 0;
  int stalls = 0;
  int breakdowns = 0;

  double estimate() const { return krylov.residual_norm * estimate_per_norm; }
};

using Columns = std::vector<Column*>;

template <class Member>
Batch Each(const Columns& columns, Member member) {
  Batch batch;
  for (const Column* column : columns) batch.push_back(std::invoke(member, *column));
  return batch;
}

KrylovColumns KrylovStates(const Columns& columns) {
  KrylovColumns states;
  for (Column* column : columns) states.push_back(&column->krylov);
  return states;
}

}  // namespace

class BatchSolver::Implementation {
 public:
  Implementation(Context& context, std::shared_ptr<const DiracSystem> system, Method method,
                 std::shared_ptr<const MultigridSetup> setup)
      : context_(context),
        system_(std::move(system)),
        setup_(std::move(setup)),
        rules_(RulesFor(method)),
        reduced_(*system_->sloppy()) {
    if (method == Method::kMultigrid) {
      cycle_ = std::make_unique<MultigridCycle>(setup_->finest());
      method_ = MakeGcr(reduced_, cycle_.get(), setup_->plan().restart);
    } else if (method == Method::kGcr) {
      method_ = MakeGcr(reduced_, nullptr, kPlainRestart);
    } else {
      method_ = method == Method::kCg ? MakeCg(reduced_) : MakeBiCgStab(reduced_);
    }
  }

  absl::StatusOr<ColumnId> Admit(const Source& source, const StoppingRule& rule, bool fetch) {
    if (!(rule.tolerance > 0 && rule.tolerance < 1)) {
      return absl::InvalidArgumentError(
          absl::StrCat("the tolerance is ", rule.tolerance, "; it must be above 0 and below 1"));
    }
    if (rule.max_iterations < 0) {
      return absl::InvalidArgumentError(
          absl::StrCat("the iteration cap is ", rule.max_iterations, "; it cannot be negative"));
    }
    Column column = {.id = next_id_++, .rule = rule, .fetch = fetch};
    if (rule.max_iterations == 0) column.rule.max_iterations = rules_.max_iterations;
    QUARKD_ASSIGN_OR_RETURN(column.source, MakeSource(context_, exact().layout(), source));
    column.solution = Field::Zeros(context_, exact().shape());
    column.krylov.residual = Field(context_, reduced_.shape());
    column.source_norm = Norms(context_, {column.source.field})[0];
    const absl::Status status = context_.Wait();
    context_.backend().ClearFailure();
    QUARKD_RETURN_IF_ERROR(status);
    return columns.emplace_back(std::move(column)).id;
  }

  absl::StatusOr<std::vector<ColumnResult>> Advance() {
    const TimedStage stage(context_, "solve");
    results_.clear();
    absl::Status status = Iterate();
    status.Update(context_.Wait());
    if (status.ok()) return std::move(results_);
    columns.clear();
    context_.backend().ClearFailure();
    return status;
  }

  std::list<Column> columns;

 private:
  const Stencil& exact() const { return *system_->exact(); }

  template <class Predicate>
  Columns Select(Predicate chosen) {
    Columns selected;
    for (Column& column : columns) {
      if (chosen(column)) selected.push_back(&column);
    }
    return selected;
  }

  absl::Status Iterate() {
    QUARKD_RETURN_IF_ERROR(Update(Select([](const Column& c) { return c.iterations == 0; })));
    const Columns active = Select([](const Column&) { return true; });
    if (active.empty()) return absl::OkStatus();
    QUARKD_RETURN_IF_ERROR(method_->Step(context_, KrylovStates(active)));
    for (Column* column : active) {
      ++column->iterations;
      column->peak_estimate = std::max(column->peak_estimate, column->estimate());
      if (column->estimate() < 0.99 * column->best_estimate) {
        column->best_estimate = column->estimate();
        column->best_iteration = column->iterations;
      }
    }

    const Columns due = Select([&](const Column& column) { return NeedsUpdate(column); });
    const Batch corrections = method_->Collect(context_, KrylovStates(due));
    for (size_t i = 0; i < due.size(); ++i) {
      if (std::isfinite(due[i]->estimate())) {
        Accumulate(context_, due[i]->solution.Half(0), corrections[i]);
      } else {  // Drop the work since the last update, and begin the recurrence again.
        ++due[i]->breakdowns;
        due[i]->krylov.steps = 0;
      }
    }
    return Update(due);
  }

  bool NeedsUpdate(const Column& column) const {
    const double enough =
        std::max(kMargin * column.rule.tolerance, rules_.update_drop * column.peak_estimate);
    return !std::isfinite(column.estimate()) || column.estimate() <= enough ||
           method_->IsFull(column.krylov) || ReasonToGiveUp(column) != nullptr;
  }

  const char* ReasonToGiveUp(const Column& column) const {
    if (column.iterations >= column.rule.max_iterations) return "it reached the iteration cap";
    if (column.stalls >= kMaxStalls) return "rounding errors keep the residual above the tolerance";
    if (column.breakdowns >= kMaxBreakdowns || !std::isfinite(column.true_residual)) {
      return "the iteration broke down; the operator may be singular";
    }
    if (column.iterations - column.best_iteration >= rules_.patience) {
      return "it stagnated; the mass may be at or past the critical one";
    }
    return nullptr;
  }

  // The reliable update: recomputes b - M x in double. A column then ends, or goes on from that.
  absl::Status Update(const Columns& due) {
    if (due.empty()) return absl::OkStatus();
    const TimedStage stage(context_, "reliable update");
    const Batch b = Each(due, [](const Column& column) { return column.source.field; });
    const Batch x = Each(due, &Column::solution);
    ReducedSystem(exact()).CompleteSolution(context_, x, &b);
    const Batch even = Residuals(b, x, 0);
    const std::vector<double> norms = Norms(context_, even);
    QUARKD_RETURN_IF_ERROR(context_.Wait());

    Columns ending;
    Columns going_on;
    Batch rounded;
    for (size_t i = 0; i < due.size(); ++i) {
      Column& column = *due[i];
      const double residual = column.source_norm == 0 ? 0 : norms[i] / column.source_norm;
      const bool stuck = column.iterations > 0 && column.estimate() < 0.5 * residual &&
                         residual > 0.5 * column.true_residual;
      column.stalls = stuck ? column.stalls + 1 : 0;
      column.true_residual = residual;
      if (residual <= column.rule.tolerance || ReasonToGiveUp(column) != nullptr) {
        ending.push_back(&column);
      }
    }
    AddOddResiduals(ending);
    QUARKD_RETURN_IF_ERROR(context_.Wait());
    Batch solved;
    std::vector<double> scales;
    const size_t first_result = results_.size();
    for (size_t i = 0; i < due.size(); ++i) {
      Column& column = *due[i];
      const bool converged = column.true_residual <= column.rule.tolerance;
      if (converged) {
        solved.push_back(column.solution);
        scales.push_back(1 / column.source.scale);
      }
      if (converged || ReasonToGiveUp(column) != nullptr) {
        Retire(column, converged);
      } else {
        going_on.push_back(&column);
        rounded.push_back(Converted(context_, even[i], Precision::kSingle));
      }
    }
    ReplaceResiduals(going_on, rounded);
    auto slices = system_->lattice().SliceNorms(context_, solved, scales);
    for (size_t i = first_result, next = 0; i < results_.size(); ++i) {
      if (results_[i].status.ok()) results_[i].slice_norms = std::move(slices[next++]);
    }
    return context_.Wait();
  }

  // b - M x on one parity.
  Batch Residuals(const Batch& b, const Batch& x, int part) const {
    const Batch own = Halves(x, part);
    const Batch other = Halves(x, 1 - part);
    const Batch source = Halves(b, part);
    Batch residuals = MakeBatch(context_, exact().part_shape(), b.size());
    exact().Run(
        context_, residuals,
        {.part = part, .hop = {-1, &other}, .site = {-1, &own}, .addends = {{{1, &source}}}});
    return residuals;
  }

  // The odd sites are solved exactly, so their residual is rounding. It counts all the same.
  void AddOddResiduals(const Columns& ending) const {
    const Batch b = Each(ending, [](const Column& column) { return column.source.field; });
    const std::vector<double> norms =
        Norms(context_, Residuals(b, Each(ending, &Column::solution), 1));
    for (size_t i = 0; i < ending.size(); ++i) {
      Column& column = *ending[i];
      if (column.source_norm == 0) continue;
      const double odd = norms[i] / column.source_norm;
      if (odd > column.rule.tolerance) column.stalls = std::max(column.stalls, kMaxStalls);
      column.true_residual = std::hypot(column.true_residual, odd);
    }
  }

  void ReplaceResiduals(const Columns& going_on, const Batch& even_residuals) const {
    const Batch reduced = Each(going_on, [](const Column& c) { return c.krylov.residual; });
    reduced_.stencil().Run(context_, reduced,
                           {.form = Sweep::Form::kInverseDiagonal, .site = {1, &even_residuals}});
    const std::vector<double> norms = Norms(context_, reduced);
    for (size_t i = 0; i < going_on.size(); ++i) {
      Column& column = *going_on[i];
      // A recurrence cannot absorb a residual that differs much from its own.
      if (column.true_residual > 2 * column.estimate()) column.krylov.steps = 0;
      column.krylov.residual_norm = norms[i];
      column.estimate_per_norm = column.true_residual / norms[i];
      column.peak_estimate = column.true_residual;
    }
  }

  void Retire(Column& column, bool converged) {
    ColumnResult& result = results_.emplace_back(ColumnResult{
        .id = column.id, .iterations = column.iterations, .residual = column.true_residual});
    if (converged) {
      column.krylov = {};
      if (column.fetch) {
        result.solution.resize(Volume(system_->dims()) * kSpinorComponents);
        exact().layout().Export(context_, result.solution, column.solution,
                                1 / column.source.scale);
      }
    } else {
      result.status = absl::AbortedError(absl::StrFormat(
          "the solve did not converge: %s. The true residual is %.3g after %d iterations, and the "
          "tolerance is %.3g",
          ReasonToGiveUp(column), column.true_residual, column.iterations, column.rule.tolerance));
    }
    columns.remove_if([&](const Column& other) { return other.id == result.id; });
  }

  Context& context_;
  std::shared_ptr<const DiracSystem> system_;
  std::shared_ptr<const MultigridSetup> setup_;
  MethodRules rules_;
  ReducedSystem reduced_;
  std::unique_ptr<Operator> cycle_;
  std::unique_ptr<KrylovMethod> method_;
  ColumnId next_id_ = 1;
  std::vector<ColumnResult> results_;
};

BatchSolver::BatchSolver(Context& context, std::shared_ptr<const DiracSystem> system, Method method,
                         std::shared_ptr<const MultigridSetup> setup)
    : implementation_(
          std::make_unique<Implementation>(context, std::move(system), method, std::move(setup))) {}

BatchSolver::~BatchSolver() = default;

absl::StatusOr<ColumnId> BatchSolver::Admit(const Source& source, const StoppingRule& rule,
                                            bool fetch) {
  return implementation_->Admit(source, rule, fetch);
}

absl::StatusOr<std::vector<ColumnResult>> BatchSolver::Advance() {
  return implementation_->Advance();
}

void BatchSolver::Cancel(ColumnId id) {
  implementation_->columns.remove_if([&](const Column& column) { return column.id == id; });
}

size_t BatchSolver::size() const { return implementation_->columns.size(); }

std::vector<ColumnProgress> BatchSolver::Progress() const {
  std::vector<ColumnProgress> progress;
  for (const Column& column : implementation_->columns) {
    progress.push_back(
        {column.id, column.iterations, column.iterations == 0 ? 1 : column.estimate()});
  }
  return progress;
}

}  // namespace quarkd
