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
 * on ((n_targets + 7) // 8) groups of (1) work-items.
 * The local size is that of a group, and the global size the product of the two.
 *
 * A whole call takes these steps:
 *   1. qbx
 *   2. The host checks that all intruders are 0
 */
#if __OPENCL_C_VERSION__ < 120
#pragma OPENCL EXTENSION cl_khr_fp64: enable
#endif
#define gid(N) ((int) get_group_id(N))
#if defined(__clang__) && defined(__AVX512F__)
#define reqd_work_group_size(...) reqd_work_group_size(__VA_ARGS__), min_vector_width(512)
#endif
#if defined(__clang__) && !defined(__NVPTX__)
#pragma clang fp contract(fast)
#endif
#ifndef KG_SQRT_DOUBLE2
#define KG_SQRT_DOUBLE2
static inline __attribute__((always_inline)) double2 kg_sqrt_double2(double2 x)
{
  #if __clang_major__ >= 18
  return __builtin_elementwise_sqrt(x);
  #elif defined(__SSE4_1__)
  return __builtin_ia32_sqrtpd(x);
  #else
  return (double2) (sqrt(x.s0), sqrt(x.s1));
  #endif
}
#endif

#ifndef KG_SQRT_DOUBLE4
#define KG_SQRT_DOUBLE4
static inline __attribute__((always_inline)) double4 kg_sqrt_double4(double4 x)
{
  #if __clang_major__ >= 18
  return __builtin_elementwise_sqrt(x);
  #elif defined(__AVX__)
  return __builtin_ia32_sqrtpd256(x);
  #elif defined(__SSE4_1__)
  return (double4) (kg_sqrt_double2(x.lo), kg_sqrt_double2(x.hi));
  #else
  return (double4) (sqrt(x.s0), sqrt(x.s1), sqrt(x.s2), sqrt(x.s3));
  #endif
}
#endif

#ifndef KG_SQRT_DOUBLE8
#define KG_SQRT_DOUBLE8
static inline __attribute__((always_inline)) double8 kg_sqrt_double8(double8 x)
{
  #if __clang_major__ >= 18
  return __builtin_elementwise_sqrt(x);
  #elif defined(__AVX512F__)
  return __builtin_ia32_sqrtpd512(x, 4);
  #elif defined(__SSE4_1__)
  return (double8) (kg_sqrt_double4(x.lo), kg_sqrt_double4(x.hi));
  #else
  return (double8) (sqrt(x.s0), sqrt(x.s1), sqrt(x.s2), sqrt(x.s3), sqrt(x.s4), sqrt(x.s5), sqrt(x.s6), sqrt(x.s7));
  #endif
}
#endif

#ifndef KG_RSQRT_ESTIMATE_DOUBLE2
#define KG_RSQRT_ESTIMATE_DOUBLE2
static inline __attribute__((always_inline)) double2 kg_rsqrt_estimate_double2(double2 x)
{
  return 1.0 / kg_sqrt_double2(x);
}
#endif

#ifndef KG_RSQRT_ESTIMATE_DOUBLE4
#define KG_RSQRT_ESTIMATE_DOUBLE4
static inline __attribute__((always_inline)) double4 kg_rsqrt_estimate_double4(double4 x)
{
  #if defined(__SSE4_1__)
  return (double4) (kg_rsqrt_estimate_double2(x.lo), kg_rsqrt_estimate_double2(x.hi));
  #else
  return 1.0 / kg_sqrt_double4(x);
  #endif
}
#endif

#ifndef KG_RSQRT_ESTIMATE_DOUBLE8
#define KG_RSQRT_ESTIMATE_DOUBLE8
static inline __attribute__((always_inline)) double8 kg_rsqrt_estimate_double8(double8 x)
{
  #if defined(__AVX512F__)
  return __builtin_ia32_rsqrt14pd512_mask(x, x, 0xff);
  #elif defined(__SSE4_1__)
  return (double8) (kg_rsqrt_estimate_double4(x.lo), kg_rsqrt_estimate_double4(x.hi));
  #else
  return 1.0 / kg_sqrt_double8(x);
  #endif
}
#endif

#ifndef KG_RSQRT_DOUBLE8
#define KG_RSQRT_DOUBLE8
static inline __attribute__((always_inline)) double8 kg_rsqrt_double8(double8 x)
{
  #ifdef __AVX512F__
  double8 y = kg_rsqrt_estimate_double8(x);
  double8 e = 1.0 - x * y * y;
  return e == e ? y + y * e * ((0.3125 * e + 0.375) * e + 0.5) : y;
  #else
  return 1.0 / kg_sqrt_double8(x);
  #endif
}
#endif

__kernel void __attribute__ ((reqd_work_group_size(1, 1, 1))) qbx(
    int const n_targets,
    int const n_sources,
    __global double const *__restrict__ targets,
    __global double const *__restrict__ sources,
    __global double const *__restrict__ centers,
    __global double const *__restrict__ strengths0,
    __global double *__restrict__ result0,
    __global double *__restrict__ intruders)
{
  double c0_lanes[8] __attribute__ ((aligned (64)));
  double c1_lanes[8] __attribute__ ((aligned (64)));
  double c2_lanes[8] __attribute__ ((aligned (64)));
  double x0_lanes[8] __attribute__ ((aligned (64)));
  double x1_lanes[8] __attribute__ ((aligned (64)));
  double x2_lanes[8] __attribute__ ((aligned (64)));
  for (int target_each = 0; target_each < 8; ++target_each)
  {
    int const clamped = target_each + gid(0) * 8 < n_targets
        ? target_each + gid(0) * 8
        : n_targets - 1;
    x0_lanes[target_each] = targets[3 * clamped];
    x1_lanes[target_each] = targets[3 * clamped + 1];
    x2_lanes[target_each] = targets[3 * clamped + 2];
    c0_lanes[target_each] = centers[3 * clamped];
    c1_lanes[target_each] = centers[3 * clamped + 1];
    c2_lanes[target_each] = centers[3 * clamped + 2];
  }
  double8 const c0 = *(double8 *) c0_lanes;
  double8 const c1 = *(double8 *) c1_lanes;
  double8 const c2 = *(double8 *) c2_lanes;
  double8 const x0 = *(double8 *) x0_lanes;
  double8 const x1 = *(double8 *) x1_lanes;
  double8 const x2 = *(double8 *) x2_lanes;
  double8 const h0 = x0 - c0;
  double8 const h1 = x1 - c1;
  double8 const h2 = x2 - c2;
  double8 const h_squared = h0 * h0 + h1 * h1 + h2 * h2;
  double8 total_carry = 0.0;
  double8 total = 0.0;
  double8 inside_carry = 0.0;
  double8 inside = 0.0;
  double8 const two_h0 = 2.0 * h0;
  double8 const two_h1 = 2.0 * h1;
  double8 const two_h2 = 2.0 * h2;
  double8 const scaled_h_squared = 0.81 * h_squared;
  double8 series[7];
  for (int source_block = 0; source_block < (n_sources + 127) / 128; ++source_block)
  {
    double8 total_partial = 0.0;
    double8 inside_partial = 0.0;
    int const end = n_sources - 128 * source_block >= 128
        ? 128
        : n_sources - 128 * source_block;
    #pragma clang loop unroll_count(2) vectorize(disable)
    for (int source_term = 0; source_term < end; ++source_term)
    {
      double const y0 = sources[384 * source_block + 3 * source_term];
      double const y1 = sources[384 * source_block + 3 * source_term + 1];
      double const y2 = sources[384 * source_block + 3 * source_term + 2];
      double const q = strengths0[128 * source_block + source_term];
      double8 const d0 = c0 - y0;
      double8 const d1 = c1 - y1;
      double8 const d2 = c2 - y2;
      double8 const r2 = d0 * d0 + d1 * d1 + d2 * d2;
      double8 const two_h_dot_d = two_h0 * d0 + two_h1 * d1 + two_h2 * d2;
      double8 const inv_r = kg_rsqrt_double8(r2);
      double8 const inv_r2 = inv_r * inv_r;
      series[0] = 0.0;
      series[1] = 0.0;
      series[2] = inv_r;
      double8 const two_h_dot_d_inv_r2 = two_h_dot_d * inv_r2;
      double8 const h_squared_inv_r2 = h_squared * inv_r2;

      // Each Taylor coefficient follows from the earlier ones.
      #pragma unroll
      for (int n = 1; n < 5; ++n)
      {
        double const degree = (double) (n);
        double const inv_degree = 1.0 / degree;
        double8 const next = inv_degree * (0.5 - degree) * two_h_dot_d_inv_r2 * series[n + 1]
            + inv_degree * (1.0 - degree) * h_squared_inv_r2 * series[n];
        series[n + 2] = next;
      }
      double8 series_sum = inv_r;

      // The series' value at the target is the sum of its coefficients.
      #pragma unroll
      for (int n = 1; n < 5; ++n)
        series_sum += series[n + 2];
      total_partial += q * series_sum;
      double8 const choice = r2 < scaled_h_squared ? 1.0 : 0.0;
      inside_partial += choice;
    }

    // Add the block's sum to the total by Kahan's method.
    double8 const total_partial_1 = total_partial + total_carry;
    double8 const total_next = total + total_partial_1;
    total_carry = total - total_next + total_partial_1;
    total_carry = total_carry == total_carry ? total_carry : 0.0;
    total = total_next;
    double8 const inside_partial_1 = inside_partial + inside_carry;
    double8 const inside_next = inside + inside_partial_1;
    inside_carry = inside - inside_next + inside_partial_1;
    inside_carry = inside_carry == inside_carry ? inside_carry : 0.0;
    inside = inside_next;
  }
  double8 result = 0.07957747154594767 * total;
  double inside_lanes[8] __attribute__ ((aligned (64)));
  *(double8 *) inside_lanes = inside;
  double result_lanes[8] __attribute__ ((aligned (64)));
  *(double8 *) result_lanes = result;
  #pragma unroll
  for (int target_each = 0; target_each < 8; ++target_each)
  {
    if (target_each + gid(0) * 8 < n_targets)
    {
      result0[8 * gid(0) + target_each] = result_lanes[target_each];
      intruders[8 * gid(0) + target_each] = inside_lanes[target_each];
    }
  }
}
