// What a Krylov method needs of a matrix or a preconditioner.
#pragma once

#include "kernels/lattice/field.h"

namespace quarkd {

class Operator {
 public:
  virtual ~Operator() = default;
  // out = A in, column by column. They share no memory.
  virtual void Apply(Context& context, const Batch& out, const Batch& in) const = 0;
};

}  // namespace quarkd
