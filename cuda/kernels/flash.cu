// Flash attention in bf16 on tensor cores. attention.cu has the formulas.
//
// All three kernels have one shape. A warp keeps 16 tokens of one side in registers (queries for
// out and dq, keys for dk and dv), while its block streams the other side through shared memory.
// So each result has one writer, and no atomics are needed. Work is cut at 16 tokens on both sides:
// 257 tokens cost as much as 272. Heads are padded with zeros to the depth D of 32, 64 or 128.
#include "cuda/kernels/attention.cuh"

namespace ppap::cuda {
namespace {

using Args = Attention<Bf16>;

constexpr int chunk = 16;      // tokens in one tensor-core operand
constexpr int tile_rows = 64;  // tokens in shared memory at a time
constexpr int most_warps = 6;  // 257 tokens are 17 chunks: three blocks with one warp idle

// Up to a depth of 64, two blocks must fit in a multiprocessor's registers.
#define PPAP_FLASH_BOUNDS __launch_bounds__(most_warps* warp_size, D <= 64 ? 2 : 1)

/// Rows are 16 bytes further apart than they are long, so that 8 of them cover all banks.
template <int D>
constexpr int pitch = D + 8;
template <int D>
constexpr int tile_size = pitch<D> * tile_rows;

/// [16, 16 n] in bf16 as left operands, and [16, 8 n] in f32 as results: see multiply_tiles.
template <int n>
using Operands = uint32_t[n][4];
template <int n>
using Results = float[n][4];

/// The place in the whole of results[n][i].
PPAP_DEVICE int row_of(int i) { return lane() / 4 + i / 2 * 8; }
PPAP_DEVICE int column_of(int n, int i) { return n * 8 + lane() % 4 * 2 + i % 2; }

/// Which head and tokens this warp keeps, of a side that has `tokens`.
struct Share {
  PPAP_DEVICE explicit Share(int tokens) {
    const int block_rows = blockDim.x / warp_size * chunk, blocks = pieces(tokens, block_rows);
    head = blockIdx.x / blocks;
    block_begin = blockIdx.x % blocks * block_rows;
    block_end = min(block_begin + block_rows, tokens);
    begin = block_begin + threadIdx.x / warp_size * chunk;
    count = min(chunk, tokens - begin);
  }
  int head, block_begin, block_end, begin, count;  // an idle warp's count is 0 or less
};

template <int n>
PPAP_DEVICE void load_operands(Operands<n>& to, Rows<Bf16> from, const Share& share, int depth) {
  PPAP_EACH(k, n) PPAP_EACH(i, 4) {
    const int row = row_of(i % 2 * 2), column = column_of(2 * k + i / 2, 0);
    const bool inside = row < share.count && column < depth;
    to[k][i] = inside ? *reinterpret_cast<const uint32_t*>(from[share.begin + row] + column) : 0;
  }
}

/// Rows g and g + 8 are scaled by the two factors.
template <int n>
PPAP_DEVICE void store_results(Rows<Bf16> to, const Results<n>& from, const Share& share, int depth,
                               float upper_factor, float lower_factor) {
  PPAP_EACH(k, n) PPAP_EACH(half, 2) {
    const int row = row_of(2 * half), column = column_of(k, 0);
    const float factor = half ? lower_factor : upper_factor;
    if (row >= share.count || column >= depth) continue;
    *reinterpret_cast<uint32_t*>(to[share.begin + row] + column) =
        pack_bf16(from[k][2 * half] * factor, from[k][2 * half + 1] * factor);
  }
}

/// results [16, 16 chunks] += kept [16, D] rows^T, for rows [16 chunks, D] in shared memory.
template <int D, int chunks>
PPAP_DEVICE void add_dots(Results<2 * chunks>& results, const Operands<D / 16>& kept,
                          const Bf16* rows) {
  const Bf16* mine = rows + (lane() / 16 * 8 + lane() % 8) * pitch<D> + lane() / 8 % 2 * 8;
  PPAP_EACH(k, D / 16) PPAP_EACH(c, chunks) {
    uint32_t b[4];
    load_matrices<false>(b, mine + c * chunk * pitch<D> + k * 16);
    multiply_tiles(results[2 * c], kept[k], b[0], b[1]);
    multiply_tiles(results[2 * c + 1], kept[k], b[2], b[3]);
  }
}

/// results [16, D] += weights [16, 16 chunks] rows. Two tiles of results, side by side, are already
/// laid out as one left operand.
template <int D, int chunks>
PPAP_DEVICE void add_mix(Results<D / 8>& results, const Results<2 * chunks>& weights,
                         const Bf16* rows) {
  const Bf16* mine = rows + lane() % 16 * pitch<D> + lane() / 16 * 8;
  PPAP_EACH(c, chunks) {
    uint32_t a[4];
    PPAP_EACH(i, 4) {
      const auto& tile = weights[2 * c + i / 2];
      a[i] = pack_bf16(tile[i % 2 * 2], tile[i % 2 * 2 + 1]);
    }
    PPAP_EACH(n, D / 16) {
      uint32_t b[4];
      load_matrices<true>(b, mine + c * chunk * pitch<D> + n * 16);
      multiply_tiles(results[2 * n], a, b[0], b[1]);
      multiply_tiles(results[2 * n + 1], a, b[2], b[3]);
    }
  }
}

struct Range {
  int begin, end;
};

/// The streamed tokens that the block loads, that this warp needs, and that need no mask.
struct Ranges {
  Range block, needed, unmasked;
};

PPAP_DEVICE Ranges keys_for(const Args& a, const Share& queries) {
  const int end = a.causal ? queries.begin + queries.count : a.keys;
  return {{0, a.causal ? queries.block_end : a.keys},
          {0, queries.count > 0 ? end : 0},
          {0, a.causal ? queries.begin : a.keys}};
}

PPAP_DEVICE Ranges queries_for(const Args& a, const Share& keys) {
  return {{a.causal ? keys.block_begin : 0, a.queries},
          {a.causal ? keys.begin : 0, keys.count > 0 ? a.queries : 0},
          {a.causal ? keys.begin + chunk : 0, a.queries}};
}

template <int count, bool with_mask>
struct Span {
  static constexpr int chunks = count;
  static constexpr bool masked = with_mask;
};

/// Streams two matrices through shared memory, loading the next tile while this one is used, and
/// calls `step(Span, first token, its row of the first, its row of the second)`. Spans are `widest`
/// chunks with no mask where they can be, and otherwise one chunk with a mask.
template <int D, int widest, class Step>
PPAP_DEVICE void stream_rows(Rows<Bf16> first, Rows<Bf16> second, int depth, const Ranges& ranges,
                             const Step& step) {
  Bf16* shared = static_cast<Bf16*>(shared_memory());  // [2 stages, 2 matrices, tile]
  const int end = ranges.block.end;
  const auto fetch = [&](int start, Bf16* stage) {
    const int rows = min(tile_rows, int(pieces(end - start, chunk)) * chunk);
    for (int i = threadIdx.x; i < rows * (D / 8); i += blockDim.x) {
      const int row = i / (D / 8), column = i % (D / 8) * 8;
      const bool inside = start + row < end && column < depth;
      const int token = inside ? start + row : 0, at = inside ? column : 0;
      copy_async(stage + row * pitch<D> + column, first[token] + at, inside);
      copy_async(stage + tile_size<D> + row * pitch<D> + column, second[token] + at, inside);
    }
  };
  fetch(ranges.block.begin, shared);
  int turn = 0;
  for (int start = ranges.block.begin; start < end; start += tile_rows, turn ^= 1) {
    wait_for_copies();
    __syncthreads();  // this stage is full, and every warp has left the other
    if (start + tile_rows < end) fetch(start + tile_rows, shared + (turn ^ 1) * 2 * tile_size<D>);
    const int stop = min(start + tile_rows, ranges.needed.end);
    for (int at = max(start, ranges.needed.begin); at < stop;) {
      const Bf16* rows = shared + turn * 2 * tile_size<D> + (at - start) * pitch<D>;
      if (at >= ranges.unmasked.begin && at + widest * chunk <= min(stop, ranges.unmasked.end)) {
        step(Span<widest, false>{}, at, rows, rows + tile_size<D>);
        at += widest * chunk;
      } else {
        step(Span<1, true>{}, at, rows, rows + tile_size<D>);
        at += chunk;
      }
    }
  }
}

PPAP_DEVICE bool is_hidden(const Args& a, int query, int key) {
  return query >= a.queries || key >= a.keys || (a.causal && key > query);
}

// Each row's running maximum and sum are in base 2. A row past the last query sees no key, and its
// NaNs stay in that row, which is not stored.
template <int D>
__global__ void PPAP_FLASH_BOUNDS flash_forward(Args a) {
  const Share share(a.queries);
  Operands<D / 16> q;
  load_operands(q, a.q[share.head], share, a.depth);
  Results<D / 8> out = {};
  float most[2] = {-INFINITY, -INFINITY}, sum[2] = {};
  const float to_base_2 = a.scale * log2e;

  const auto step = [&](auto span, int key, const Bf16* k, const Bf16* v) {
    constexpr int chunks = decltype(span)::chunks;
    Results<2 * chunks> p = {};
    add_dots<D, chunks>(p, q, k);
    float top[2] = {-INFINITY, -INFINITY}, shrink[2];
    PPAP_EACH(n, 2 * chunks) PPAP_EACH(i, 4) {
      if (span.masked && is_hidden(a, share.begin + row_of(i), key + column_of(n, i))) {
        p[n][i] = -INFINITY;
      }
      top[i / 2] = fmaxf(top[i / 2], p[n][i]);
    }
    PPAP_EACH(half, 2) {
      const float higher = fmaxf(most[half], warp_max<4>(top[half]) * to_base_2);
      shrink[half] = fast_exp2(most[half] - higher);
      most[half] = higher;
      sum[half] *= shrink[half];
    }
    PPAP_EACH(n, D / 8) PPAP_EACH(i, 4) out[n][i] *= shrink[i / 2];
    PPAP_EACH(n, 2 * chunks) PPAP_EACH(i, 4) {
      p[n][i] = fast_exp2(p[n][i] * to_base_2 - most[i / 2]);
      sum[i / 2] += p[n][i];
    }
    add_mix<D, chunks>(out, p, v);
  };
  stream_rows<D, 4>(a.k[share.head], a.v[share.head], a.depth, keys_for(a, share), step);

  PPAP_EACH(half, 2) {
    sum[half] = warp_sum<4>(sum[half]);
    const int row = row_of(2 * half);
    if (row >= share.count || lane() % 4 != 0) continue;
    a.log_sums[int64_t{share.head} * a.queries + share.begin + row] =
        most[half] / log2e + logf(sum[half]);
  }
  store_results(a.out[share.head], out, share, a.depth, 1 / sum[0], 1 / sum[1]);
}

/// Also leaves the deltas for flash_key_grads.
template <int D>
__global__ void PPAP_FLASH_BOUNDS flash_query_grads(Args a) {
  const Share share(a.queries);
  Operands<D / 16> q, dout;
  load_operands(q, a.out[share.head], share, a.depth);  // q's registers are free until the loop
  load_operands(dout, a.dout[share.head], share, a.depth);
  float delta[2] = {}, log_sum[2] = {};
  PPAP_EACH(k, D / 16) PPAP_EACH(i, 4) {
    delta[i % 2] +=
        low_bf16(q[k][i]) * low_bf16(dout[k][i]) + high_bf16(q[k][i]) * high_bf16(dout[k][i]);
  }
  PPAP_EACH(half, 2) {
    delta[half] = warp_sum<4>(delta[half]);
    if (row_of(2 * half) >= share.count) continue;
    const int64_t at = int64_t{share.head} * a.queries + share.begin + row_of(2 * half);
    log_sum[half] = a.log_sums[at] * log2e;
    if (lane() % 4 == 0) a.deltas[at] = delta[half];
  }
  load_operands(q, a.q[share.head], share, a.depth);
  Results<D / 8> dq = {};
  const float to_base_2 = a.scale * log2e;

  const auto step = [&](auto span, int key, const Bf16* k, const Bf16* v) {
    constexpr int chunks = decltype(span)::chunks;
    Results<2 * chunks> scores = {}, ds = {};
    add_dots<D, chunks>(scores, q, k);
    add_dots<D, chunks>(ds, dout, v);
    PPAP_EACH(n, 2 * chunks) PPAP_EACH(i, 4) {
      const bool hidden =
          span.masked && is_hidden(a, share.begin + row_of(i), key + column_of(n, i));
      const float p = hidden ? 0 : fast_exp2(scores[n][i] * to_base_2 - log_sum[i / 2]);
      ds[n][i] = p * (ds[n][i] - delta[i / 2]);
    }
    add_mix<D, chunks>(dq, ds, k);
  };
  stream_rows<D, 2>(a.k[share.head], a.v[share.head], a.depth, keys_for(a, share), step);
  store_results(a.dq[share.head], dq, share, a.depth, a.scale, a.scale);
}

/// Works on transposed scores: a row for each key, and a column for each query.
template <int D, bool with_dk, bool with_dv>
__global__ void PPAP_FLASH_BOUNDS flash_key_grads(Args a) {
  const Share share(a.keys);
  Operands<D / 16> k, v;
  load_operands(k, a.k[share.head], share, a.depth);
  load_operands(v, a.v[share.head], share, a.depth);
  Results<D / 8> dk = {}, dv = {};
  const int64_t first = int64_t{share.head} * a.queries;
  const float to_base_2 = a.scale * log2e;

  const auto step = [&](auto span, int start, const Bf16* q, const Bf16* dout) {
    constexpr int chunks = decltype(span)::chunks;
    Results<2 * chunks> p = {}, ds = {};
    add_dots<D, chunks>(p, k, q);
    if constexpr (with_dk) add_dots<D, chunks>(ds, v, dout);
    PPAP_EACH(n, 2 * chunks) PPAP_EACH(i, 4) {
      const int query = start + column_of(n, i);
      const int64_t at = first + (span.masked ? min(query, a.queries - 1) : query);
      const bool hidden = span.masked && is_hidden(a, query, share.begin + row_of(i));
      p[n][i] = hidden ? 0 : fast_exp2(p[n][i] * to_base_2 - a.log_sums[at] * log2e);
      ds[n][i] = p[n][i] * (ds[n][i] - a.deltas[at]);
    }
    if constexpr (with_dv) add_mix<D, chunks>(dv, p, dout);
    if constexpr (with_dk) add_mix<D, chunks>(dk, ds, q);
  };
  constexpr int widest = D == 64 ? 1 : 2;  // what the registers allow
  stream_rows<D, widest>(a.q[share.head], a.dout[share.head], a.depth, queries_for(a, share), step);
  if (with_dk) store_results(a.dk[share.head], dk, share, a.depth, a.scale, a.scale);
  if (with_dv) store_results(a.dv[share.head], dv, share, a.depth, 1, 1);
}

/// Shares each head's chunks of `tokens` evenly among as few blocks as can hold them.
template <int D>
void launch_over(int tokens, void (*kernel)(Args), const Args& a) {
  const int chunks = pieces(tokens, chunk), warps = pieces(chunks, pieces(chunks, most_warps));
  launch(kernel, a.all_heads * pieces(chunks, warps), warps * warp_size,
         4 * tile_size<D> * sizeof(Bf16), a);
}

template <int D>
void run(const Args& a, bool backward) {
  launch_over<D>(a.queries, backward ? flash_query_grads<D> : flash_forward<D>, a);
  if (!backward) return;
  constexpr bool together = D <= 64;  // or the two sums would not fit in the registers
  launch_over<D>(a.keys, flash_key_grads<D, true, together>, a);
  if constexpr (!together) launch_over<D>(a.keys, flash_key_grads<D, false, true>, a);
}

void run_padded(const Args& a, bool backward) {
  (a.depth <= 32 ? run<32> : a.depth <= 64 ? run<64> : run<128>)(a, backward);
}

}  // namespace

bool suits_flash(std::initializer_list<const View*> views) {
  return std::all_of(views.begin(), views.end(), [](const View* x) {
    for (int axis = 0; axis < 3; ++axis) {
      if (x->shape[axis] > 1 && x->strides[axis] % 8 != 0) return false;
    }
    return x->dtype == DType::bf16 && is_aligned(x->data) && x->shape[3] % 8 == 0 &&
           x->shape[3] <= 128;
  });
}

void flash_attention(const AttentionArgs& args) { run_padded(Args(args), false); }

void flash_attention_grad(const AttentionArgs& args, const AttentionGrads& grads) {
  run_padded(Args(args, grads), true);
}

}  // namespace ppap::cuda
