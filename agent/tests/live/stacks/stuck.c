/* A server with a thread that waits for ever inside a library, which is built with -DLIBRARY.
   Given a file that never answers, the server also leaves its own mmap_lock held for ever. */
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#define KEEP_FRAME __asm__ volatile("")

void take_latch(void);

#ifdef LIBRARY

__attribute__((noinline)) void wait_for_latch(void) { pause(); KEEP_FRAME; }
void take_latch(void) { wait_for_latch(); KEEP_FRAME; }

#else

static __attribute__((noinline)) void commit(void) { take_latch(); KEEP_FRAME; }
static void *serve(void *unused) { commit(); return unused; }

static void *touch(void *page) { return (void *)(long)*(volatile char *)page; }

int main(int count, char **words) {
    pthread_t thread;
    pthread_create(&thread, NULL, serve, NULL);
    puts("ready");
    fflush(stdout);
    if (count > 1) {
        int file = open(words[1], O_RDONLY);
        pthread_create(&thread, NULL, touch, mmap(NULL, 1, PROT_READ, MAP_PRIVATE, file, 0));
        /* To map a direct FUSE file, the kernel waits for its reads, with mmap_lock held. */
        for (;; usleep(1000)) munmap(mmap(NULL, 1, PROT_READ, MAP_PRIVATE, file, 0), 1);
    }
    pause();
}

#endif
