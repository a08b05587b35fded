// The cells that a stencil reads from other ranks, and the exchange that brings them.
//
// All ranks have the same local lattice, so the cell that this rank needs from the next one is the
// cell that it would reach by wrapping round, and is also the one that it must send the other way.
#pragma once

#include <array>
#include <map>
#include <vector>

#include "kernels/lattice/field.h"
#include "kernels/lattice/site_kernels.h"

namespace quarkd {

class Halo {
 public:
  // For a field of `cells` cells.
  explicit Halo(int64_t cells = 0) : cells_(cells) {}

  // The number of the ghost copy of `cell` from the next rank in `direction`. Ghosts are numbered
  // on from the field's own cells. New ghosts must be asked for in order of direction.
  int32_t Ghost(int direction, int32_t cell);
  // Call once, after the last Ghost.
  void Seal(Context& context);

  bool empty() const { return sent_.empty(); }
  // The shape of the ghosts of a field of this shape.
  FieldShape GhostShape(FieldShape field) const {
    return {field.elements / cells_ * std::ssize(sent_), field.precision};
  }
  // Collective. Fills `ghosts` from the neighbours' copies of `field`.
  void Exchange(Context& context, const Field& ghosts, const Field& field) const;
  // The same into a new field, which is empty if no axis is split.
  Field Fetch(Context& context, const Field& field) const;

 private:
  int64_t cells_;
  std::map<std::pair<int, int32_t>, int32_t> ghost_of_;
  std::vector<int32_t> sent_;
  std::array<int64_t, kDirections> count_ = {};
  DeviceArray<int32_t> device_sent_;
};

}  // namespace quarkd
