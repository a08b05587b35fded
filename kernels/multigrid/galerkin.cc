#include "kernels/multigrid/galerkin.h"

#include <algorithm>

#include "kernels/blas/blas.h"
#include "kernels/multigrid/transfer.h"
#include "kernels/runtime/kernel_list.h"
#include "kernels/runtime/status.h"

namespace quarkd {
namespace {

// Coarse component `component` set to one on every aggregate, and prolonged.
Field ProlongedComponent(Context& context, const Stencil& fine, const Batch& basis, int component) {
  const SiteAddress address = fine.layout().Address(fine.components());
  const int half = fine.components() / 2 * address.lanes;
  const int chirality = component / basis.size();
  Field out(context, fine.shape());
  context.backend().Launch(
      {KeepChirality{out.data<float>(), basis[component % basis.size()].data<float>(),
                     address.cell_elements(), chirality * half, (chirality + 1) * half},
       out.elements() / kChunk, kChunkReals});
  return out;
}

}  // namespace

Batch MatrixColumns(const Field& matrices, int count, int64_t column_elements) {
  Batch columns;
  for (int column = 0; column < count; ++column) {
    const int64_t first = column * column_elements;
    columns.push_back(matrices.Slice(first, matrices.elements() - first));
  }
  return columns;
}

// The hop from one direction, restricted from the face that it crosses, is that direction's coarse
// link. All of M, restricted from every site, is the diagonal matrix plus the eight links.
absl::StatusOr<CoarseMatrices> GalerkinProduct(Context& context, const Stencil& fine,
                                               const Aggregation& aggregation, const Batch& basis) {
  const int components = 2 * basis.size();
  const int64_t rows = RoundUp(components, kChunk);
  const FieldShape shape = {aggregation.coarse_layout()->cells() * components * rows};
  Batch matrices;  // The links, then the total.
  std::vector<Transfer> restrictions;
  for (int i = 0; i <= kDirections; ++i) {
    matrices.push_back(Field::Zeros(context, shape));
    restrictions.emplace_back(context, Transfer::Way::kRestrict,
                              i < kDirections ? aggregation.face(i) : aggregation.all_sites(),
                              basis);
  }

  for (int first = 0; first < components; first += kGalerkinBatch) {
    const int end = std::min(components, first + kGalerkinBatch);
    Batch in;
    for (int c = first; c < end; ++c) in.push_back(ProlongedComponent(context, fine, basis, c));
    const Batch out = MakeBatch(context, fine.shape(), in.size());
    for (int i = 0; i <= kDirections; ++i) {
      if (i == kDirections) {
        fine.Apply(context, out, in);
      } else {
        for (int part = 0; part < fine.parts(); ++part) {
          const Batch other = fine.Part(in, 1 - part);
          fine.Run(context, fine.Part(out, part),
                   {.part = part, .hop = {1, &other}, .direction = i});
        }
      }
      const Batch columns = MatrixColumns(matrices[i], end, rows);
      restrictions[i].Apply(context, {columns.begin() + first, columns.end()}, out,
                            components * rows);
    }
    QUARKD_RETURN_IF_ERROR(context.Wait());
  }

  const Field diagonal = matrices.back();
  matrices.pop_back();
  std::vector<Term> terms = {diagonal};
  for (const Field& link : matrices) terms.emplace_back(link, Constant(-1));
  BlasPass pass(shape);
  pass.NextColumn();
  pass.Assign(diagonal, terms);
  pass.Run(context);
  return CoarseMatrices{diagonal, matrices};
}

}  // namespace quarkd
