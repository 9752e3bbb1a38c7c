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
 * on a grid of ((n_points + 127) // 128) blocks of (128) threads.
 */
#define bIdx(N) ((int) blockIdx.N)
#define tIdx(N) ((int) threadIdx.N)

extern "C" __global__ void __launch_bounds__(128) escape_time(
    double const radius,
    int const n_points,
    int *__restrict__ result,
    double const *__restrict__ points,
    int const max_iter,
    int const n_leaps)
{
  double const radius_squared = radius * radius;
  double const room = radius_squared - radius;
  double const allowed = room >= 0.0 ? room * room : -1.0;
  int const clamped = tIdx(x) + bIdx(x) * 128 < n_points
      ? tIdx(x) + bIdx(x) * 128
      : n_points - 1;
  double const c_re = points[2 * clamped];
  double const c_im = points[2 * clamped + 1];
  double z_re = 0.0;
  double z_im = 0.0;
  int count = 0;
  double const need = c_re * c_re + c_im * c_im;
  int const no_return = need <= allowed ? 1 : 0;

  // Blocks of 8 unchecked steps, until one ends outside.
  for (int block = 0; block < n_leaps; ++block)
  {
    double trial_re = z_re;
    double trial_im = z_im;
    #pragma unroll
    for (int step = 0; step < 8; ++step)
    {
      double const old_trial_re = trial_re;
      trial_re = c_re + old_trial_re * old_trial_re - trial_im * trial_im;
      trial_im = c_im + 2.0 * old_trial_re * trial_im;
    }
    double const z_abs2 = trial_re * trial_re + trial_im * trial_im;
    int const accepted = z_abs2 <= radius_squared ? no_return : 0;
    int going = (accepted != 0);
    if (!going) break;
    count += 8 * accepted;
    z_re = accepted != 0 ? trial_re : z_re;
    z_im = accepted != 0 ? trial_im : z_im;
  }
  int running = 1;

  // Single steps, each with its test for escape.
  for (int step = 0; step < max_iter; ++step)
  {
    double const old_z_re = z_re;
    double const z_re_squared = old_z_re * old_z_re;
    double const z_im_squared = z_im * z_im;
    double const z_abs2 = z_re_squared + z_im_squared;
    running = z_abs2 <= radius_squared ? (count < max_iter ? running : 0) : 0;
    int going_0 = (running != 0);
    if (!going_0) break;
    count += running;
    z_re = z_re_squared - z_im_squared + c_re;
    z_im = c_im + 2.0 * old_z_re * z_im;
  }
  if (tIdx(x) + bIdx(x) * 128 < n_points)
    result[128 * bIdx(x) + tIdx(x)] = count;
}
