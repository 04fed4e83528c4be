/* Before glibc 2.36, dlsym(RTLD_NEXT) finds libibverbs' oldest ibv_open_device. Here that is the first on any glibc. */
#include <stdlib.h>

void ibv_open_device(void) { abort(); }
