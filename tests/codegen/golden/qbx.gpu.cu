/* result0[i] is the sum over j of G * strengths0[j], where
 *
 *     G = 1/(4*pi*r)
 *
 * x is targets[i], y is sources[j], d = x - y and r = |d|.
 * In the place of a kernel stands its Taylor series of order 4 about centers[i], along the line to
 * the target.
 *
 * Arrays are contiguous, in C order. A complex one has a last axis of 2, for re and im.
 *
 * Launch qbx with
 *   n_targets   int32
 *   n_sources   int32
 *   targets     float64[n_targets, 3]
 *   sources     float64[n_sources, 3]
 *   centers     float64[n_targets, 3]
 *   strengths0  float64[n_sources, 1]
 *   result0     float64[n_targets, 1]  output
 *   intruders   float64[n_targets]     output; not 0 where the series diverges
 * on a grid of ((n_targets + 255) // 256) blocks of (128) threads.
 *
 * A whole call takes these steps:
 *   1. qbx
 *   2. The host checks that all intruders are 0
 */
#define bIdx(N) ((int) blockIdx.N)
#define tIdx(N) ((int) threadIdx.N)
#ifndef KG_RSQRT_DOUBLE
#define KG_RSQRT_DOUBLE
static __device__ __forceinline__ double kg_rsqrt_double(double x)
{
  return rsqrt(x);
}
#endif

