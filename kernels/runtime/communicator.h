// How the ranks that share a lattice exchange halos and sums. Every call is collective, and is
// ordered with the backend's other work.
#pragma once

#include <array>
#include <cstddef>

#include "kernels/runtime/backend.h"

namespace quarkd {

class Communicator {
 public:
  virtual ~Communicator() = default;

  // Whether neighbours along `axis` come through halos.
  virtual bool IsSplit(int axis) const = 0;
  // This rank's position along `axis`, and the number of ranks there.
  virtual int Position(int axis) const = 0;
  virtual int Ranks(int axis) const = 0;
  // Fills `receive` with the `send` of the next rank in `direction`.
  virtual void Shift(Backend& backend, int direction, const void* send, void* receive,
                     size_t bytes) = 0;
  // Sums `values`, in backend memory, over the ranks.
  virtual void Sum(Backend& backend, double* values, size_t count) = 0;
};

// One rank. Along a `wrapped` axis it is its own neighbour, through the halo path.
class SingleRank final : public Communicator {
 public:
  explicit SingleRank(std::array<bool, 4> wrapped = {}) : wrapped_(wrapped) {}

  bool IsSplit(int axis) const override { return wrapped_[axis]; }
  int Position(int /*axis*/) const override { return 0; }
  int Ranks(int /*axis*/) const override { return 1; }
  void Shift(Backend& backend, int /*direction*/, const void* send, void* receive,
             size_t bytes) override {
    backend.Copy(receive, send, bytes);
  }
  void Sum(Backend& /*backend*/, double* /*values*/, size_t /*count*/) override {}

 private:
  std::array<bool, 4> wrapped_;
};

}  // namespace quarkd
