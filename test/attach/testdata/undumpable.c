/* Preloaded, this puts a program's memory out of the daemon's reach. */
#include <sys/prctl.h>

__attribute__((constructor)) static void hide(void) { prctl(PR_SET_DUMPABLE, 0, 0, 0, 0); }
