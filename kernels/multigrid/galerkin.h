// Computes the matrices of P^+ M P, with the basis vectors as the batch.
#pragma once

#include "kernels/multigrid/aggregation.h"

namespace quarkd {

// Each field holds one matrix per coarse site, column by column, with its rows padded to chunks.
struct CoarseMatrices {
  Batch forward_hops;  // One per axis.
  Field total;         // The diagonal matrix plus all eight hops.
};

// Columns of P that go through M together.
inline constexpr int kGalerkinBatch = 12;

absl::StatusOr<CoarseMatrices> GalerkinProduct(Context& context, const Stencil& fine,
                                               const Aggregation& aggregation, const Batch& basis);

// Views that start at each of the first `count` columns of the first site's matrix.
Batch MatrixColumns(const Field& matrices, int count, int64_t column_elements);

}  // namespace quarkd
