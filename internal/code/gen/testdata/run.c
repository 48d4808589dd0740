/* Runs generated code: reads each trial and its memory, calls it, and writes both back. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { PAGE = 4096, FLAGS = 49, VECTOR = 17, CONTROL = 64, SP = 7, ARITHMETIC = 0x8d5 };

struct state {
	uint64_t general[16], flags, control, vectors[32];
};

/* As in native_test.go. */
static struct trial {
	struct state before, after;
	uint64_t start, lowered, end, depth, frame, caller, spoilt, steps;
	struct { uint64_t at, to; } recoveries[1024];
	struct { uint64_t number, slot, from, to; } spills[1024];
	uint8_t own_frame[256], stack[1024], code[40000];
} *const trial = (void *)0x10000000;

static void *const memory = (void *)0x20000000;

static void recover(int sig, siginfo_t *info, void *context)
{
	greg_t *pc = &((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
	for (int i = 0; trial->recoveries[i].at; i++)
		if (trial->recoveries[i].at == *pc) {
			*pc = trial->recoveries[i].to;
			return;
		}
	abort();
}

/* After each instruction, the spills must lead back to the registers that the program had. */
static void step(int sig, siginfo_t *info, void *context)
{
	static const int order[] = {REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI, REG_RBP, REG_RSP,
		REG_R8, REG_R9, REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};
	mcontext_t *c = &((ucontext_t *)context)->uc_mcontext;
	uint64_t pc = c->gregs[REG_RIP];
	if (pc < trial->start || pc > trial->end)
		return;
	struct state now = {.flags = c->gregs[REG_EFL], .control = c->fpregs->mxcsr};
	for (int i = 0; i < 16; i++)
		now.general[i] = c->gregs[order[i]];
	memcpy(now.vectors, c->fpregs->_xmm, sizeof now.vectors);
	uint64_t frame = trial->frame ? trial->frame : now.general[SP];
	for (typeof(&trial->spills[0]) l = trial->spills; l->to; l++) {
		if (pc < l->from || pc >= l->to)
			continue;
		uint64_t word = *(uint64_t *)(frame + l->slot);
		if (l->number == FLAGS)
			now.flags = (word >> 8 & 0xff) | (word & 0xff) << 11;
		else if (l->number == CONTROL)
			now.control = (uint32_t)word;
		else if (l->number == VECTOR)
			now.vectors[0] = word;
		else
			now.general[l->number] = word;
	}
	if (pc >= trial->lowered && pc < trial->end)
		now.general[SP] += trial->depth;
	now.flags &= ARITHMETIC;
	if (memcmp(&now, &trial->before, sizeof now) && !trial->spoilt)
		trial->spoilt = pc;
	trial->steps++;
}

int main(void)
{
	static char aside[1 << 16];
	int fixed = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
	if (mmap(trial, sizeof *trial, PROT_READ | PROT_WRITE | PROT_EXEC, fixed, -1, 0) != trial || mmap(memory, PAGE, PROT_READ | PROT_WRITE, fixed, -1, 0) != memory)
		return 1;
	sigaltstack(&(stack_t){.ss_sp = aside, .ss_size = sizeof aside}, 0);
	sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = recover, .sa_flags = SA_SIGINFO | SA_ONSTACK}, 0);
	sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = step, .sa_flags = SA_SIGINFO | SA_ONSTACK}, 0);
	while (fread(trial, sizeof *trial, 1, stdin) && fread(memory, PAGE, 1, stdin)) {
		((void (*)(void))trial->code)();
		fwrite(trial, sizeof *trial, 1, stdout);
		fwrite(memory, PAGE, 1, stdout);
		fflush(stdout);
	}
	return 0;
}
