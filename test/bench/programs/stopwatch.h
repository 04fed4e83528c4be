/*
 * Times a step both in seconds and in system calls that do nothing. A virtual
 * machine's speed swings by half within a run, which the second unit follows.
 */
#pragma once

#include "bench.h"

struct stopwatch {
	double start, seconds, calls;
};

static inline double empty_call(void)
{
	enum { TRIES = 3, CALLS = 8 };
	double least = 1;
	for (int try = 0; try < TRIES; try++) {
		double start = now();
		for (int i = 0; i < CALLS; i++)
			getppid();
		double took = (now() - start) / CALLS;
		least = took < least ? took : least;
	}
	return least;
}

static inline struct stopwatch started(void) { return (struct stopwatch){.start = now()}; }

static inline void lap(struct stopwatch *w)
{
	double took = now() - w->start;
	w->seconds += took;
	w->calls += took / empty_call();
	w->start = now();
}

/* Call this often during a long step. */
static inline void keep_pace(struct stopwatch *w)
{
	const double longest_lap = 0.002;
	if (now() - w->start > longest_lap)
		lap(w);
}

/* Prints the name of a step, and its time for one object in microseconds and in calls. */
static inline void print_step(const char *name, const struct stopwatch *w, long objects)
{
	printf("%s %f %f\n", name, w->seconds * 1e6 / objects, w->calls / objects);
}

static inline void finish(const char *name, struct stopwatch *w, long objects)
{
	lap(w);
	print_step(name, w, objects);
	*w = started();
}
