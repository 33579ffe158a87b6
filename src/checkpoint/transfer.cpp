#include "checkpoint/transfer.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "core/formats/packing.h"
#include "core/formats/weight_conversion.h"

namespace shunt::checkpoint {
namespace {

constexpr int64_t kPieceElements = int64_t{4} << 20;
constexpr int64_t kCopiedPieceBytes = int64_t{8} << 20;  // with less, the waits for the device show
constexpr int64_t kMaxThreads = 16;                      // several ranks may be loading at once
// A page fault also maps the pages around it, which no piece lets go of. A sweep over the files does.
constexpr size_t kPiecesPerSweep = 32;

int64_t code_bytes(const Transfer& piece) { return piece.source.n * piece.encoding.format.code_bytes(piece.source.k); }

struct Piece : Transfer {
  const StoredMatrix* starts = nullptr;  // the whole matrix, if this is its first piece
};

// Each piece is a band of whole scale blocks. Finding a new tensor scale takes the whole matrix at once.
std::vector<Piece> cut_into_pieces(std::span<const Transfer> transfers) {
  std::vector<Piece> pieces;
  for (const Transfer& whole : transfers) {
    const Format format = whole.encoding.format;
    const int64_t n = whole.source.n;
    const int64_t k = whole.source.k;
    const bool is_copied = whole.source.is_copied_to(format);
    const int64_t elements = is_copied ? kCopiedPieceBytes * 8 / format.code_bits() : kPieceElements;
    const int64_t band = format.has_tensor_scale() && !is_copied ? n : round_up(ceil_div(elements, k), kFp8Block);
    for (int64_t row = 0; row < n; row += band) {
      const int64_t scales_before = row / format.weight_block_rows() * format.blocks(k);
      pieces.push_back({{whole.source.select_rows(row, smaller(band, n - row)), whole.encoding,
                         whole.data + row * format.code_bytes(k), whole.scales + scales_before * format.scale_bytes(),
                         whole.zero_points != nullptr ? whole.zero_points + scales_before : nullptr,
                         row == 0 ? whole.tensor_scale : nullptr},
                        row == 0 ? &whole.source : nullptr});
    }
  }
  return pieces;
}

void move_piece(Device& device, const Piece& piece, std::vector<std::byte>& scratch) {
  if (piece.starts != nullptr) piece.starts->fetch();
  const StoredMatrix& source = piece.source;
  const Format format = piece.encoding.format;
  const WeightBytes bytes = weight_bytes(format, source.n, source.k);
  const bool is_copied = source.is_copied_to(format);
  // Codes that need no change go from the file to the device. Others are staged, and staged again once they are packed.
  const std::byte* codes = is_copied ? source.dense_codes() : nullptr;
  const size_t staged_bytes = codes != nullptr ? 0 : bytes.data;
  const size_t packed_bytes = is_copied && format.is_packed() ? bytes.data : 0;
  scratch.resize(larger(scratch.size(), staged_bytes + packed_bytes + bytes.scales));
  std::byte* staged = scratch.data();
  std::byte* packed = staged + staged_bytes;
  std::byte* scales = packed + packed_bytes;

  float tensor_scale = source.tensor_scale();
  if (is_copied) {
    if (codes == nullptr) source.copy_codes_to(staged);
    if (format.has_scales()) source.copy_scales_to(scales, format, scale_element(format, piece.encoding.scale_dtype));
  } else {
    tensor_scale = convert_weights([&](int64_t row, std::span<float> values) { source.read_row(row, values); },
                                   source.n, source.k, format, staged, scales);
  }
  if (codes == nullptr) codes = staged;
  if (packed_bytes > 0) pack_bands(RepackParams::dense(codes, packed, source.n, source.k, format));
  device.upload(piece.data, packed_bytes > 0 ? packed : codes, bytes.data);
  if (format.has_scales()) device.upload(piece.scales, scales, bytes.scales);
  if (piece.tensor_scale != nullptr) device.upload(piece.tensor_scale, &tensor_scale, sizeof tensor_scale);

  if (piece.zero_points != nullptr) {  // they are staged where the scales were
    const int64_t count = source.n * format.blocks(source.k);
    if (is_copied && !source.zero_points.is_empty()) {
      source.copy_zero_points_to(scales, format);
    } else {
      std::fill_n(scales, count, std::byte{kDefaultZeroPoint});
    }
    device.upload(piece.zero_points, scales, count);
  }
  source.release();
}

}  // namespace

void run_transfers(Device& device, const TensorStore& store, std::span<const Transfer> transfers,
                   const Progress& progress) {
  const std::vector<Piece> pieces = cut_into_pieces(transfers);
  int64_t total = 0;
  for (const Piece& piece : pieces) total += code_bytes(piece);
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
        if (index % kPiecesPerSweep == 0) store.release();
        move_piece(device, pieces[index], scratch);
        done += code_bytes(pieces[index]);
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
