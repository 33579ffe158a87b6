#include "checkpoint/transfer.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "checkpoint/files.h"
#include "core/formats/weight_conversion.h"

namespace shunt::checkpoint {
namespace {

constexpr int64_t kPieceElements = int64_t{4} << 20;
constexpr int64_t kMaxThreads = 8;  // that many saturate a disk, and several ranks may be loading at once

int64_t code_bytes(Format format, const Transfer& piece) {
  return piece.source.codes.rows * format.code_bytes(piece.source.codes.columns);
}

// Each piece is a band of whole scale blocks. Finding a new tensor scale takes the whole matrix at once.
std::vector<Transfer> cut_into_pieces(Format format, std::span<const Transfer> transfers) {
  std::vector<Transfer> pieces;
  for (const Transfer& whole : transfers) {
    const int64_t n = whole.source.codes.rows;
    const int64_t k = whole.source.codes.columns;
    const bool stays_whole = format.has_tensor_scale() && !whole.source.is_stored_as(format);
    const int64_t band = stays_whole ? n : round_up(ceil_div(kPieceElements, k), kFp8Block);
    for (int64_t row = 0; row < n; row += band) {
      const int64_t scale_bytes = row / format.weight_block_rows() * format.blocks(k) * format.scale_bytes();
      pieces.push_back({whole.source.select_rows(row, smaller(band, n - row)), whole.data + row * format.code_bytes(k),
                        whole.scales + scale_bytes, row == 0 ? whole.tensor_scale : nullptr});
    }
  }
  return pieces;
}

void move_piece(Device& device, Format format, const Transfer& piece, std::vector<std::byte>& scratch) {
  const StoredMatrix& source = piece.source;
  const WeightBytes bytes = weight_bytes(format, source.codes.rows, source.codes.columns);
  const bool is_copied = source.is_stored_as(format);
  const bool goes_directly = is_copied && source.codes.is_dense();  // from the mapped file to the device
  const size_t staged_code_bytes = goes_directly ? 0 : bytes.data;
  scratch.resize(staged_code_bytes + bytes.scales);
  std::byte* codes = scratch.data();
  std::byte* scales = codes + staged_code_bytes;

  float tensor_scale = source.tensor_scale();
  if (is_copied) {
    if (!goes_directly) source.codes.copy_to(codes);
    source.copy_scales_to(scales);
  } else {
    tensor_scale = convert_weights([&](int64_t row, std::span<float> values) { source.read_row(row, values); },
                                   source.codes.rows, source.codes.columns, format, codes, scales);
  }
  device.upload(piece.data, goes_directly ? source.codes.data : codes, bytes.data);
  if (format.has_scales()) device.upload(piece.scales, scales, bytes.scales);
  if (piece.tensor_scale != nullptr) device.upload(piece.tensor_scale, &tensor_scale, sizeof tensor_scale);

  for (const Grid& grid : {source.codes, source.scales}) {
    if (grid.data != nullptr) drop_pages(grid.extent().data(), grid.extent().size());
  }
}

}  // namespace

void run_transfers(Device& device, Format format, std::span<const Transfer> transfers, const Progress& progress) {
  const std::vector<Transfer> pieces = cut_into_pieces(format, transfers);
  int64_t total = 0;
  for (const Transfer& piece : pieces) total += code_bytes(format, piece);
  const auto report = [&](int64_t bytes) {
    if (progress.function != nullptr) progress.function(progress.user_data, bytes, total);
  };

  std::atomic<size_t> next = 0;
  std::atomic<int64_t> done = 0;
  std::once_flag failed;
  std::exception_ptr failure;
  const auto work = [&](bool reports) noexcept {
    try {
      std::vector<std::byte> scratch;
      for (size_t index = next++; index < pieces.size(); index = next++) {
        if (reports) report(done);
        move_piece(device, format, pieces[index], scratch);
        done += code_bytes(format, pieces[index]);
      }
    } catch (...) {
      next = pieces.size();
      std::call_once(failed, [&] { failure = std::current_exception(); });
    }
  };

  {
    const auto threads = std::min<int64_t>({kMaxThreads, std::thread::hardware_concurrency(), total / kPieceElements});
    std::vector<std::jthread> helpers;
    try {
      for (int64_t count = 1; count < threads; ++count) helpers.emplace_back(work, false);
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer threads do the same work
    }
    work(true);
  }
  if (failure) std::rethrow_exception(failure);
  report(total);
}

}  // namespace shunt::checkpoint
