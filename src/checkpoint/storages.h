// The ways that checkpoints store a weight matrix. A matrix's own tensors tell which it is.
#pragma once

#include "checkpoint/matrix_tensors.h"
#include "checkpoint/stored_matrix.h"

namespace shunt::checkpoint {

// Checks the type and shape of each of the matrix's tensors, and reads none of their data.
StoredMatrix find_matrix(const MatrixTensors& tensors, const ModelConfig& config);

}  // namespace shunt::checkpoint
