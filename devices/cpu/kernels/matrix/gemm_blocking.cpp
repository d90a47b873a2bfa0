#include "cuelight/devices/cpu/kernel.h"
#include "cuelight/devices/cpu/kernels/matrix/gemm.h"

namespace cuelight::cpu {
namespace {

// Lower blocks would spend more time fetching B than using it.
constexpr int64_t kFewestBlockRows = 24;

// In multiply-adds. Less than this is not worth handing to another core.
constexpr double kLeastSliceWork = 0x1p18;

double work_of(int64_t rows, int64_t depth, int64_t columns) {
  // Reading an element of an operand, or writing one of C, takes about as long as this many multiply-adds.
  const auto side = [](int64_t size) { return static_cast<double>(std::max<int64_t>(size, 8)); };
  return side(rows) * side(depth) * side(columns);
}

// Slices first become many enough for a few cores to end together, then larger, as small ones fetch their
// operands more often; but none grows past some milliseconds.
double slices_wanted(double work) {
  return std::max({std::min(work / kLeastSliceWork, 16.0), std::min(work / 0x1p22, 64.0), work / 0x1p26});
}

// Where part `index` starts, of `parts` that differ by at most one.
int64_t part_start(int64_t size, int64_t parts, int64_t index) {
  return size / parts * index + size % parts * index / parts;
}

}  // namespace

int64_t Blocking::count() const { return ceil_div(rows, block_rows) * ceil_div(columns, block_columns); }

Blocking::Block Blocking::block(int64_t index) const {
  // The divisions would be a tenth of a tiny product's time.
  if (rows <= block_rows && columns <= block_columns) return {0, rows, 0, columns};
  const int64_t down = ceil_div(rows, block_rows);
  const int64_t across = ceil_div(columns, block_columns);
  // Neighbouring blocks share the larger operand, so that each core reads only its own part of that one.
  const int64_t i = rows > columns ? index / across : index % down;
  const int64_t j = rows > columns ? index % across : index / down;
  const int64_t panel = panel_columns();
  const int64_t panels = ceil_div(columns, panel);
  const int64_t row = part_start(rows, down, i);
  const int64_t column = part_start(panels, across, j) * panel;
  return {row, part_start(rows, down, i + 1) - row, column,
          std::min(part_start(panels, across, j + 1) * panel, columns) - column};
}

Blocking block_product(int64_t rows, int64_t depth, int64_t columns, int64_t products) {
  const int64_t panel = panel_columns();
  const int64_t panels = std::max<int64_t>(ceil_div(columns, panel), 1);
  const auto copies = static_cast<double>(products);
  const double wanted = slices_wanted(copies * work_of(rows, depth, columns)) / copies;
  Blocking blocking{rows, columns, std::max<int64_t>(rows, 1), panels * panel};
  const int64_t at_once = kPanelStreams * panel;  // For a single row.
  // Halving the longer side keeps blocks square, which fetches the least.
  for (int64_t down = 1, across = 1; static_cast<double>(2 * down * across) <= wanted;) {
    const bool can_cut_rows = blocking.block_rows >= 2 * kFewestBlockRows;
    const bool can_cut_columns = blocking.block_columns > (rows == 1 ? at_once : panel);
    if (can_cut_rows && (blocking.block_rows > blocking.block_columns || !can_cut_columns)) {
      down *= 2;
      blocking.block_rows = ceil_div(rows, down);
    } else if (can_cut_columns) {
      across *= 2;
      blocking.block_columns = ceil_div(panels, across) * panel;
    } else {
      break;
    }
  }
  if (rows == 1) blocking.block_columns = round_up(blocking.block_columns, at_once);
  return blocking;
}

Blocking block_widened_product(int64_t rows, int64_t depth, int64_t columns) {
  // Widening then takes a few hundredths of the time.
  constexpr int64_t kTallRows = 128;
  const Blocking square = block_product(rows, depth, columns);
  if (square.block_rows >= std::min(rows, kTallRows)) return square;
  const int64_t down = std::max<int64_t>(rows / kTallRows, 1);
  const int64_t panels = ceil_div(columns, panel_columns());
  const Blocking tall{rows, columns, ceil_div(rows, down),
                      ceil_div(panels, ceil_div(square.count(), down)) * panel_columns()};
  return 2 * tall.count() >= square.count() ? tall : square;
}

int64_t products_per_slice(int64_t rows, int64_t depth, int64_t columns) {
  return static_cast<int64_t>(std::max(kLeastSliceWork / work_of(rows, depth, columns), 1.0));
}

}  // namespace cuelight::cpu
