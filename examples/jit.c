/* A tiny JIT that marks its methods for cqct, on x86-64, ARM, AArch64 and RISC-V.
 * It compiles Queue.run, which calls Queue.second, in which Node.next is inlined.
 * The queue is one node short, so Node.next follows a null pointer:
 *
 *     clang --target=aarch64-linux-gnu -fuse-ld=lld -g examples/jit.c -o jit
 *     cqct triage --methods method_id.txt -- ./jit
 */
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

static unsigned char *at;

static void put(const void *bytes, size_t n) { at = (unsigned char *)memcpy(at, bytes, n) + n; }
static void word(uint32_t w) { put(&w, 4); }

/* Each ISA has: enter, which makes a frame and then loads the ID into a scratch register;
 * follow, which replaces the first argument by what it points at; call; and leave. */
#if defined __x86_64__
static void enter(uint32_t id) { put("\x48\x83\xec\x18\x41\xbb", 6); word(id); } /* sub $24,%rsp; mov $id,%r11d */
static void follow(void) { put("\x48\x8b\x3f", 3); }
static void call(unsigned char *to) { put("\xe8", 1); word(to - at - 4); }
static void leave(void) { put("\x48\x83\xc4\x18\xc3", 5); }
#elif defined __arm__
static void move(int r, uint32_t v) /* movw; movt */
{
	word(0xe3000000 | r << 12 | (v & 0xf000) << 4 | (v & 0xfff));
	word(0xe3400000 | r << 12 | (v >> 16 & 0xf000) << 4 | (v >> 16 & 0xfff));
}
#ifdef PUBLISHED /* a magic word, and then the ID */
static void enter(uint32_t id) { word(0xe92d4100); move(8, 0xbeefdead); move(8, id); } /* push {r8, lr} */
#else
static void enter(uint32_t id) { word(0xe92d4100); move(12, id); }
#endif
static void follow(void) { word(0xe5900000); }
static void call(unsigned char *to) { word(0xeb000000 | ((to - at - 8) >> 2 & 0xffffff)); }
static void leave(void) { word(0xe8bd8100); }
#elif defined __aarch64__
static void enter(uint32_t id) /* stp x29, x30, [sp, #-32]!; movz w16; movk w16 */
{
	word(0xa9be7bfd);
	word(0x52800010 | (id & 0xffff) << 5);
	word(0x72a00010 | id >> 16 << 5);
}
static void follow(void) { word(0xf9400000); }
static void call(unsigned char *to) { word(0x94000000 | ((to - at) >> 2 & 0x3ffffff)); }
static void leave(void) { word(0xa8c27bfd); word(0xd65f03c0); }
#elif defined __riscv
static void enter(uint32_t id) /* addi sp, sp, -16; sd ra, 8(sp); lui x29; addiw x29 */
{
	word(0xff010113);
	word(0x00113423);
	word(((id + 0x800) & ~0xfff) | 0xeb7);
	word(id << 20 | 0xe8e9b);
}
static void follow(void) { word(0x00053503); }
static void call(unsigned char *to) { word(0x00000097); word((uint32_t)(to - at + 4) << 20 | 0x80e7); } /* auipc; jalr */
static void leave(void) { word(0x00813083); word(0x01010113); word(0x00008067); }
#endif

int main(void)
{
	const uint32_t first = 0x20000001;
	FILE *ids = fopen("method_id.txt", "w");
	unsigned char *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (!ids || code == MAP_FAILED) {
		perror("jit");
		return 1;
	}

	unsigned char *second = at = code;
	enter(first);
	follow();
	int inlined = at - second;
	follow();
	leave();

	unsigned char *run = at;
	enter(first + 1);
	call(second);
	leave();

#ifdef PUBLISHED
	fprintf(ids, "%u 0 Queue.second\n%u %d Node.next\n%u 0 Queue.run\n", first, first, inlined, first + 1);
#else
	fprintf(ids, "%x Queue.second;()LNode;\n%x Node.next %x %d\n%x Queue.run;()V\n", first, first, inlined, inlined, first + 1);
#endif
	fclose(ids);
	__builtin___clear_cache((char *)code, (char *)at);

	void *head = NULL;
	((void (*)(void **))run)(&head);
	return 0;
}
