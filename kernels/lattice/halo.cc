#include "kernels/lattice/halo.h"

#include "kernels/runtime/kernel_list.h"

namespace quarkd {

int32_t Halo::Ghost(int direction, int32_t cell) {
  const auto [entry, is_new] = ghost_of_.try_emplace({direction, cell}, cells_ + sent_.size());
  if (is_new) {
    sent_.push_back(cell);
    ++count_[direction];
  }
  return entry->second;
}

void Halo::Seal(Context& context) {
  ghost_of_.clear();
  if (!empty()) device_sent_ = context.Upload(sent_);
}

void Halo::Exchange(Context& context, const Field& ghosts, const Field& field) const {
  using Piece = PackCells::Piece;
  const size_t cell_bytes = field.shape().bytes() / cells_;
  const int pieces = cell_bytes / sizeof(Piece);
  const Field packed(context, ghosts.shape());
  context.backend().Launch(
      {PackCells{packed.data<Piece>(), field.data<Piece>(), device_sent_.data(), pieces},
       std::ssize(sent_) * pieces, 8});
  if (!context.backend().ok()) return;
  size_t offset = 0;
  for (int direction = 0; direction < kDirections; ++direction) {
    const size_t bytes = count_[direction] * cell_bytes;
    if (bytes == 0) continue;
    context.communicator().Shift(context.backend(), direction, packed.data() + offset,
                                 ghosts.data() + offset, bytes);
    offset += bytes;
  }
}

Field Halo::Fetch(Context& context, const Field& field) const {
  if (empty()) return {};
  Field ghosts(context, GhostShape(field.shape()));
  Exchange(context, ghosts, field);
  return ghosts;
}

}  // namespace quarkd
