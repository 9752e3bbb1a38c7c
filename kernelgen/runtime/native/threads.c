/* Runs the groups of one launch on a pool of threads, and the work-items of a group as fibers.
 *
 * There are no headers, so that no C library need be installed. Linux and macOS, 64 bits.
 */

typedef struct { long opaque[16]; } mutex, condition;
struct timespec { long seconds, nanoseconds; };

void *malloc(unsigned long), *calloc(unsigned long, unsigned long), free(void *);
int clock_gettime(int, struct timespec *);
int pthread_create(void **, const void *, void *(*)(void *), void *), pthread_detach(void *);
int pthread_mutex_init(mutex *, const void *), pthread_cond_init(condition *, const void *);
int pthread_mutex_lock(mutex *), pthread_mutex_unlock(mutex *);
int pthread_cond_wait(condition *, mutex *), pthread_cond_signal(condition *);
int pthread_cond_broadcast(condition *);

#ifdef __APPLE__
#define CLOCK_MONOTONIC 6
#else
#define CLOCK_MONOTONIC 1
#endif

/* Times, in nanoseconds. */
enum {
  SPIN = 50000,       /* A thread polls for this long before it sleeps. */
  WORTH_HELP = 20000, /* A shorter launch is over before a sleeping thread has woken. */
  /* A thread takes about this much work at once. With less, threads meet in one huge page of a
   * new result, and the system clears that page once for each of them. */
  CHUNK = 2000000,
  SLICE = 250000000,  /* After this, a launch returns to Python, which then sees Ctrl-C. */
};

/* Bytes of stack. */
enum {
  SAFE_FRAME = 16384, /* Any thread has room for this. */
  MARGIN = 65536,     /* For the C library's functions, and for signal handlers. */
};

#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)
#define ADD(place, value) __atomic_fetch_add(&(place), value, __ATOMIC_ACQ_REL)
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

static long now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.seconds * 1000000000 + time.nanoseconds;
}

/* ---- What differs between processors ---- */

#if defined(__x86_64__)

#define SAVE \
  "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n" \
  "mov %rsp, (%rdi); mov %rsi, %rsp\n"
#define RESTORE "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret\n"
#define CALL "mov %rcx, %rdi; xor %ebp, %ebp; call *%rdx; ud2\n"
#define DEFAULT_MODE 0x1f80

static void relax(void) { __builtin_ia32_pause(); }

static long exchange_mode(long mode) {
  long before = __builtin_ia32_stmxcsr();
  __builtin_ia32_ldmxcsr(mode);
  return before;
}

#elif defined(__aarch64__)

#define REGISTERS(op) \
  op " x19, x20, [sp, #0]\n" op " x21, x22, [sp, #16]\n" op " x23, x24, [sp, #32]\n" \
  op " x25, x26, [sp, #48]\n" op " x27, x28, [sp, #64]\n" op " x29, x30, [sp, #80]\n" \
  op " d8, d9, [sp, #96]\n" op " d10, d11, [sp, #112]\n" op " d12, d13, [sp, #128]\n" \
  op " d14, d15, [sp, #144]\n"
#define SAVE "sub sp, sp, #160\n" REGISTERS("stp") "mov x9, sp\n str x9, [x0]\n mov sp, x1\n"
#define RESTORE REGISTERS("ldp") "add sp, sp, #160\n ret\n"
#define CALL "mov x0, x3\n mov x29, xzr\n blr x2\n brk #0\n"
#define DEFAULT_MODE 0

static void relax(void) { __asm__ volatile("yield"); }

static long exchange_mode(long mode) {
  long before;
  __asm__ volatile("mrs %0, fpcr\n msr fpcr, %1" : "=&r"(before) : "r"(mode) : "memory");
  return before;
}

#endif

/* ---- One group ---- */

/* As in source.py. */
struct item {
  long group[3], thread[3];
  void *shared;
  void (*barrier)(struct item *);
};

/* As in backend.py. */
struct stage {
  /* With barriers it runs one work-item, and without them `count` whole groups along axis 0. */
  void (*entry)(const long *arguments, struct item *, long count);
  long has_barriers, threads[3], shared_bytes, frame_bytes;
  /* The sizes of the last launch, if that was too short to be worth help. */
  long short_sizes;
};

/* As in backend.py. */
struct call {
  long sizes; /* A hash of the integer arguments. */
  long groups[3];
  long arguments[];
};

struct job {
  const struct stage *stage;
  const struct call *call;
  long total, threads, slowest_chunk, is_stopped;
  _Alignas(128) long next;
};

struct fiber {
  struct item item;
  const struct job *job;
  long count;
  /* Where each side's registers are saved. `own` is null once the fiber has ended. */
  void *own, *scheduler;
};

