// This file simulates libcudnn: convolutions, fused attention, batch normalisation and recurrent
// networks.
//
// The real library chooses among many engines, each with a workspace of its own size. Here one
// engine takes every graph, and needs no workspace.

#include <cudnn.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>
#include <string>
#include <vector>

#include "client/simulator/gpu/memory.h"

// cuDNN's descriptors point to these.

struct cudnnTensorStruct {  // NOLINT(readability-identifier-naming)
  cudnnDataType_t type = CUDNN_DATA_FLOAT;
  std::vector<int> sizes;
  std::vector<int> strides;
};

struct cudnnRNNDataStruct {  // NOLINT(readability-identifier-naming)
  size_t time_steps = 0;     // of all sequences together
};

struct cudnnRNNStruct {  // NOLINT(readability-identifier-naming)
  cudnnDataType_t type = CUDNN_DATA_FLOAT;
  int gates = 0;
  int directions = 0;
  int layers = 0;
  int input_size = 0;
  int hidden_size = 0;
  int output_size = 0;  // less than `hidden_size` in an LSTM with a projection
};

namespace rankmem::simulator {
namespace {

// A descriptor of the graph API: it gives back the attributes that it was given.
struct BackendDescriptor {
  std::map<cudnnBackendAttributeName_t, std::string> attributes;
};

size_t SizeOf(cudnnBackendAttributeType_t type) {
  switch (type) {
    case CUDNN_TYPE_BOOLEAN:
    case CUDNN_TYPE_CHAR:
      return 1;
    case CUDNN_TYPE_BACKEND_DESCRIPTOR:
    case CUDNN_TYPE_DOUBLE:
    case CUDNN_TYPE_HANDLE:
    case CUDNN_TYPE_INT64:
    case CUDNN_TYPE_VOID_PTR:
      return 8;
    default:
      return 4;  // a float, or one of the many enumerations
  }
}

// The value of an attribute that cuDNN itself would have computed.
std::string ComputedAttribute(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type) {
  const bool is_empty = type == CUDNN_TYPE_NUMERICAL_NOTE || type == CUDNN_TYPE_BEHAVIOR_NOTE ||
                        name == CUDNN_ATTR_ENGINE_KNOB_INFO ||
                        name == CUDNN_ATTR_ENGINECFG_KNOB_CHOICES;
  std::string value(is_empty ? 0 : SizeOf(type), '\0');
  if (name == CUDNN_ATTR_OPERATIONGRAPH_ENGINE_GLOBAL_COUNT) value[0] = 1;
  return value;
}

size_t SizeOf(cudnnDataType_t type) {
  if (type == CUDNN_DATA_DOUBLE) return 8;
  return type == CUDNN_DATA_FLOAT ? 4 : 2;
}

struct Matrix {
  int rows = 0;
  int columns = 0;

