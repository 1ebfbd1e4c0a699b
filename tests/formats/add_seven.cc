// A custom op, y = x + 7, on TensorFlow's C API, which compiles far faster than its C++ one.
#include <vector>

#include "tensorflow/c/kernels.h"
#include "tensorflow/c/ops.h"

static void Compute(void*, TF_OpKernelContext* context) {
  TF_Status* status = TF_NewStatus();
  TF_Tensor* x;
  TF_GetInput(context, 0, &x, status);
  std::vector<int64_t> dims;
  for (int axis = 0; axis < TF_NumDims(x); ++axis) dims.push_back(TF_Dim(x, axis));
  TF_Tensor* y = TF_AllocateOutput(context, 0, TF_FLOAT, dims.data(), dims.size(), TF_TensorByteSize(x), status);
  for (int64_t at = 0; at < TF_TensorElementCount(x); ++at) {
    static_cast<float*>(TF_TensorData(y))[at] = static_cast<float*>(TF_TensorData(x))[at] + 7;
  }
  TF_DeleteTensor(x);
  TF_DeleteTensor(y);
  TF_DeleteStatus(status);
}

__attribute__((constructor)) static void Register() {
  TF_Status* status = TF_NewStatus();
  TF_OpDefinitionBuilder* op = TF_NewOpDefinitionBuilder("AddSeven");
  TF_OpDefinitionBuilderAddInput(op, "x: float");
  TF_OpDefinitionBuilderAddOutput(op, "y: float");
  TF_OpDefinitionBuilderSetShapeInferenceFunction(op, TF_ShapeInferenceContextSetUnknownShape);
  TF_RegisterOpDefinition(op, status);
  TF_RegisterKernelBuilder("AddSeven", TF_NewKernelBuilder("AddSeven", "CPU", nullptr, Compute, nullptr), status);
  TF_DeleteStatus(status);
}
