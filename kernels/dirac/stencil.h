// A nearest-neighbour operator M = D + Hop, where D is diagonal in the sites.
//
// Wilson, clover and every coarse operator are stencils, so even-odd preconditioning, smoothing
// and coarsening are written once. Stencils are immutable.
#pragma once

#include <array>
#include <memory>
#include <span>

#include "kernels/lattice/site_layout.h"

namespace quarkd {

struct ScaledBatch {
  double factor = 0;
  const Batch* batch = nullptr;  // Null leaves the term out.

  template <class Real>
  const Real* Data(size_t column) const {
    return batch != nullptr ? (*batch)[column].data<Real>() : nullptr;
  }
};
using Addends = std::array<ScaledBatch, 2>;

inline constexpr int kAllDirections = -1;

// One sweep over one part of the lattice. Each form below also adds the addends.
struct Sweep {
  enum class Form {
    kOperator,        // out = Hop hop + D site
    kInverseDiagonal  // out = D^-1 (Hop hop + site)
  };

  int part = 0;  // Of the output, `site` and the addends. `hop` lies on the other part, if any.
  Form form = Form::kOperator;
  ScaledBatch hop;
  ScaledBatch site;
  Addends addends = {};
  bool adjoint = false;            // Use the adjoint of Hop. Only where D is Hermitian.
  int direction = kAllDirections;  // Or the hop from that direction alone.
  // If set, only these cells of the part are wanted, and the others may be left as they were.
  const DeviceArray<int32_t>* cells = nullptr;
};

struct SweepInto {
  const Batch* out;
  Sweep sweep;
};

class Stencil {
 public:
  virtual ~Stencil() = default;

  virtual const SiteLayout& layout() const = 0;
  // Per site. The first half has positive chirality.
  virtual int components() const = 0;
  // Of the fields that it works on.
  virtual Precision precision() const = 0;
  // A copy of a single-precision stencil, for preconditioners, that stores 16 bits per real.
  virtual std::shared_ptr<const Stencil> WithHalfMatrices(Context& context) const = 0;
  // `out` may be the first addend. On the fine lattice it may be any input but `hop`.
  virtual void Run(Context& context, const Batch& out, const Sweep& sweep) const = 0;
  // The lattice is cut into blocks of two colours, like a chessboard. Runs the sweeps in order, on
  // the blocks of one colour alone. All their fields have one precision.
  virtual void RunInBlocks(Context& context, int /*colour*/,
                           std::span<const SweepInto> /*sweeps*/) const {
    context.backend().Fail(absl::InternalError("this operator has no Schwarz blocks"));
  }

  int parts() const { return layout().parts(); }
  FieldShape shape() const { return layout().Shape(components(), precision()); }
  FieldShape part_shape() const { return {shape().elements / parts(), precision()}; }
  // Views of one part of fields on the whole lattice.
  Batch Part(const Batch& batch, int part) const {
    return parts() == 2 ? Halves(batch, part) : batch;
  }

  // On the whole lattice: out = M in, or M^+ in.
  void Apply(Context& context, const Batch& out, const Batch& in, bool adjoint = false) const;
  // In single precision, on the whole lattice or a part. `out` may be `in`.
  void ScaleChiralities(Context& context, const Batch& out, const Batch& in, float positive,
                        float negative) const;
};

}  // namespace quarkd