/* Both save the caller's registers on its stack, and that stack's pointer in *from. */
__attribute__((naked, noinline)) static void resume(void **from, void *to) {
  __asm__(SAVE RESTORE);
}
__attribute__((naked, noinline)) static void begin(
    void **from, void *top, void (*body)(struct fiber *), struct fiber *fiber) {
  __asm__(SAVE CALL);
}

static void barrier(struct item *item) {
  struct fiber *fiber = (struct fiber *) item;
  resume(&fiber->own, fiber->scheduler);
}

static void fiber_body(struct fiber *fiber) {
  void *unused;
  fiber->job->stage->entry(fiber->job->call->arguments, &fiber->item, fiber->count);
  fiber->own = 0;
  resume(&unused, fiber->scheduler);
}

/* One thread's fibers with their stacks, and the local memory that they share. */
struct arena {
  void *memory;
  long count, stack_bytes;
  struct fiber *fibers;
  char *shared, *stacks;
};

static long aligned(long bytes) { return (bytes + 127) & -128L; }

/* A kernel with large private arrays gets a fiber too, for a stack that is sure to hold them. */
static int allocate(struct arena *arena, const struct stage *stage) {
  const long *threads = stage->threads;
  long count = stage->has_barriers ? threads[0] * threads[1] * threads[2]
                                   : stage->frame_bytes > SAFE_FRAME;
  /* An odd number of lines, so that the stacks do not all fall in one set of the cache. */
  long stack_bytes = aligned(stage->frame_bytes + MARGIN) | 128;
  *arena = (struct arena) {.count = count, .stack_bytes = stack_bytes};
  if (!count) return 1;
  long records = aligned(count * sizeof(struct fiber)), shared = aligned(stage->shared_bytes);
  arena->memory = malloc(128 + records + shared + count * arena->stack_bytes);
  if (!arena->memory) return 0;
  arena->fibers = (struct fiber *) aligned((long) arena->memory);
  arena->shared = (char *) arena->fibers + records;
  arena->stacks = arena->shared + shared;
  return 1;
}

/* Each round takes every work-item to its next barrier. */
static void run_fibers(const struct job *job, struct arena *arena, struct item item, long count) {
  const long *threads = job->stage->threads;
  long waiting = 0;
  for (long k = 0; k < arena->count; ++k) {
    struct fiber *fiber = &arena->fibers[k];
    item.thread[0] = k % threads[0];
    item.thread[1] = k / threads[0] % threads[1];
    item.thread[2] = k / threads[0] / threads[1];
    *fiber = (struct fiber) {.item = item, .job = job, .count = count};
    begin(&fiber->scheduler, arena->stacks + (k + 1) * arena->stack_bytes, fiber_body, fiber);
    waiting += fiber->own != 0;
  }
  while (waiting)
    for (struct fiber *fiber = arena->fibers; fiber < arena->fibers + arena->count; ++fiber)
      if (fiber->own) {
        resume(&fiber->scheduler, fiber->own);
        waiting -= !fiber->own;
      }
}

static void run_groups(const struct job *job, struct arena *arena, long first, long end) {
  const long *groups = job->call->groups;
  for (long count; first < end; first += count) {
    long row = first / groups[0], column = first % groups[0];
    struct item item = {{column, row % groups[1], row / groups[1]}, {0}, arena->shared, barrier};
    count = job->stage->has_barriers ? 1 : MIN(end - first, groups[0] - column);
    if (arena->count)
      run_fibers(job, arena, item, count);
    else
      job->stage->entry(job->call->arguments, &item, count);
  }
}

/* ---- The pool ---- */

struct pool {
  mutex lock;
  condition posted, left;
  long threads, started, helpers;
  /* Whether a launch has the workers. Launches from other threads meanwhile work alone. */
  long is_taken;
  struct job *job;
  long jobs_posted;
};

/* Run one chunk of groups, and adapt its size. Return the time, or 0 if there are none left. */
static long run_chunk(struct job *job, struct arena *arena, long *size, long start) {
  /* Cheap groups may be followed by dear ones, so no chunk is a large share of the whole. */
  long most = MIN(job->total / 32, (job->total - LOAD(job->next)) / 2) / job->threads;
  *size = MAX(MIN(*size, most), 1);
  if (LOAD(job->is_stopped)) return 0;
  long first = ADD(job->next, *size);
  if (first >= job->total) return 0;
  run_groups(job, arena, first, MIN(first + *size, job->total));
  long end = now(), spent = end - start;
  if (spent > LOAD(job->slowest_chunk)) STORE(job->slowest_chunk, spent);
  *size = spent < CHUNK ? *size * 4 : spent > 8 * CHUNK ? *size / 2 : *size;
  return end;
}

