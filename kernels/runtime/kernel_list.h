// The one list of kernels, from which every backend instantiates its code.
//
// A kernel is a plain struct of arguments with a body, `template <class Target> Run(task) const`.
// Tasks are independent and run in any order. GatherProduct is the exception: it has one body for
// SIMD registers and one for tensor cores.
#pragma once

#include <cstdint>
#include <variant>

#include "kernels/blas/blas_kernels.h"
#include "kernels/dirac/clover_kernels.h"
#include "kernels/dirac/link_kernels.h"
#include "kernels/dirac/wilson_kernel.h"
#include "kernels/lattice/site_kernels.h"
#include "kernels/multigrid/gather_product.h"
#include "kernels/multigrid/setup_kernels.h"

namespace quarkd {

struct Kernel {
  std::variant<EvaluateCoefficients, RunBlasSteps<Half>, RunBlasSteps<float>, RunBlasSteps<double>,
               FoldSums, ScatterSums, BackSubstitute, ConvertField<Half, float>,
               ConvertField<float, Half>, ConvertField<float, double>, ConvertField<double, float>,
               ReorderSites, SiteNorms, FillNoise, ScaleCellHalves, PackCells, DoubleLinks,
               ScaleLinks, BuildClover, InvertClover, CompressLinks, WilsonKernel<Half>,
               WilsonKernel<float>, WilsonKernel<double>, WilsonBlocks<Half>, WilsonBlocks<float>,
               GatherProduct, OrthonormaliseBlocks, PackBasis, ReflectHops, InvertSiteMatrices>
      arguments;
  int64_t tasks = 0;
  // Roughly how many numbers a task touches. A cpu runs a small launch on one thread.
  int64_t task_size = 1;
};

}  // namespace quarkd
