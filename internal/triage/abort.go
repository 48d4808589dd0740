package triage

import (
	"cmp"
	"debug/elf"
	"fmt"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/cxxname"
	"github.com/cqct/cqct/internal/target"
)

// allocator is the functions of glibc's malloc and of musl's, as plainName gives them.
var allocator = strings.Fields("malloc_printerr malloc_assert int_malloc int_free int_free_chunk int_free_merge_chunk int_realloc int_memalign mid_memalign " +
	"malloc_consolidate unlink_chunk sysmalloc tcache_get tcache_get_n munmap_chunk malloc free cfree calloc realloc memalign get_meta get_nominal_size nontrivial_free alloc_slot")

// What glibc's malloc says before it aborts starts with one of these.
var heapMessages = []string{"free()", "malloc()", "malloc:", "realloc()", "calloc()", "double free", "corrupted ", "munmap_chunk()", "mremap_chunk()",
	"malloc_consolidate()", "invalid fastbin", "int_mallinfo()", "break adjusted", "tcache_thread_shutdown()", "Fatal glibc error: malloc"}

func (c *Case) word(addr uint64) (uint64, error) {
	return target.Load(c.Target, c.Target.Program.Model().Bases[ctype.PtrInt], addr)
}

// abortMessage returns what glibc printed before it aborted, which it keeps for debuggers after a word of size.
func (c *Case) abortMessage() string {
	for _, m := range c.Target.Program.Modules() {
		if m.File != nil && m.File.Named("__abort_msg") != nil {
			at, _ := c.word(m.File.Named("__abort_msg")[0].Addr + m.Bias)
			if text, _ := target.CString(c.Target, at+4, 1024); at != 0 {
				return strings.TrimSpace(string(text))
			}
		}
	}
	return ""
}

// exception returns the type, and for a standard one the text, of what libstdc++ is handling in the faulting thread; or "".
// The library's thread-locals point at a __cxa_exception, which the Itanium ABI lays out, and which is known by its mark.
func (c *Case) exception() string {
	const markAt, objectAt, mark = 80, 112, 0x474e5543432b2b00 // "GNUCC++", on 64-bit machines
	follow := func(addr uint64) uint64 {
		v, _ := c.word(addr) // 0 leads nowhere
		return v
	}
	for _, m := range c.Target.Program.Modules() {
		if m.File == nil || m.File.Named("__cxa_throw") == nil || m.File.Segment(elf.PT_TLS) == nil {
			continue
		}
		block, _ := c.Target.ThreadBlock(c.Frames[0].Thread, m)
		for at := uint64(0); at < min(m.File.Segment(elf.PT_TLS).Memsz, 1<<16); at += 8 {
			if header := follow(block + at); follow(header+markAt) == mark {
				mangled, _ := target.CString(c.Target, follow(follow(header)+8), 512)
				name := strings.TrimPrefix(cxxname.Demangle("_ZTS"+strings.TrimPrefix(string(mangled), "*")), "typeinfo name for ")
				if c.isStandardError(follow(header), follow) {
					text, _ := target.CString(c.Target, follow(header+objectAt+8), 512)
					return fmt.Sprintf("the exception %s(%q)", name, text)
				}
				return "an exception of type " + name
			}
		}
	}
	return ""
}

// isStandardError reports whether a type_info is that of a class whose only line of bases leads to one that keeps a message after its vtable pointer.
func (c *Case) isStandardError(info uint64, follow func(uint64) uint64) bool {
	for range 16 {
		if name, _ := target.CString(c.Target, follow(info+8), 32); string(name) == "St13runtime_error" || string(name) == "St11logic_error" {
			return true
		} else if !strings.Contains(c.Target.Program.Symbolize(follow(info)), "__si_class_type_info") {
			return false
		}
		info = follow(info + 16)
	}
	return false
}

// leftOnStack reports whether a stack that ends early, as musl's can, has an address in a function just beyond that.
func (c *Case) leftOnStack(function string) bool {
	const words = 256
	last := c.Frames[len(c.Frames)-1]
	sp, _ := register(last, "sp")
	for i := range uint64(words) {
		v, _ := c.word(sp + i*uint64(last.Program.Arch.ABI.Ptr))
		if c.Atlas.Trouble(last.Thread) != nil && last.Program.PlaceAt(v-1).Name() == function {
			return true
		}
	}
	return false
}

func (c *Case) examineAbort() {
	message := c.abortMessage()
	if message != "" {
		c.Note("message", true, "the C library said: "+message, "it keeps its last words in __abort_msg")
	}
	asserting := c.calls("assert_fail", "assert_perror_fail", "assert_fail_base", "assert", "std::__glibcxx_assert_fail", "g_assertion_message")
	_, claim, asserted := strings.Cut(message, "Assertion ")
	switch {
	case slices.ContainsFunc(heapMessages, func(s string) bool { return strings.HasPrefix(message, s) }), c.calls("malloc_assert") != nil:
		c.conclude(HeapCorruption, "malloc found its heap damaged or misused (%s)", message)
	case asserted:
		c.conclude(Assertion, "the assertion %s", strings.TrimSuffix(claim, "."))
		c.Subject = strings.TrimSuffix(strings.TrimPrefix(claim, "`"), "' failed.")
	case asserting != nil:
		c.conclude(Assertion, "an assertion failed")
		c.Note("assertion", true, "an assertion failed, and its text went to standard error", "the stack has "+asserting.Name())
	case strings.Contains(message, "stack smashing"):
		c.conclude(Abort, "a buffer on the stack overflowed onto the function's guard word")
	case message != "":
		c.conclude(Abort, "the C library aborted (%s)", message)
	case c.calls("cxa_throw", "cxa_rethrow") != nil || c.calls("std::terminate") != nil && c.exception() != "":
		what := cmp.Or(c.exception(), "a C++ exception")
		c.conclude(Abort, "%s was not caught", what)
		c.Note("exception", true, what+" was thrown, and nothing caught it", "abort was called by the C++ library, as it handled the exception")
	case c.calls(allocator...) != nil && c.calls("abort") != nil:
		c.conclude(HeapCorruption, "the allocator aborted")
		c.Note("heap", false, "the allocator found its heap damaged", "it left no message, but the stack has "+c.calls(allocator...).Name())
	case c.calls("abort") != nil:
		c.conclude(Abort, "the program called abort")
		c.Note("abort", true, "the program called abort itself", "the stack has abort, and the C library left no message")
	case c.leftOnStack("__assert_fail"):
		c.conclude(Assertion, "an assertion seems to have failed")
		c.Note("assertion", false, "an assertion failed, and its text went to standard error", "the stack cannot be followed, but near its top is a return address in __assert_fail")
	default:
		c.conclude(Abort, "the program received SIGABRT")
		c.Note("abort", false, "the program aborted", "the signal is SIGABRT, but abort is not among the frames that have names")
	}
}
