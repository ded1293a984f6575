/* Sleeps at the end of a known chain of calls, of which one has a C++ name. */
#include <unistd.h>

#define KEEP_FRAME __asm__ volatile("")

__attribute__((noinline)) void rest(void) {
    /* Uses the register for something else, as code without frame pointers is free to. */
#if defined(CLOBBER) && defined(__x86_64__)
    __asm__ volatile("mov $8, %%ebp" ::: "rbp");
#elif defined(CLOBBER) && defined(__aarch64__)
    __asm__ volatile("mov x29, #8" ::: "x29");
#endif
    usleep(400000);
    KEEP_FRAME;
}

void scan(void) __asm__("_ZN6engine4scanEv");
__attribute__((noinline)) void scan(void) {
    rest();
    KEEP_FRAME;
}

int main(void) {
    scan();
    KEEP_FRAME;
    return 0;
}
