#include "arena.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

struct ob_block {
  struct ob_block *older;
  bool is_handle;
  alignas(max_align_t) char data[];
};

static struct ob_block *newest;

void *obi_resize(void *memory, size_t size) {
  void *resized = realloc(memory, size);
  if (!resized)
    OB_PANIC("out of memory");
  return resized;
}

char *obi_buffer(size_t size) {
  if (size >= SIZE_MAX - sizeof(struct ob_block))
    OB_PANIC("out of memory");
  struct ob_block *block = obi_resize(NULL, sizeof *block + size + 1);
  block->older = newest;
  block->is_handle = false;
  block->data[size] = '\0';
  newest = block;
  return block->data;
}

char *obi_copy(const char *data, size_t size) {
  return memcpy(obi_buffer(size), data, size);
}

void *ob_alloc(size_t size) {
  return memset(obi_buffer(size), 0, size);
}

/// The server allocates returned strings and lists here, so each is in the arena and ends in a NUL.
__attribute__((export_name("cabi_realloc"))) void *obi_realloc(const void *old, size_t old_size,
                                                               size_t alignment, size_t size) {
  (void)alignment;
  char *data = obi_buffer(size);
  return old_size ? memcpy(data, old, old_size < size ? old_size : size) : data;
}

void *obi_detach_newest(void) {
  struct ob_block *block = newest;
  newest = block->older;
  return block;
}

ob_checkpoint obi_swap_arena(ob_checkpoint top) {
  ob_checkpoint was = newest;
  newest = top;
  return was;
}

ob_checkpoint ob_mark(void) {
  return newest;
}

void ob_release(ob_checkpoint mark) {
  while (newest != mark) {
    if (!newest)
      OB_PANIC("the mark was already released");
    if (newest->is_handle)
      ob_drop(newest->data);
    free(obi_detach_newest());
  }
}

void *obi_adopt(uint32_t id, void (*drop)(uint32_t id)) {
  obi_handle *handle = (obi_handle *)obi_buffer(sizeof *handle);
  *handle = (obi_handle){.id = id, .drop = drop};
  newest->is_handle = true;
  return handle;
}

uint32_t obi_borrow(const void *handle) {
  if (!handle)
    OB_PANIC("a handle is NULL");
  uint32_t id = ((const obi_handle *)handle)->id;
  if (!id)
    OB_PANIC("a handle was used after it was passed on or dropped");
  return id;
}

uint32_t obi_take(void *handle) {
  uint32_t id = obi_borrow(handle);
  ((obi_handle *)handle)->id = 0;
  return id;
}

void ob_drop(void *handle) {
  obi_handle *held = handle;
  if (!held)
    return;
  if (held->id)
    held->drop(obi_take(held));
  free(held->owned);
  held->owned = NULL;
}

void obi_drop_handles(void) {
  for (struct ob_block *block = newest; block; block = block->older)
    if (block->is_handle)
      ob_drop(block->data);
}
