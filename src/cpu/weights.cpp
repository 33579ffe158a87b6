#include "cpu/weights.h"

#include "cpu/device.h"

namespace shunt::cpu {
namespace {

template <class Elements>
void transpose_tile(const TransposeParams& params, const TransposeParams::Tile& tile) {
  for (int column = 0; column < tile.n; ++column) {
    for (int row = 0; row < tile.k; row += Elements::kPerWord) {
      Elements::store(params.output, tile.output + column * params.k + row, [&](int i) {
        return Elements::load(params.input, tile.input + (row + i) * params.row_stride + column);
      });
    }
  }
}

}  // namespace

void launch(Device& device, Stream stream, const RepackParams& params) {
  enqueue_loop(device, stream, params, params.num_bands(), pack_band);
}

void launch(Device& device, Stream stream, const TransposeParams& params) {
  enqueue(device, stream, [params](ThreadPool& pool) {
    pool.parallel_for(params.num_tiles(), [&](int64_t index) {
      params.with_elements([&]<class Elements>(Elements) { transpose_tile<Elements>(params, params.tile(index)); });
    });
  });
}

}  // namespace shunt::cpu
