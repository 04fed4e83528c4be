/* Prints each SIGINT that it receives, until SIGTERM. */
#include <signal.h>
#include <stdio.h>

int main(void)
{
	sigset_t set;
	sigemptyset(&set);
	sigaddset(&set, SIGINT);
	sigaddset(&set, SIGTERM);
	sigprocmask(SIG_BLOCK, &set, NULL);
	setlinebuf(stdout);
	puts("ready");
	int count = 0;
	for (int signal; !sigwait(&set, &signal) && signal == SIGINT;)
		printf("interrupt %d\n", ++count);
	printf("%d in all\n", count);
	return 0;
}
