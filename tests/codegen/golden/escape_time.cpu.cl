/* result is the first n with |z_n| > radius, or max_iter, where
 *
 *     z_0 = 0,  z_(n+1) = c + z**2 at z = z_n
 *
 * c is each of the points.
 *
 * Arrays are contiguous, in C order. A complex one has a last axis of 2, for re and im.
 *
 * Launch escape_time with
 *   radius    float64               an orbit beyond it has escaped
 *   n_points  int32
 *   result    int32[n_points]       output
 *   points    float64[n_points, 2]  c for each result
 *   max_iter  int32
 *   n_leaps   int32                 max_iter // 8, the blocks of steps between tests for the exit
 * on ((n_points + 15) // 16) groups of (1) work-items.
 * The local size is that of a group, and the global size the product of the two.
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

__kernel void __attribute__ ((reqd_work_group_size(1, 1, 1))) escape_time(
    double const radius,
    int const n_points,
    __global int *__restrict__ result,
    __global double const *__restrict__ points,
    int const max_iter,
    int const n_leaps)
{
  double const radius_squared = radius * radius;
  double const room = radius_squared - radius;
  double const allowed = room >= 0.0 ? room * room : -1.0;
  double c_im_lanes[16] __attribute__ ((aligned (128)));
  double c_re_lanes[16] __attribute__ ((aligned (128)));
  #pragma unroll
  for (int point_each = 0; point_each < 16; ++point_each)
  {
    int const clamped = point_each + gid(0) * 16 < n_points
        ? point_each + gid(0) * 16
        : n_points - 1;
    c_re_lanes[point_each] = points[2 * clamped];
    c_im_lanes[point_each] = points[2 * clamped + 1];
  }
  double16 const c_im = *(double16 *) c_im_lanes;
  double16 const c_re = *(double16 *) c_re_lanes;
  double16 z_re = 0.0;
  double16 z_im = 0.0;
  long16 count = (long) (0);
  double16 const need = c_re * c_re + c_im * c_im;
  long16 const no_return = need <= allowed ? 1l : 0l;

  // Blocks of 8 unchecked steps, until one ends outside.
  for (int block = 0; block < n_leaps; ++block)
  {
    double16 trial_re = z_re;
    double16 trial_im = z_im;
    #pragma unroll
    for (int step = 0; step < 8; ++step)
    {
      double16 const old_trial_re = trial_re;
      trial_re = c_re + old_trial_re * old_trial_re - trial_im * trial_im;
      trial_im = c_im + 2.0 * old_trial_re * trial_im;
    }
    double16 const z_abs2 = trial_re * trial_re + trial_im * trial_im;
    long16 accepted = z_abs2 <= radius_squared ? no_return : 0l;
    long16 any16 = (accepted != 0);
    long8 any8 = any16.lo | any16.hi;
    long4 any4 = any8.lo | any8.hi;
    long2 any2 = any4.lo | any4.hi;
    int going = any2.lo | any2.hi;
    if (!going) break;
    count += 8 * accepted;
    z_re = accepted != 0 ? trial_re : z_re;
    z_im = accepted != 0 ? trial_im : z_im;
  }
  long16 running = (long) (1);

  // Single steps, each with its test for escape.
  for (int step = 0; step < max_iter; ++step)
  {
    double16 const old_z_re = z_re;
    double16 const z_re_squared = old_z_re * old_z_re;
    double16 const z_im_squared = z_im * z_im;
    double16 const z_abs2 = z_re_squared + z_im_squared;
    running = z_abs2 <= radius_squared ? (count < max_iter ? running : 0l) : 0l;
    long16 any16 = (running != 0);
    long8 any8 = any16.lo | any16.hi;
    long4 any4 = any8.lo | any8.hi;
    long2 any2 = any4.lo | any4.hi;
    int going_0 = any2.lo | any2.hi;
    if (!going_0) break;
    count += running;
    z_re = z_re_squared - z_im_squared + c_re;
    z_im = c_im + 2.0 * old_z_re * z_im;
  }
  long count_lanes[16] __attribute__ ((aligned (128)));
  *(long16 *) count_lanes = count;
  #pragma unroll
  for (int point_each = 0; point_each < 16; ++point_each)
  {
    if (point_each + gid(0) * 16 < n_points)
      result[16 * gid(0) + point_each] = (int) (count_lanes[point_each]);
  }
}
