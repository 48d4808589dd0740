package debuginfo

import "strings"

// HasFunctionMacro reports whether some source file of the executable, or of a library with debug info of its own,
// has at its end a macro of that name that takes arguments.
func (p *Program) HasFunctionMacro(name string) bool {
	for i, m := range p.modules {
		if m.File == nil || i > 0 && !m.File.Has(".debug_info") || !m.hasMacros() {
			continue
		}
		for _, u := range m.DWARF().Units() {
			if strings.HasPrefix(u.Macro(name, "", 0), name+"(") {
				return true
			}
		}
	}
	return false
}
