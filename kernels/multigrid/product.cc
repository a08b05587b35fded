#include "kernels/multigrid/product.h"

#include <numeric>

#include "kernels/runtime/kernel_list.h"

namespace quarkd {

void RunProduct(Context& context, GatherProduct product, const Batch& out, const Batch& in,
                double scale, const Addends& addends) {
  if (out.empty()) return;
  std::vector<ProductColumn> columns;
  for (size_t c = 0; c < out.size(); ++c) {
    columns.push_back({out[c].data<float>(),
                       in[c].data<float>(),
                       {addends[0].Data<float>(c), addends[1].Data<float>(c)}});
  }
  const auto staged = context.Stage(columns);
  product.columns = staged.data();
  product.column_count = columns.size();
  product.scale = scale;
  product.factors[0] = addends[0].factor;
  product.factors[1] = addends[1].factor;
  context.backend().Launch({product, product.items(),
                            int64_t{product.rows} * product.depth * (1 + std::ssize(out) / 4)});
}

DeviceArray<int32_t> CountingTable(Context& context, int count) {
  std::vector<int32_t> table(count);
  std::iota(table.begin(), table.end(), 0);
  return context.Upload(table);
}

}  // namespace quarkd
