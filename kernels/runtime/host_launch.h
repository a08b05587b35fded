// Runs kernels on the host's cores. host_launch.cc is compiled once per instruction set.
#pragma once

namespace quarkd {

struct Kernel;

// VectorBytes is as in Target: 0 runs the one-site-per-thread bodies.
template <int VectorBytes>
void LaunchOnHost(const Kernel& kernel);

}  // namespace quarkd
