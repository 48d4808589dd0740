/* What an invariant for cqct check can use beside assert. */
#ifndef CQCT_CHECK_H
#define CQCT_CHECK_H

#include <stdarg.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* cqct stands in for these. */
void cqct_failing(void);
__attribute__((noreturn)) void cqct_failed(const char *message);

/* Declared under another name, since <stdio.h> could clash with <cqct/program.h>. */
int cqct_format(char *text, size_t size, const char *format, va_list args) __asm__("vsnprintf");

/* cqct_fail says that the invariant is broken, with a message as printf would make it. */
__attribute__((noreturn, unused, format(printf, 1, 2))) static void cqct_fail(const char *format, ...)
{
	char message[1024];
	va_list args;
	cqct_failing();
	va_start(args, format);
	cqct_format(message, sizeof message, format, args);
	va_end(args);
	cqct_failed(message);
}

#ifdef __cplusplus
}
#endif

#endif
