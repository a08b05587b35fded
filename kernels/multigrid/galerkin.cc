#include "kernels/multigrid/galerkin.h"

#include <algorithm>

#include "kernels/multigrid/transfer.h"
#include "kernels/runtime/stage_clock.h"
#include "kernels/runtime/status.h"

namespace quarkd {
namespace {

// Coarse component `component` set to one on every aggregate, and prolonged.
Field ProlongedComponent(Context& context, const Stencil& fine, const Batch& basis, int component) {
  const bool positive = component < std::ssize(basis);
  Field out(context, fine.shape());
  fine.ScaleChiralities(context, {out}, {basis[component % basis.size()]}, positive ? 1 : 0,
                        positive ? 0 : 1);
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
// link. All of M, restricted from every site, is the total.
absl::StatusOr<CoarseMatrices> GalerkinProduct(Context& context, const Stencil& fine,
                                               const Aggregation& aggregation, const Batch& basis) {
  const TimedStage stage(context, "Galerkin product");
  constexpr int kTotal = 4;
  const int components = 2 * basis.size();
  const int64_t rows = RoundUp(components, kChunk);
  const FieldShape shape = {aggregation.coarse_layout()->cells() * components * rows};
  Batch matrices;  // The hops, then the total.
  std::vector<Transfer> restrictions;
  for (int i = 0; i <= kTotal; ++i) {
    matrices.push_back(Field::Zeros(context, shape));
    restrictions.emplace_back(context, Transfer::Way::kRestrict,
                              i < kTotal ? aggregation.face(i) : aggregation.all_sites(), basis);
  }

  for (int first = 0; first < components; first += kGalerkinBatch) {
    const int end = std::min(components, first + kGalerkinBatch);
    Batch in;
    for (int c = first; c < end; ++c) in.push_back(ProlongedComponent(context, fine, basis, c));
    const Batch out = MakeBatch(context, fine.shape(), in.size());
    // The total goes first, so that the padding of a face's gather reads nothing undefined.
    for (int i = kTotal; i >= 0; --i) {
      if (i == kTotal) {
        fine.Apply(context, out, in);
      } else {
        for (int part = 0; part < fine.parts(); ++part) {
          const Batch other = fine.Part(in, 1 - part);
          fine.Run(context, fine.Part(out, part),
                   {.part = part,
                    .hop = {1, &other},
                    .direction = 2 * i,
                    .cells = &aggregation.face_cells(i)});
        }
      }
      restrictions[i].Apply(context, Range(MatrixColumns(matrices[i], end, rows), first, in.size()),
                            out, components * rows);
    }
    QUARKD_RETURN_IF_ERROR(context.Wait());
  }
  return CoarseMatrices{Range(matrices, 0, kTotal), matrices[kTotal]};
}

}  // namespace quarkd