extern "C" __global__ void __launch_bounds__(128) qbx(
    int const n_targets,
    int const n_sources,
    double const *__restrict__ targets,
    double const *__restrict__ sources,
    double const *__restrict__ centers,
    double const *__restrict__ strengths0,
    double *__restrict__ result0,
    double *__restrict__ intruders)
{
  __shared__ double sources_tile[128 * 3] __attribute__ ((aligned (16)));
  __shared__ double strengths0_tile[128] __attribute__ ((aligned (16)));

  double c0[2], c1[2], c2[2], h_squared[2], inside[2], inside_carry[2], scaled_h_squared[2];
  double total[2], total_carry[2], two_h0[2], two_h1[2], two_h2[2];
  #pragma unroll
  for (int target_repeat = 0; target_repeat < 2; ++target_repeat)
  {
    int const clamped = tIdx(x) + target_repeat * 128 + bIdx(x) * 256 < n_targets
        ? tIdx(x) + target_repeat * 128 + bIdx(x) * 256
        : n_targets - 1;
    double const x0 = targets[3 * clamped];
    double const x1 = targets[3 * clamped + 1];
    double const x2 = targets[3 * clamped + 2];
    c0[target_repeat] = centers[3 * clamped];
    c1[target_repeat] = centers[3 * clamped + 1];
    c2[target_repeat] = centers[3 * clamped + 2];
    double const h0 = x0 - c0[target_repeat];
    double const h1 = x1 - c1[target_repeat];
    double const h2 = x2 - c2[target_repeat];
    h_squared[target_repeat] = h0 * h0 + h1 * h1 + h2 * h2;
    total_carry[target_repeat] = 0.0;
    total[target_repeat] = 0.0;
    inside_carry[target_repeat] = 0.0;
    inside[target_repeat] = 0.0;
    two_h0[target_repeat] = 2.0 * h0;
    two_h1[target_repeat] = 2.0 * h1;
    two_h2[target_repeat] = 2.0 * h2;
    scaled_h_squared[target_repeat] = 0.81 * h_squared[target_repeat];
  }
  double h_squared_inv_r2[2], inside_partial[2], inv_r[2], r2[2], series[7 * 2];
  double series_sum[2], total_partial[2], two_h_dot_d_inv_r2[2];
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
    for (int target_repeat = 0; target_repeat < 2; ++target_repeat)
    {
      total_partial[target_repeat] = 0.0;
      inside_partial[target_repeat] = 0.0;
    }
    __syncthreads();
    int const end = n_sources - 128 * source_block >= 128
        ? 128
        : n_sources - 128 * source_block;
    #pragma unroll 8
    for (int source_term = 0; source_term < end; ++source_term)
    {
      double const y0 = sources_tile[3 * source_term];
      double const y1 = sources_tile[3 * source_term + 1];
      double const y2 = sources_tile[3 * source_term + 2];
      double const q = strengths0_tile[source_term];
      #pragma unroll
      for (int target_repeat = 0; target_repeat < 2; ++target_repeat)
      {
        double const d0 = c0[target_repeat] - y0;
        double const d1 = c1[target_repeat] - y1;
        double const d2 = c2[target_repeat] - y2;
        r2[target_repeat] = d0 * d0 + d1 * d1 + d2 * d2;
        double const two_h_dot_d = two_h0[target_repeat] * d0 + two_h1[target_repeat] * d1
            + two_h2[target_repeat] * d2;
        inv_r[target_repeat] = kg_rsqrt_double(r2[target_repeat]);
        double const inv_r2 = inv_r[target_repeat] * inv_r[target_repeat];
        series[target_repeat] = 0.0;
        series[target_repeat + 2] = 0.0;
        series[target_repeat + 4] = inv_r[target_repeat];
        two_h_dot_d_inv_r2[target_repeat] = two_h_dot_d * inv_r2;
        h_squared_inv_r2[target_repeat] = h_squared[target_repeat] * inv_r2;
      }

      // Each Taylor coefficient follows from the earlier ones.
      #pragma unroll
      for (int n = 1; n < 5; ++n)
      {
        double const degree = (double) (n);
        double const inv_degree = 1.0 / degree;
        #pragma unroll
        for (int target_repeat = 0; target_repeat < 2; ++target_repeat)
        {
          double const next = inv_degree * (0.5 - degree) * two_h_dot_d_inv_r2[target_repeat] * series[2 * n + target_repeat + 2]
              + inv_degree * (1.0 - degree) * h_squared_inv_r2[target_repeat] * series[2 * n + target_repeat];
          series[2 * n + target_repeat + 4] = next;
        }
      }
      #pragma unroll
      for (int target_repeat = 0; target_repeat < 2; ++target_repeat)
        series_sum[target_repeat] = inv_r[target_repeat];

      // The series' value at the target is the sum of its coefficients.
      #pragma unroll
      for (int n = 1; n < 5; ++n)
      {
        #pragma unroll
        for (int target_repeat = 0; target_repeat < 2; ++target_repeat)
          series_sum[target_repeat] += series[2 * n + target_repeat + 4];
      }
      #pragma unroll
      for (int target_repeat = 0; target_repeat < 2; ++target_repeat)
      {
        total_partial[target_repeat] += q * series_sum[target_repeat];
        double const choice = r2[target_repeat] < scaled_h_squared[target_repeat] ? 1.0 : 0.0;
        inside_partial[target_repeat] += choice;
      }
    }

    // Add the block's sum to the total by Kahan's method.
    #pragma unroll
    for (int target_repeat = 0; target_repeat < 2; ++target_repeat)
    {
      total_partial[target_repeat] += total_carry[target_repeat];
      double const total_next = total[target_repeat] + total_partial[target_repeat];
      total_carry[target_repeat] = total[target_repeat] - total_next
          + total_partial[target_repeat];
      total_carry[target_repeat] = total_carry[target_repeat] == total_carry[target_repeat]
          ? total_carry[target_repeat]
          : 0.0;
      total[target_repeat] = total_next;
      inside_partial[target_repeat] += inside_carry[target_repeat];
      double const inside_next = inside[target_repeat] + inside_partial[target_repeat];
      inside_carry[target_repeat] = inside[target_repeat] - inside_next
          + inside_partial[target_repeat];
      inside_carry[target_repeat] = inside_carry[target_repeat] == inside_carry[target_repeat]
          ? inside_carry[target_repeat]
          : 0.0;
      inside[target_repeat] = inside_next;
    }
  }
  #pragma unroll
  for (int target_repeat = 0; target_repeat < 2; ++target_repeat)
  {
    double const result = 0.07957747154594767 * total[target_repeat];
    if (tIdx(x) + target_repeat * 128 + bIdx(x) * 256 < n_targets)
    {
      result0[256 * bIdx(x) + tIdx(x) + 128 * target_repeat] = result;
      intruders[256 * bIdx(x) + tIdx(x) + 128 * target_repeat] = inside[target_repeat];
    }
  }
}
