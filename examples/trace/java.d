/* Java's methods, with the C library's functions and the system calls under them, from main on.
 * cqct trace java.d -- java -XX:+DTraceMethodProbes CLASS */
#pragma D option quiet

self int depth;

hotspot$target:::method-entry /self->depth || copyinstr(arg3, arg4) == "main"/ {
	printf("%*s-> %s.%s\n", self->depth++, "", stringof(copyin(arg1, arg2)), stringof(copyin(arg3, arg4)));
}

hotspot$target:::method-return /self->depth/ { self->depth--; }

pid$target:libc::entry /self->depth/ { printf("%*s=> %s\n", self->depth, "", probefunc); }

syscall:::entry /self->depth/ { printf("%*s:> %s\n", self->depth, "", probefunc); }
