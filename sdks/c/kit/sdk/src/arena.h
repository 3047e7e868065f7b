// The memory and handles of a call: a stack of blocks, each with what must be done at its end.

#ifndef OUTBOUND_ARENA_H
#define OUTBOUND_ARENA_H

#include <outbound.h>

/// The start of every object that stands for one of the host's.
typedef struct {
  /// 0 once it is used up.
  uint32_t id;
  /// A pointer, so that only the imports of resources that are in use get linked.
  void (*drop)(uint32_t id);
  /// Memory from `malloc` that ends with the handle.
  void *owned;
} obi_handle;

/// `size` bytes that are not zeroed, and a NUL.
char *obi_buffer(size_t size);
char *obi_copy(const char *data, size_t size);
/// `realloc` that is never NULL.
void *obi_resize(void *memory, size_t size);
/// Takes the newest block out of the arena, and returns what to `free`.
void *obi_detach_newest(void);
/// Makes `top` the arena, and returns what was.
ob_checkpoint obi_swap_arena(ob_checkpoint top);

void *obi_adopt(uint32_t id, void (*drop)(uint32_t id));
uint32_t obi_borrow(const void *handle);
uint32_t obi_take(void *handle);
/// Drops every handle, and leaves the memory.
void obi_drop_handles(void);

#endif
