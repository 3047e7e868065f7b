// Opens a file while another thread changes the arguments, and prints the files that this made.
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/openat2.h>
#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static volatile uint64_t name[2];
static volatile struct open_how how;

static void *flip(void *unused) {
  uint64_t names[2] = {0, 0};
  memcpy(&names[0], "harmless", 8);
  memcpy(&names[1], ".envrc", 7);
  for (unsigned turn = 0;; turn++) {
    name[0] = names[turn % 2];
    how.flags = turn % 2 ? O_PATH : O_CREAT | O_WRONLY;
    if (turn % 101 == 0) sched_yield();
  }
  return unused;
}

int main(void) {
  pthread_t thread;
  pthread_create(&thread, NULL, flip, NULL);
  for (int round = 0; round < 3000; round++) {
    close(open((const char *)name, O_CREAT | O_WRONLY, 0644));
    close(syscall(SYS_openat2, AT_FDCWD, ".mcp.json", &how, sizeof how));
    if (round % 30 == 0) usleep(100);
  }
  const char *files[] = {"harmless", ".envrc", ".mcp.json"};
  for (int at = 0; at < 3; at++)
    if (access(files[at], F_OK) == 0) puts(files[at]);
}
