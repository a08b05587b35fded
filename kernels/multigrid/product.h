// Launches a GatherProduct on batches.
#pragma once

#include <vector>

#include "kernels/dirac/stencil.h"
#include "kernels/multigrid/gather_product.h"

namespace quarkd {

// Fills in the columns and factors of `product`, and runs it.
void RunProduct(Context& context, GatherProduct product, const Batch& out, const Batch& in,
                double scale = 1, const Addends& addends = {});

// The table 0, 1, ..., count - 1.
DeviceArray<int32_t> CountingTable(Context& context, int count);

}  // namespace quarkd
