// The matrix transpose that CUDA courses teach, as a peer for benchmarks. A block of 32 x 8 threads copies a
// 32 x 32 tile into shared memory by rows, and writes it out by columns. blockIdx.z counts the matrices.
// ITEM is a type of the items' size.

constexpr int kTile = 32, kBlockRows = 8;

extern "C" __global__ void textbook_tile(const ITEM* __restrict__ src, ITEM* __restrict__ dst, int rows,
                                         int columns) {
  // With one more column, the items of a column are in different banks.
  __shared__ ITEM tile[kTile][kTile + 1];
  const int matrix = blockIdx.z * rows * columns, top = blockIdx.y * kTile, left = blockIdx.x * kTile;
  const int x = threadIdx.x;
#pragma unroll
  for (int step = 0; step < kTile; step += kBlockRows)
    if (const int y = threadIdx.y + step; top + y < rows && left + x < columns)
      tile[y][x] = src[matrix + (top + y) * columns + left + x];
  __syncthreads();
#pragma unroll
  for (int step = 0; step < kTile; step += kBlockRows)
    if (const int y = threadIdx.y + step; left + y < columns && top + x < rows)
      dst[matrix + (left + y) * rows + top + x] = tile[x][y];
}
