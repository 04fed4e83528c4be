/* The program and its libraries, as the dynamic loader knows them. Nothing here allocates. */
#include "modules.h"

#include <fcntl.h>
#include <link.h>
#include <sys/auxv.h>

static struct hidden_function libc_find_object __attribute__((section("hidden_functions"))) = {
	.name = "_dl_find_object",
};

bool modules_need_lock(void) { return !libc_find_object.address; }

static void *segment_start(const struct module *m, size_t i) { return (void *)(m->base + m->segments[i].p_vaddr); }

struct search {
	uintptr_t address;
	struct module *found;
};

static int examine(struct dl_phdr_info *info, size_t size, void *argument)
{
	(void)size;
	struct search *search = argument;
	struct module m = {info->dlpi_addr, info->dlpi_name, NULL, info->dlpi_phdr, info->dlpi_phnum};
	bool inside = false;
	for (size_t i = 0; i < m.segment_count; i++) {
		if (m.segments[i].p_type == PT_GNU_EH_FRAME)
			m.unwind_table = segment_start(&m, i);
		if (m.segments[i].p_type == PT_LOAD)
			inside |= search->address - (uintptr_t)segment_start(&m, i) < m.segments[i].p_memsz;
	}
	if (m.segments == (void *)getauxval(AT_PHDR))
		m.name = "";
	if (inside)
		*search->found = m;
	return inside;
}

bool find_module(uintptr_t address, struct module *m)
{
	int (*find_object)(void *, struct found_object *) = libc_find_object.address;
	if (!find_object)
		return dl_iterate_phdr(examine, &(struct search){address, m});
	struct found_object object;
	if (find_object((void *)address, &object) != 0)
		return false;
	*m = (struct module){object.link_map->l_addr, object.link_map->l_name, object.unwind_table, NULL, 0};
	const Elf64_Ehdr *header = object.start;
	if (!m->name[0]) { /* The program may have gaps, and then start is only that of a segment. */
		m->segments = (void *)getauxval(AT_PHDR);
		m->segment_count = getauxval(AT_PHNUM);
	} else if (memcmp(header->e_ident, ELFMAG, SELFMAG) == 0 && header->e_phoff == sizeof(*header)) {
		m->segments = (void *)(header + 1);
		m->segment_count = header->e_phnum;
	}
	return true;
}

/* Asking costs more than all the unwinding, so the first answer is kept. */
static size_t program_path(char *path, size_t size)
{
	static char kept[MAX_STACK];
	static atomic_size_t kept_length;
	static atomic_bool keeping;
	size_t length = kept_length;
	if (length >= size)
		return 0;
	if (length) {
		memcpy(path, kept, length);
		return length;
	}
	length = syscall(SYS_readlinkat, (long)AT_FDCWD, "/proc/thread-self/exe", path, size);
	if (length >= size) /* or an error */
		return 0;
	if (length <= sizeof(kept) && !atomic_exchange(&keeping, true)) {
		memcpy(kept, path, length);
		kept_length = length;
	}
	return length;
}

size_t module_path(const struct module *m, char *path, size_t size)
{
	if (!m->name[0])
		return program_path(path, size);
	long folder = m->name[0] == '/' ? 0 : syscall(SYS_getcwd, path, size - 1);
	if (folder < 0)
		return 0;
	if (folder)
		path[folder - 1] = '/';
	return join(path + folder, size - folder, m->name, NULL) ? strlen(path) : 0;
}

static size_t padded(size_t size, size_t alignment) { return (size + alignment - 1) & -alignment; }

size_t module_build_id(const struct module *m, const void **id)
{
	for (size_t i = 0; i < m->segment_count; i++) {
		if (m->segments[i].p_type != PT_NOTE)
			continue;
		const size_t alignment = m->segments[i].p_align == 8 ? 8 : 4, size = m->segments[i].p_memsz;
		for (size_t at = 0; at + sizeof(Elf64_Nhdr) <= size;) {
			const Elf64_Nhdr *note = (void *)((char *)segment_start(m, i) + at);
			size_t content = padded(sizeof(*note) + note->n_namesz, alignment);
			at += content + padded(note->n_descsz, alignment);
			if (at <= size && note->n_type == NT_GNU_BUILD_ID && note->n_namesz == sizeof(ELF_NOTE_GNU) &&
			    memcmp(note + 1, ELF_NOTE_GNU, sizeof(ELF_NOTE_GNU)) == 0) {
				*id = (char *)note + content;
				return note->n_descsz;
			}
		}
	}
	return 0;
}
