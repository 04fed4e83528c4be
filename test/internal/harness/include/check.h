/* What the C programs of the tests share: a check, and the choice of a case by its name. */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : give_up(#condition, __FILE__, __LINE__))

/* It runs no exit handlers, since a forked child may be the one that fails. */
static inline _Noreturn void give_up(const char *condition, const char *file, int line)
{
	fprintf(stderr, "%s:%d: %s does not hold (errno: %m)\n", file, line, condition);
	fflush(stdout);
	_exit(1);
}

static inline void await_success(pid_t child)
{
	int status;
	CHECK(child > 0 && waitpid(child, &status, 0) == child && status == 0);
}

struct named_case {
	const char *name;
	void (*run)(void);
};

#define CASE(function) {#function, function}

/* Runs the one of the listed cases that has the name. */
#define RUN_CASE(name, ...) run_case(name, (struct named_case[]){__VA_ARGS__, {0}})

static inline void run_case(const char *name, const struct named_case *c)
{
	while (c->name && strcmp(c->name, name))
		c++;
	CHECK(c->name);
	c->run();
}
