/* result0[i] is the sum over j of G * strengths0[j], where
 *
 *     G = 1/(4*pi*r)
 *
 * x is targets[i], y is sources[j], d = x - y and r = |d|.
 * A pair with r = 0 counts with its limit, and is dropped if it has none.
 *
 * Arrays are contiguous, in C order. A complex one has a last axis of 2, for re and im.
 *
 * Launch p2p with
 *   n_targets   int32
 *   n_sources   int32
 *   targets     float32[n_targets, 3]
 *   sources     float32[n_sources, 3]
 *   strengths0  float32[n_sources, 1]
 *   result0     float32[n_targets, 1]  output
 * on a grid of ((n_targets + 1023) // 1024) blocks of (128) threads.
 */
#define bIdx(N) ((int) blockIdx.N)
#define tIdx(N) ((int) threadIdx.N)
#ifndef KG_RSQRT_FLOAT
#define KG_RSQRT_FLOAT
static __device__ __forceinline__ float kg_rsqrt_float(float x)
{
  return rsqrtf(x);
}
#endif

#ifndef KG_QUICK_RSQRT_FLOAT
#define KG_QUICK_RSQRT_FLOAT
static __device__ __forceinline__ float kg_quick_rsqrt_float(float x)
{
  float y;
  asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}
#endif

#ifndef KG_ABS_FLOAT
#define KG_ABS_FLOAT
static __device__ __forceinline__ float kg_abs_float(float x)
{
  return fabsf(x);
}
#endif

#ifndef KG_FINITE_FLOAT
#define KG_FINITE_FLOAT
static __device__ __forceinline__ float kg_finite_float(float x)
{
  return kg_abs_float(x) <= 3.4028235e+38f ? 1.0f : 0.0f;
}
#endif

