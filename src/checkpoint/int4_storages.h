// The ways that checkpoints store INT4: the weights are (code - zero point) * scale, in groups along each row.
#pragma once

#include "checkpoint/matrix_tensors.h"
#include "checkpoint/quantization.h"
#include "checkpoint/stored_matrix.h"

namespace shunt::checkpoint {

// Returns whether `codes` are INT4. If so, it fills in the matrix's format, codes, scales and zero points.
bool find_int4(const MatrixTensors& tensors, const Quantization& quantization, const StoredTensor& codes,
               StoredMatrix& matrix);

}  // namespace shunt::checkpoint
