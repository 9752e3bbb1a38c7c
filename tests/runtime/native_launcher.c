/* Runs one stage under an emulator. Reads a message, and writes its memory back when done.
 *
 * The message is words: the stage's index, `struct stage`, the number of words in `struct call`,
 * a mask of those that are offsets into the memory, `struct call`, and at word 256 the memory.
 */

long read(int, void *, unsigned long), write(int, const void *, unsigned long);
void *dlopen(const char *, int), *dlsym(void *, const char *), _exit(int);
enum { RTLD_NOW = 2 };

static _Alignas(128) long message[1 << 22];

void _start(void) {
  long size = 0, first = 0, *stage = message + 1, *call = message + 11;
  char *memory = (char *) (message + 256), *end;
  for (long got; (got = read(0, (char *) message + size, sizeof message - size)) > 0;) size += got;

  void *threads = dlopen("./threads.so", RTLD_NOW), *kernel = dlopen("./kernel.so", RTLD_NOW);
  if (!threads || !kernel) _exit(2);
  void *(*new_pool)(long) = dlsym(threads, "kg_new_pool");
  long (*launch)(void *, long *, long *, long) = dlsym(threads, "kg_launch");
  const long *needs = dlsym(kernel, message[0] ? "kg_needs_1" : "kg_needs_0");
  stage[0] = (long) dlsym(kernel, message[0] ? "kg_entry_1" : "kg_entry_0");
  stage[1] = needs[0];
  stage[5] = needs[1];
  for (long k = 0; k < message[9]; ++k)
    if (message[10] >> k & 1) call[k] += (long) memory;

  void *pool = new_pool(3);
  while ((first = launch(pool, stage, call, first)) > 0);
  for (end = (char *) message + size; memory < end;) memory += write(1, memory, end - memory);
  _exit(first);
}
