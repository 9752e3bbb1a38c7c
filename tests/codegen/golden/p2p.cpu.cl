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
 * on ((n_targets + 15) // 16) groups of (1) work-items.
 * The local size is that of a group, and the global size the product of the two.
 */
#define gid(N) ((int) get_group_id(N))
#if defined(__clang__) && defined(__AVX512F__)
#define reqd_work_group_size(...) reqd_work_group_size(__VA_ARGS__), min_vector_width(512)
#endif
#if defined(__clang__) && !defined(__NVPTX__)
#pragma clang fp contract(fast)
#endif
#ifndef KG_SQRT_FLOAT4
#define KG_SQRT_FLOAT4
static inline __attribute__((always_inline)) float4 kg_sqrt_float4(float4 x)
{
  #if __clang_major__ >= 18
  return __builtin_elementwise_sqrt(x);
  #elif defined(__SSE4_1__)
  return __builtin_ia32_sqrtps(x);
  #else
  return (float4) (sqrt(x.s0), sqrt(x.s1), sqrt(x.s2), sqrt(x.s3));
  #endif
}
#endif

#ifndef KG_SQRT_FLOAT8
#define KG_SQRT_FLOAT8
static inline __attribute__((always_inline)) float8 kg_sqrt_float8(float8 x)
{
  #if __clang_major__ >= 18
  return __builtin_elementwise_sqrt(x);
  #elif defined(__AVX__)
  return __builtin_ia32_sqrtps256(x);
  #elif defined(__SSE4_1__)
  return (float8) (kg_sqrt_float4(x.lo), kg_sqrt_float4(x.hi));
  #else
  return (float8) (sqrt(x.s0), sqrt(x.s1), sqrt(x.s2), sqrt(x.s3), sqrt(x.s4), sqrt(x.s5), sqrt(x.s6), sqrt(x.s7));
  #endif
}
#endif

#ifndef KG_SQRT_FLOAT16
#define KG_SQRT_FLOAT16
static inline __attribute__((always_inline)) float16 kg_sqrt_float16(float16 x)
{
  #if __clang_major__ >= 18
  return __builtin_elementwise_sqrt(x);
  #elif defined(__AVX512F__)
  return __builtin_ia32_sqrtps512(x, 4);
  #elif defined(__SSE4_1__)
  return (float16) (kg_sqrt_float8(x.lo), kg_sqrt_float8(x.hi));
  #else
  return (float16) (sqrt(x.s0), sqrt(x.s1), sqrt(x.s2), sqrt(x.s3), sqrt(x.s4), sqrt(x.s5), sqrt(x.s6), sqrt(x.s7), sqrt(x.s8), sqrt(x.s9), sqrt(x.sa), sqrt(x.sb), sqrt(x.sc), sqrt(x.sd), sqrt(x.se), sqrt(x.sf));
  #endif
}
#endif

#ifndef KG_RSQRT_ESTIMATE_FLOAT4
#define KG_RSQRT_ESTIMATE_FLOAT4
static inline __attribute__((always_inline)) float4 kg_rsqrt_estimate_float4(float4 x)
{
  #if defined(__SSE4_1__)
  return __builtin_ia32_rsqrtps(x);
  #else
  return 1.0f / kg_sqrt_float4(x);
  #endif
}
#endif

#ifndef KG_RSQRT_ESTIMATE_FLOAT8
#define KG_RSQRT_ESTIMATE_FLOAT8
static inline __attribute__((always_inline)) float8 kg_rsqrt_estimate_float8(float8 x)
{
  #if defined(__AVX__)
  return __builtin_ia32_rsqrtps256(x);
  #elif defined(__SSE4_1__)
  return (float8) (kg_rsqrt_estimate_float4(x.lo), kg_rsqrt_estimate_float4(x.hi));
  #else
  return 1.0f / kg_sqrt_float8(x);
  #endif
}
#endif

#ifndef KG_RSQRT_ESTIMATE_FLOAT16
#define KG_RSQRT_ESTIMATE_FLOAT16
static inline __attribute__((always_inline)) float16 kg_rsqrt_estimate_float16(float16 x)
{
  #if defined(__AVX512F__)
  return __builtin_ia32_rsqrt14ps512_mask(x, x, 0xffff);
  #elif defined(__SSE4_1__)
  return (float16) (kg_rsqrt_estimate_float8(x.lo), kg_rsqrt_estimate_float8(x.hi));
  #else
  return 1.0f / kg_sqrt_float16(x);
  #endif
}
#endif

#ifndef KG_RSQRT_FLOAT16
#define KG_RSQRT_FLOAT16
static inline __attribute__((always_inline)) float16 kg_rsqrt_float16(float16 x)
{
  #ifdef __AVX512F__
  float16 y = kg_rsqrt_estimate_float16(x);
  float16 e = 1.0f - x * y * y;
  return e == e ? y + y * e * 0.5f : y;
  #else
  return 1.0f / kg_sqrt_float16(x);
  #endif
}
#endif

#ifndef KG_QUICK_RSQRT_FLOAT16
#define KG_QUICK_RSQRT_FLOAT16
static inline __attribute__((always_inline)) float16 kg_quick_rsqrt_float16(float16 x)
{
  #ifdef __SSE4_1__
  float16 y = kg_rsqrt_estimate_float16(x);
  return as_float16(as_uint16(y) - 0x800000U) * (3.0f - x * y * y);
  #else
  return kg_rsqrt_float16(x);
  #endif
}
#endif

#ifndef KG_ABS_FLOAT16
#define KG_ABS_FLOAT16
static inline __attribute__((always_inline)) float16 kg_abs_float16(float16 x)
{
  return as_float16(as_uint16(x) & ~0x80000000U);
}
#endif

#ifndef KG_FINITE_FLOAT16
#define KG_FINITE_FLOAT16
static inline __attribute__((always_inline)) float16 kg_finite_float16(float16 x)
{
  return kg_abs_float16(x) <= 3.4028235e+38f ? (float16) (1.0f) : (float16) (0.0f);
}
#endif

__kernel void __attribute__ ((reqd_work_group_size(1, 1, 1))) p2p(
    int const n_targets,
    int const n_sources,
    __global float const *__restrict__ targets,
    __global float const *__restrict__ sources,
    __global float const *__restrict__ strengths0,
    __global float *__restrict__ result0)
{
  float x0_lanes[16] __attribute__ ((aligned (64)));
  float x1_lanes[16] __attribute__ ((aligned (64)));
  float x2_lanes[16] __attribute__ ((aligned (64)));
  #pragma unroll
  for (int target_each = 0; target_each < 16; ++target_each)
  {
    int const clamped = target_each + gid(0) * 16 < n_targets
        ? target_each + gid(0) * 16
        : n_targets - 1;
    x0_lanes[target_each] = targets[3 * clamped];
    x1_lanes[target_each] = targets[3 * clamped + 1];
    x2_lanes[target_each] = targets[3 * clamped + 2];
  }
  float16 const x0 = *(float16 *) x0_lanes;
  float16 const x1 = *(float16 *) x1_lanes;
  float16 const x2 = *(float16 *) x2_lanes;
  float16 total_carry = 0.0f;
  float16 total = 0.0f;
  float16 ahead[128];
  for (int source_block = 0; source_block < (n_sources + 127) / 128; ++source_block)
  {
    float16 total_partial = 0.0f;

    // The block's arguments come first, so that its calls can overlap.
    int const end = n_sources - 128 * source_block >= 128
        ? 128
        : n_sources - 128 * source_block;
    for (int source_term_ahead = 0; source_term_ahead < end; ++source_term_ahead)
    {
      float const y0 = sources[384 * source_block + 3 * source_term_ahead];
      float const y1 = sources[384 * source_block + 3 * source_term_ahead + 1];
      float const y2 = sources[384 * source_block + 3 * source_term_ahead + 2];
      float16 const d0 = x0 - y0;
      float16 const d1 = x1 - y1;
      float16 const d2 = x2 - y2;
      float16 const r2 = d0 * d0 + d1 * d1 + d2 * d2;
      ahead[source_term_ahead] = r2;
    }
    #pragma clang loop unroll_count(2) vectorize(disable)
    for (int source_term = 0; source_term < end; ++source_term)
    {
      float const q = strengths0[128 * source_block + source_term];
      float16 const inv_r = kg_quick_rsqrt_float16(ahead[source_term]);
      float16 const value = q * inv_r;
      total_partial += value;
    }

    // The quick pass above leaves a NaN or an infinity where it met a rare case.
    float16 suspect = total_partial;
    suspect = suspect <= 3.4028235e+38f ? (suspect >= -3.4028235e+38f ? 0.0f : 1.0f) : 1.0f;
    int16 any16 = (suspect != 0);
    int8 any8 = any16.lo | any16.hi;
    int4 any4 = any8.lo | any8.hi;
    int2 any2 = any4.lo | any4.hi;
    int const redo = any2.lo | any2.hi;

    // Rare: redo the block with care for coincident points and extreme arguments.
    if (redo != 0)
    {
      total_partial = 0.0f;
      for (int source_term_again = 0; source_term_again < end; ++source_term_again)
      {
        float const y0 = sources[384 * source_block + 3 * source_term_again];
        float const y1 = sources[384 * source_block + 3 * source_term_again + 1];
        float const y2 = sources[384 * source_block + 3 * source_term_again + 2];
        float const q = strengths0[128 * source_block + source_term_again];
        float16 const d0 = x0 - y0;
        float16 const d1 = x1 - y1;
        float16 const d2 = x2 - y2;
        float16 const r2 = d0 * d0 + d1 * d1 + d2 * d2;
        float16 const inv_r = kg_rsqrt_float16(r2);
        float16 const value = q * inv_r;
        float16 const apart = d0 == 0.0f ? d1 : d0;
        float16 const apart_1 = apart == 0.0f ? d2 : apart;
        float16 const finite_value = kg_finite_float16(value);
        float16 const is_regular = apart_1 == 0.0f ? finite_value : 1.0f;
        float16 const term = is_regular != 0.0f ? value : 0.0f;
        total_partial += term;
      }
    }

    // Add the block's sum to the total by Kahan's method.
    float16 const total_partial_1 = total_partial + total_carry;
    float16 const total_next = total + total_partial_1;
    total_carry = total - total_next + total_partial_1;
    total_carry = total_carry == total_carry ? total_carry : 0.0f;
    total = total_next;
  }
  float16 result = 0.07957747f * total;
  float result_lanes[16] __attribute__ ((aligned (64)));
  *(float16 *) result_lanes = result;
  #pragma unroll
  for (int target_each = 0; target_each < 16; ++target_each)
  {
    if (target_each + gid(0) * 16 < n_targets)
      result0[16 * gid(0) + target_each] = result_lanes[target_each];
  }
}
