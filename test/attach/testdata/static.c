/* Looks for devices where a statically linked libibverbs does. */
#include <unistd.h>

int main(void) { return access("/sys/class/infiniband_verbs", F_OK) != 0; }
