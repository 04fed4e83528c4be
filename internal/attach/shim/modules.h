/* What stack.c needs to know of the program and its libraries. */
#pragma once

#include "shim.h"

#include <elf.h>

struct module {
	/* What was added to the addresses in its file. */
	uintptr_t base;
	/* Empty for the program. */
	const char *name;
	const void *unwind_table;
	const Elf64_Phdr *segments;
	size_t segment_count;
};

/* glibc's struct dl_find_object, which its headers have only from 2.35 on. */
struct found_object {
	uint64_t flags;
	void *start, *end;
	struct link_map *link_map;
	const void *unwind_table;
	uint64_t reserved[7];
};

/* Whether find_module takes the loader's lock, as it must without _dl_find_object. */
bool modules_need_lock(void);
bool find_module(uintptr_t address, struct module *module);
/* These return a length, or 0 for what is unknown or does not fit. */
size_t module_path(const struct module *module, char *path, size_t size);
size_t module_build_id(const struct module *module, const void **id);
