// This file simulates libcublas and libcublasLt. Their workspaces are torch's own allocations, so
// they take no memory.

#include <cublasLt.h>
#include <cublas_v2.h>

#include "client/simulator/gpu/devices.h"
#include "client/simulator/gpu/memory.h"
#include "client/simulator/libraries/handles.h"

extern "C" {

// A handle cannot be made on a GPU that is full. How much it needs is a guess, so it keeps none.
cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  namespace simulator = rankmem::simulator;
  constexpr uint64_t kHandleBytes = uint64_t{8} << 20U;
  if (!simulator::TakeMemory(simulator::CurrentDevice(), kHandleBytes))
    return CUBLAS_STATUS_ALLOC_FAILED;
  simulator::ReturnMemory(simulator::CurrentDevice(), kHandleBytes);
  *handle = static_cast<cublasHandle_t>(simulator::NewHandle());
  return CUBLAS_STATUS_SUCCESS;
}

// torch asks for these two modes only to put them back later.
cublasStatus_t cublasGetMathMode(cublasHandle_t /*handle*/, cublasMath_t* mode) {
  *mode = CUBLAS_DEFAULT_MATH;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGetPointerMode(cublasHandle_t /*handle*/, cublasPointerMode_t* mode) {
  *mode = CUBLAS_POINTER_MODE_HOST;
  return CUBLAS_STATUS_SUCCESS;
}

// One algorithm multiplies all matrices.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t /*operation*/, cublasLtMatrixLayout_t /*a*/,
    cublasLtMatrixLayout_t /*b*/, cublasLtMatrixLayout_t /*c*/, cublasLtMatrixLayout_t /*d*/,
    cublasLtMatmulPreference_t /*preference*/, int /*wanted*/,
    cublasLtMatmulHeuristicResult_t* algorithms, int* count) {
  algorithms[0] = {};
  *count = 1;
  return CUBLAS_STATUS_SUCCESS;
}

}  // extern "C"