static void help(struct job *job) {
  struct arena arena;
  if (!allocate(&arena, job->stage)) return;
  for (long size = 1, time = now(); time;) time = run_chunk(job, &arena, &size, time);
  free(arena.memory);
}

static void *worker(void *argument) {
  struct pool *pool = argument;
  exchange_mode(DEFAULT_MODE);
  for (long seen = 0;;) {
    for (long end = now() + SPIN; LOAD(pool->jobs_posted) == seen && now() < end;) relax();
    pthread_mutex_lock(&pool->lock);
    while (pool->jobs_posted == seen) pthread_cond_wait(&pool->posted, &pool->lock);
    seen = pool->jobs_posted;
    struct job *job = pool->job;
    if (job) ADD(pool->helpers, 1);
    pthread_mutex_unlock(&pool->lock);
    if (!job) continue;
    help(job);
    pthread_mutex_lock(&pool->lock);
    if (ADD(pool->helpers, -1) == 1) pthread_cond_signal(&pool->left);
    pthread_mutex_unlock(&pool->lock);
  }
}

static int post(struct pool *pool, struct job *job) {
  long wanted = MIN(pool->threads, job->total - LOAD(job->next)) - 1;
  if (wanted < 1 || __atomic_exchange_n(&pool->is_taken, 1, __ATOMIC_ACQUIRE)) return 0;
  pthread_mutex_lock(&pool->lock);
  pool->job = job;
  ADD(pool->jobs_posted, 1);
  pthread_mutex_unlock(&pool->lock);
  if (wanted >= pool->started)
    pthread_cond_broadcast(&pool->posted);
  else
    for (long k = 0; k < wanted; ++k) pthread_cond_signal(&pool->posted);
  /* Where the system refuses a thread, the others do its share. */
  for (void *thread; pool->started < wanted && !pthread_create(&thread, 0, worker, pool);) {
    pthread_detach(thread);
    ++pool->started;
  }
  return 1;
}

/* Only the workers that have joined are waited for, and not those that are still waking. */
static void withdraw(struct pool *pool) {
  pthread_mutex_lock(&pool->lock);
  pool->job = 0;
  pthread_mutex_unlock(&pool->lock);
  for (long end = now() + 4 * SPIN; LOAD(pool->helpers) && now() < end;) relax();
  if (LOAD(pool->helpers)) {
    pthread_mutex_lock(&pool->lock);
    while (LOAD(pool->helpers)) pthread_cond_wait(&pool->left, &pool->lock);
    pthread_mutex_unlock(&pool->lock);
  }
  STORE(pool->is_taken, 0);
}

/* A pool of so many threads, the caller's included. They start when they are first needed. */
struct pool *kg_new_pool(long threads) {
  struct pool *pool = calloc(1, sizeof *pool);
  if (!pool) return 0;
  pthread_mutex_init(&pool->lock, 0);
  pthread_cond_init(&pool->posted, 0);
  pthread_cond_init(&pool->left, 0);
  pool->threads = threads;
  return pool;
}

/* Run the groups from `first` on. Return 0 once all are done, -1 if memory is lacking, and
 * otherwise the group to go on with. No thread touches the arrays after the return. */
long kg_launch(struct pool *pool, struct stage *stage, const struct call *call, long first) {
  long total = call->groups[0] * call->groups[1] * call->groups[2];
  struct job job = {stage, call, total, pool->threads, .next = first};
  struct arena arena;
  if (!allocate(&arena, stage)) return -1;
  /* The caller may flush subnormals, and a result must not depend on which thread computed it. */
  long mode = exchange_mode(DEFAULT_MODE);

  long start = now(), last = start, size = 1;
  int was_short = LOAD(stage->short_sizes) == call->sizes, is_posted = 0;
  for (long time = start; time; time = run_chunk(&job, &arena, &size, time)) {
    last = time;
    if (!is_posted && (!was_short || time - start > WORTH_HELP)) is_posted = post(pool, &job);
    /* A stop idles the threads for up to one chunk, which should be a small share of a slice. */
    long slice = MIN(MAX(16 * LOAD(job.slowest_chunk), SLICE), 4L * SLICE);
    if (time - start > slice) STORE(job.is_stopped, 1);
  }
  if (is_posted) withdraw(pool);
  STORE(stage->short_sizes, (is_posted ? now() : last) - start < WORTH_HELP ? call->sizes : 0);

  exchange_mode(mode);
  free(arena.memory);
  return job.next < total ? job.next : 0;
}