  size_t elements() const { return static_cast<size_t>(rows) * columns; }
};

// The weights of one direction of one layer, in cuDNN's order: a matrix for each gate on the input,
// one for each gate on the state, and the projection. All but the projection have a bias.
std::vector<Matrix> WeightsOf(const cudnnRNNStruct& network, int pseudo_layer) {
  const bool is_first = pseudo_layer < network.directions;
  const int inputs = is_first ? network.input_size : network.directions * network.output_size;
  std::vector<Matrix> matrices(network.gates, {network.hidden_size, inputs});
  matrices.insert(matrices.end(), network.gates, {network.hidden_size, network.output_size});
  if (network.output_size < network.hidden_size)
    matrices.push_back({network.output_size, network.hidden_size});
  return matrices;
}

// The elements of all matrices before one. The biases of all layers come after the last matrix.
size_t WeightsBefore(const cudnnRNNStruct& network, int pseudo_layer, size_t matrix) {
  size_t elements = 0;
  for (int layer = 0; layer <= pseudo_layer; ++layer) {
    std::vector<Matrix> matrices = WeightsOf(network, layer);
    if (layer == pseudo_layer) matrices.resize(matrix);
    for (const Matrix& each : matrices) elements += each.elements();
  }
  return elements;
}

size_t ElementsBeforeBias(const cudnnRNNStruct& network, int pseudo_layer, int bias) {
  const size_t biases = size_t{2} * network.gates * pseudo_layer + bias;
  return WeightsBefore(network, network.layers * network.directions, 0) +
         biases * network.hidden_size;
}

template <typename Descriptor>
cudnnStatus_t Create(Descriptor** descriptor) {
  *descriptor = new Descriptor;
  return CUDNN_STATUS_SUCCESS;
}

template <typename Descriptor>
cudnnStatus_t Destroy(Descriptor* descriptor) {
  delete descriptor;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t NeedNothing(size_t* bytes) {
  *bytes = 0;
  return CUDNN_STATUS_SUCCESS;
}

}  // namespace

extern "C" {

void cudnnGetLastErrorString(char* message, size_t capacity) {
  if (capacity > 0) message[0] = '\0';
}

cudnnStatus_t cudnnGetStream(cudnnHandle_t /*handle*/, cudaStream_t* stream) {
  *stream = nullptr;
  return CUDNN_STATUS_SUCCESS;
}

// The graph API

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t /*type*/,
                                           cudnnBackendDescriptor_t* descriptor) {
  *descriptor = new BackendDescriptor;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  return Destroy(static_cast<BackendDescriptor*>(descriptor));
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count,
                                       const void* elements) {
  if (elements) {
    static_cast<BackendDescriptor*>(descriptor)->attributes[name] = {
        static_cast<const char*>(elements), count * SizeOf(type)};
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t capacity,
                                       int64_t* count, void* elements) {
  const auto& given = static_cast<BackendDescriptor*>(descriptor)->attributes;
  const std::string value = given.contains(name) ? given.at(name) : ComputedAttribute(name, type);
  if (count) *count = static_cast<int64_t>(value.size() / SizeOf(type));
  // For descriptors, the caller passes its own to be filled in. Left blank, they serve as well.
  if (elements && type != CUDNN_TYPE_BACKEND_DESCRIPTOR)
    value.copy(static_cast<char*>(elements), capacity * SizeOf(type));
  return CUDNN_STATUS_SUCCESS;
}

// Tensors

cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t* tensor) {
  return Create(tensor);
}

cudnnStatus_t cudnnDestroyTensorDescriptor(cudnnTensorDescriptor_t tensor) {
  return Destroy(tensor);
}

cudnnStatus_t cudnnSetTensorNdDescriptor(cudnnTensorDescriptor_t tensor, cudnnDataType_t type,
                                         int dimensions, const int* sizes, const int* strides) {
  *tensor = {type, {sizes, sizes + dimensions}, {strides, strides + dimensions}};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetTensorNdDescriptor(cudnnTensorDescriptor_t tensor, int capacity,
                                         cudnnDataType_t* type, int* dimensions, int* sizes,
                                         int* strides) {
  *type = tensor->type;
  *dimensions = static_cast<int>(tensor->sizes.size());
  std::copy_n(tensor->sizes.begin(), std::min(capacity, *dimensions), sizes);
  std::copy_n(tensor->strides.begin(), std::min(capacity, *dimensions), strides);
  return CUDNN_STATUS_SUCCESS;
}

// Batch normalisation

cudnnStatus_t cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(
    cudnnHandle_t /*handle*/, cudnnBatchNormMode_t /*mode*/, cudnnBatchNormOps_t /*operations*/,
    cudnnTensorDescriptor_t /*x*/, cudnnTensorDescriptor_t /*z*/, cudnnTensorDescriptor_t /*y*/,
    cudnnTensorDescriptor_t /*statistics*/, cudnnActivationDescriptor_t /*activation*/,
    size_t* bytes) {
  return NeedNothing(bytes);
}

cudnnStatus_t cudnnGetBatchNormalizationBackwardExWorkspaceSize(
    cudnnHandle_t /*handle*/, cudnnBatchNormMode_t /*mode*/, cudnnBatchNormOps_t /*operations*/,
    cudnnTensorDescriptor_t /*x*/, cudnnTensorDescriptor_t /*y*/, cudnnTensorDescriptor_t /*dy*/,
    cudnnTensorDescriptor_t /*dz*/, cudnnTensorDescriptor_t /*dx*/,
    cudnnTensorDescriptor_t /*statistics*/, cudnnActivationDescriptor_t /*activation*/,
    size_t* bytes) {
  return NeedNothing(bytes);
}

cudnnStatus_t cudnnGetBatchNormalizationTrainingExReserveSpaceSize(
    cudnnHandle_t /*handle*/, cudnnBatchNormMode_t /*mode*/, cudnnBatchNormOps_t /*operations*/,
    cudnnActivationDescriptor_t /*activation*/, cudnnTensorDescriptor_t /*x*/, size_t* bytes) {
  return NeedNothing(bytes);
}

// Recurrent networks

cudnnStatus_t cudnnDropoutGetStatesSize(cudnnHandle_t /*handle*/, size_t* bytes) {
  *bytes = 1;  // torch takes an empty state for none
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnCreateRNNDescriptor(cudnnRNNDescriptor_t* network) { return Create(network); }

cudnnStatus_t cudnnDestroyRNNDescriptor(cudnnRNNDescriptor_t network) { return Destroy(network); }

cudnnStatus_t cudnnSetRNNDescriptor_v8(cudnnRNNDescriptor_t network, cudnnRNNAlgo_t /*algorithm*/,
                                       cudnnRNNMode_t cell, cudnnRNNBiasMode_t /*biases*/,
                                       cudnnDirectionMode_t direction,
                                       cudnnRNNInputMode_t /*input*/, cudnnDataType_t type,
                                       cudnnDataType_t /*precision*/, cudnnMathType_t /*math*/,
                                       int32_t input_size, int32_t hidden_size,
                                       int32_t projection_size, int32_t layers,
                                       cudnnDropoutDescriptor_t /*dropout*/, uint32_t /*flags*/) {
  *network = {.type = type,
              .gates = cell == CUDNN_LSTM ? 4 : 1,
              .directions = direction == CUDNN_BIDIRECTIONAL ? 2 : 1,
              .layers = layers,
              .input_size = input_size,
              .hidden_size = hidden_size,
              .output_size = projection_size > 0 ? projection_size : hidden_size};
  if (cell == CUDNN_GRU) network->gates = 3;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnCreateRNNDataDescriptor(cudnnRNNDataDescriptor_t* data) { return Create(data); }

cudnnStatus_t cudnnDestroyRNNDataDescriptor(cudnnRNNDataDescriptor_t data) { return Destroy(data); }

cudnnStatus_t cudnnSetRNNDataDescriptor(cudnnRNNDataDescriptor_t data, cudnnDataType_t /*type*/,
                                        cudnnRNNDataLayout_t /*layout*/, int /*longest*/,
                                        int sequences, int /*width*/, const int* lengths,
                                        void* /*padding*/) {
  data->time_steps = std::accumulate(lengths, lengths + sequences, size_t{0});
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetRNNWeightSpaceSize(cudnnHandle_t /*handle*/, cudnnRNNDescriptor_t network,
                                         size_t* bytes) {
  *bytes = ElementsBeforeBias(*network, network->layers * network->directions, 0) *
           SizeOf(network->type);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetRNNWeightParams(cudnnHandle_t /*handle*/, cudnnRNNDescriptor_t network,
                                      int32_t pseudo_layer, size_t /*weights_bytes*/,
                                      const void* weights, int32_t index,
                                      cudnnTensorDescriptor_t matrix, void** matrix_address,
                                      cudnnTensorDescriptor_t bias, void** bias_address) {
  const auto describe = [&](cudnnTensorDescriptor_t tensor, void** address, Matrix shape,
                            size_t offset) {
    if (address) *address = PointerTo(AddressOf(weights) + offset * SizeOf(network->type));
    if (!tensor) return;
    *tensor = {network->type,
               {1, shape.rows, shape.columns},
               {static_cast<int>(shape.elements()), shape.columns, 1}};
  };
  describe(matrix, matrix_address, WeightsOf(*network, pseudo_layer)[index],
           WeightsBefore(*network, pseudo_layer, index));
  describe(bias, bias_address, {network->hidden_size, 1},
           ElementsBeforeBias(*network, pseudo_layer, index));
  return CUDNN_STATUS_SUCCESS;
}

// The reserve is what the backward pass needs of the forward pass. Its true size is not documented.
// This estimate is each gate's output and the state, for every layer and time step.
cudnnStatus_t cudnnGetRNNTempSpaceSizes(cudnnHandle_t /*handle*/, cudnnRNNDescriptor_t network,
                                        cudnnForwardMode_t mode, cudnnRNNDataDescriptor_t input,
                                        size_t* workspace_bytes, size_t* reserve_bytes) {
  const size_t elements = input->time_steps * network->layers * network->directions *
                          (network->gates + 1) * network->hidden_size;
  if (reserve_bytes)
    *reserve_bytes = mode == CUDNN_FWD_MODE_TRAINING ? elements * SizeOf(network->type) : 0;
  return NeedNothing(workspace_bytes);
}

}  // extern "C"
}  // namespace rankmem::simulator
