// The arena that holds one call's memory and handles, as a stack of blocks.

#ifndef OUTBOUND_ARENA_H
#define OUTBOUND_ARENA_H

#include <outbound.h>

/// The first member of every object that wraps a WIT resource.
typedef struct {
  /// 0 once the handle is consumed.
  uint32_t id;
  /// A function pointer, so that only the drop imports of resources in use get linked.
  void (*drop)(uint32_t id);
  /// Memory from `malloc` that is freed with the handle.
  void *owned;
} obi_handle;

/// Allocates `size` uninitialised bytes, followed by a NUL.
char *obi_buffer(size_t size);
char *obi_copy(const char *data, size_t size);
/// Like `realloc`, but crashes instead of returning NULL.
void *obi_resize(void *memory, size_t size);
/// Removes the newest block from the arena. The caller must `free` the result.
void *obi_detach_newest(void);
/// Makes `top` the current arena, and returns the previous one.
ob_checkpoint obi_swap_arena(ob_checkpoint top);

void *obi_adopt(uint32_t id, void (*drop)(uint32_t id));
uint32_t obi_borrow(const void *handle);
uint32_t obi_take(void *handle);
/// Drops every handle, but does not free the memory.
void obi_drop_handles(void);

#endif
