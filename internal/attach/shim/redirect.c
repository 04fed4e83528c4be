/* Makes a function of libc jump to one of ours, by replacing its first instruction. */
#include "shim.h"

#include <fcntl.h>
#include <sys/mman.h>

/* More than any library's jump takes. */
enum { ENTRY_BYTES = 24 };

/* A word of code that one store replaces, so that no thread sees half of it. */
struct patch {
	size_t offset;
	uint64_t word;
};

static uint64_t word_at(const uint8_t *code)
{
	uint64_t word;
	memcpy(&word, code, sizeof(word));
	return word;
}

#if defined(__x86_64__)

/* The length of an endbr64, which must stay. */
static size_t landing_pad(const uint8_t *code) { return (uint32_t)word_at(code) == 0xfa1e0ff3 ? 4 : 0; }

static bool make_jump(const uint8_t *entry, const uint8_t *to, struct patch *patch)
{
	enum { JMP = 0xe9, JMP_BYTES = 5 };
	patch->offset = landing_pad(entry);
	int64_t distance = to - (entry + patch->offset + JMP_BYTES);
	uint64_t kept = word_at(entry + patch->offset) & UINT64_MAX << 8 * JMP_BYTES;
	patch->word = kept | (uint64_t)(uint32_t)distance << 8 | JMP;
	return distance == (int32_t)distance;
}

/* Knows "jmp TARGET", and "movabs $TARGET, %rax" or "%r11" with a jump to that register. */
static void *jump_target(const uint8_t *entry)
{
	const uint8_t *code = entry + landing_pad(entry);
	if (code[0] == 0xe9)
		return (void *)(code + 5 + (int32_t)word_at(code + 1));
	bool by_rax = !memcmp(code, "\x48\xb8", 2) && !memcmp(code + 10, "\xff\xe0", 2);
	bool by_r11 = !memcmp(code, "\x49\xbb", 2) && !memcmp(code + 10, "\x41\xff\xe3", 3);
	return by_rax || by_r11 ? (void *)word_at(code + 2) : NULL;
}

long kernel_call(long number, long a, long b, long c, long d, long e, long f)
{
	register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
	__asm__ volatile("syscall"
			 : "+a"(number)
			 : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
			 : "rcx", "r11", "memory");
	return number;
}

#elif defined(__aarch64__)

enum { B = 0x14000000, REACH = 1 << 27 };

/* The length of a "bti c", which must stay. */
static size_t landing_pad(const uint8_t *code) { return (uint32_t)word_at(code) == 0xd503245f ? 4 : 0; }

static bool make_jump(const uint8_t *entry, const uint8_t *to, struct patch *patch)
{
	size_t pad = landing_pad(entry);
	int64_t distance = to - (entry + pad);
	uint64_t jump = B | (uint64_t)(distance & (2 * REACH - 1)) >> 2;
	patch->offset = 0;
	patch->word = (word_at(entry) & ~((uint64_t)UINT32_MAX << 8 * pad)) | jump << 8 * pad;
	return -REACH <= distance && distance < REACH && (uintptr_t)entry % sizeof(patch->word) == 0;
}

/* Knows only "b TARGET", which is ours. Other libraries' functions are left to them. */
static void *jump_target(const uint8_t *entry)
{
	const uint8_t *code = entry + landing_pad(entry);
	uint32_t instruction = word_at(code);
	return instruction >> 26 == B >> 26 ? (void *)(code + ((int32_t)(instruction << 6) >> 4)) : NULL;
}

long kernel_call(long number, long a, long b, long c, long d, long e, long f)
{
	register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b, x2 __asm__("x2") = c;
	register long x3 __asm__("x3") = d, x4 __asm__("x4") = e, x5 __asm__("x5") = f;
	__asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5) : "memory");
	return x0;
}

#else
#error "rxed runs on amd64 and arm64"
#endif

/* libc's code has the same offset in its file as in memory. */
static bool is_as_in_file(const uint8_t *entry)
{
	Dl_info library;
	uint8_t original[ENTRY_BYTES];
	int fd = dladdr(entry, &library) ? raw_open(library.dli_fname, O_RDONLY) : -1;
	if (fd < 0)
		return false;
	long length = syscall(SYS_pread64, fd, original, sizeof(original), entry - (const uint8_t *)library.dli_fbase);
	raw_close(fd);
	return length == sizeof(original) && !memcmp(original, entry, sizeof(original));
}

static bool protect(uint8_t *entry, long protection)
{
	uintptr_t start = (uintptr_t)entry & -(uintptr_t)getpagesize();
	return syscall(SYS_mprotect, start, (uintptr_t)entry + ENTRY_BYTES - start, protection) == 0;
}

void redirect(void *function, void *replacement, void **previous)
{
	uint8_t *entry = function;
	struct patch patch;
	if (!entry || !make_jump(entry, replacement, &patch))
		return;
	/* What else has changed it, such as a debugger's breakpoint, must not be lost. */
	if (!is_as_in_file(entry)) {
		if (!previous)
			return;
		*previous = jump_target(entry);
		if (!*previous)
			return;
	}
	if (!protect(entry, PROT_READ | PROT_WRITE | PROT_EXEC))
		return;
	__atomic_store_n((uint64_t *)(entry + patch.offset), patch.word, __ATOMIC_SEQ_CST);
	__builtin___clear_cache((char *)entry, (char *)entry + ENTRY_BYTES);
	protect(entry, PROT_READ | PROT_EXEC);
}

void *find_glibc(void ***current_break)
{
	/* A program may have a copy of the variable, which is then the one in use. musl has none, and is left alone. */
	*current_break = dlsym(RTLD_DEFAULT, "__curbrk");
	return *current_break ? dlopen("libc.so.6", RTLD_LAZY | RTLD_NOLOAD) : NULL;
}
