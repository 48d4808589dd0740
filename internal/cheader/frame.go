package cheader

import (
	"fmt"
	"strings"
)

const foreignNote = `/* The program is not all C. Of C++, this has the data members of classes, the enums, the variables, and the functions
   that take and return no class by value. A name such as ns::name is ns_name, and a reference is a pointer. Left out are
   templates, the standard library's types, methods, overloaded functions and virtual bases; a pointer to such a type
   is a void *. Other languages are left out altogether. */
`

const opening = `
#ifdef __cplusplus
#define CQCT_NAME(name) name##_ /* a name that C++ cannot have */
#define CQCT_TYPE(name) ::name  /* a typedef that a member would hide */
#define CQCT_ATOMIC
extern "C" {
#else
#define CQCT_NAME(name) name
#define CQCT_TYPE(name) name
#define CQCT_ATOMIC _Atomic
#endif

/* The program may have its own meaning for a name such as log, and its layouts are as they are. */
#pragma GCC diagnostic push
#ifdef __clang__
#pragma GCC diagnostic ignored "-Wincompatible-library-redeclaration"
#pragma GCC diagnostic ignored "-Wbuiltin-requires-header"
#pragma GCC diagnostic ignored "-Wextern-c-compat" /* which takes a struct of an empty array for one of a byte */
#else
#pragma GCC diagnostic ignored "-Wbuiltin-declaration-mismatch"
#pragma GCC diagnostic ignored "-Wpacked-not-aligned"
#pragma GCC diagnostic ignored "-Wpacked-bitfield-compat"
#endif

`

const closing = `
#pragma GCC diagnostic pop
#ifdef __cplusplus
}
#endif

`

// header puts all that has been printed together.
func (w *printer) header(program string, foreign bool) Header {
	var b strings.Builder
	fmt.Fprintln(&b, comment("The types, variables and functions of "+program+", which cqct made from its debug info."))
	if foreign {
		b.WriteString(foreignNote)
	}
	b.WriteString("#ifndef CQCT_PROGRAM_H\n#define CQCT_PROGRAM_H\n\n" + w.includes)
	if len(w.aliases) > 0 {
		b.WriteString("\n/* The program's own, and not the system's. */\n")
	}
	for _, name := range w.aliases {
		fmt.Fprintf(&b, "#define %s cqct_%s\n", name, name)
	}
	b.WriteString(opening + w.forward.String() + "\n" + w.body.String() + closing + w.defines.String() + "#endif\n")
	return Header(b.String())
}