extern "C" __global__ void __launch_bounds__(128) p2p(
    int const n_targets,
    int const n_sources,
    float const *__restrict__ targets,
    float const *__restrict__ sources,
    float const *__restrict__ strengths0,
    float *__restrict__ result0)
{
  __shared__ float sources_tile[128 * 3] __attribute__ ((aligned (16)));
  __shared__ float strengths0_tile[128] __attribute__ ((aligned (16)));

  float total[8], total_carry[8], x0[8], x1[8], x2[8];
  #pragma unroll
  for (int target_repeat = 0; target_repeat < 8; ++target_repeat)
  {
    int const clamped = tIdx(x) + target_repeat * 128 + bIdx(x) * 1024 < n_targets
        ? tIdx(x) + target_repeat * 128 + bIdx(x) * 1024
        : n_targets - 1;
    x0[target_repeat] = targets[3 * clamped];
    x1[target_repeat] = targets[3 * clamped + 1];
    x2[target_repeat] = targets[3 * clamped + 2];
    total_carry[target_repeat] = 0.0f;
    total[target_repeat] = 0.0f;
  }
  float suspect[8], total_partial[8];
  for (int source_block = 0; source_block < (n_sources + 127) / 128; ++source_block)
  {
    __syncthreads();

    // The group's threads fill the tiles that they share.
    if (n_sources - 128 * source_block - tIdx(x) > 0)
    {
      sources_tile[3 * tIdx(x)] = sources[3 * (128 * source_block + tIdx(x))];
      sources_tile[3 * tIdx(x) + 1] = sources[3 * (128 * source_block + tIdx(x)) + 1];
      sources_tile[3 * tIdx(x) + 2] = sources[3 * (128 * source_block + tIdx(x)) + 2];
    }
    if (n_sources - 128 * source_block - tIdx(x) > 0)
      strengths0_tile[tIdx(x)] = strengths0[128 * source_block + tIdx(x)];
    #pragma unroll
    for (int target_repeat = 0; target_repeat < 8; ++target_repeat)
      total_partial[target_repeat] = 0.0f;
    __syncthreads();
    int const end = n_sources - 128 * source_block >= 128
        ? 128
        : n_sources - 128 * source_block;
    #pragma unroll 8
    for (int source_term = 0; source_term < end; ++source_term)
    {
      float const y0 = sources_tile[3 * source_term];
      float const y1 = sources_tile[3 * source_term + 1];
      float const y2 = sources_tile[3 * source_term + 2];
      float const q = strengths0_tile[source_term];
      #pragma unroll
      for (int target_repeat = 0; target_repeat < 8; ++target_repeat)
      {
        float const d0 = x0[target_repeat] - y0;
        float const d1 = x1[target_repeat] - y1;
        float const d2 = x2[target_repeat] - y2;
        float const r2 = d0 * d0 + d1 * d1 + d2 * d2;
        float const inv_r = kg_quick_rsqrt_float(r2);
        float const value = q * inv_r;
        total_partial[target_repeat] += value;
      }
    }

    // The quick pass above leaves a NaN or an infinity where it met a rare case.
    #pragma unroll
    for (int target_repeat = 0; target_repeat < 8; ++target_repeat)
    {
      suspect[target_repeat] = total_partial[target_repeat];
      suspect[target_repeat] = suspect[target_repeat] <= 3.4028235e+38f
          ? (suspect[target_repeat] >= -3.4028235e+38f ? 0.0f : 1.0f)
          : 1.0f;
    }
    int const redo = (suspect[0] != 0) | (suspect[1] != 0) | (suspect[2] != 0) | (suspect[3] != 0) | (suspect[4] != 0) | (suspect[5] != 0) | (suspect[6] != 0) | (suspect[7] != 0);

    // Rare: redo the block with care for coincident points and extreme arguments.
    if (redo != 0)
    {
      #pragma unroll
      for (int target_repeat = 0; target_repeat < 8; ++target_repeat)
        total_partial[target_repeat] = 0.0f;
      for (int source_term_again = 0; source_term_again < end; ++source_term_again)
      {
        float const y0 = sources_tile[3 * source_term_again];
        float const y1 = sources_tile[3 * source_term_again + 1];
        float const y2 = sources_tile[3 * source_term_again + 2];
        float const q = strengths0_tile[source_term_again];
        #pragma unroll
        for (int target_repeat = 0; target_repeat < 8; ++target_repeat)
        {
          float const d0 = x0[target_repeat] - y0;
          float const d1 = x1[target_repeat] - y1;
          float const d2 = x2[target_repeat] - y2;
          float const r2 = d0 * d0 + d1 * d1 + d2 * d2;
          float const inv_r = kg_rsqrt_float(r2);
          float const value = q * inv_r;
          float const apart = d0 == 0.0f ? d1 : d0;
          float const apart_1 = apart == 0.0f ? d2 : apart;
          float const finite_value = kg_finite_float(value);
          float const is_regular = apart_1 == 0.0f ? finite_value : 1.0f;
          float const term = is_regular != 0.0f ? value : 0.0f;
          total_partial[target_repeat] += term;
        }
      }
    }

    // Add the block's sum to the total by Kahan's method.
    #pragma unroll
    for (int target_repeat = 0; target_repeat < 8; ++target_repeat)
    {
      total_partial[target_repeat] += total_carry[target_repeat];
      float const total_next = total[target_repeat] + total_partial[target_repeat];
      total_carry[target_repeat] = total[target_repeat] - total_next
          + total_partial[target_repeat];
      total_carry[target_repeat] = total_carry[target_repeat] == total_carry[target_repeat]
          ? total_carry[target_repeat]
          : 0.0f;
      total[target_repeat] = total_next;
    }
  }
  #pragma unroll
  for (int target_repeat = 0; target_repeat < 8; ++target_repeat)
  {
    float const result = 0.07957747f * total[target_repeat];
    if (tIdx(x) + target_repeat * 128 + bIdx(x) * 1024 < n_targets)
      result0[1024 * bIdx(x) + tIdx(x) + 128 * target_repeat] = result;
  }
}
