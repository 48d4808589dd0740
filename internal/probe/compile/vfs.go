package compile

import (
	"fmt"
	"strings"

	"github.com/cqct/cqct/internal/probe/syntax"
)

// vfsCalls is the system calls by which SystemTap's vfs.read and vfs.write are served. Those reach the kernel's vfs_read
// and vfs_write if their descriptor is open. So the points work on any kernel, and by ptrace.
var vfsCalls = map[string][]string{"read": {"read", "pread64"}, "write": {"write", "pwrite64"}}

// vfsVariables is what the points provide. OP is read or write, and DONE read or written.
var vfsVariables = []struct {
	name, value string
	atReturn    bool
}{
	{"name", `"vfs.OP"`, false}, {"fd", "int_arg(1)", false}, {"buf", "pointer_arg(2)", false}, {"bytes_to_OP", "ulong_arg(3)", false},
	{"dev", "fd_dev(int_arg(1))", false}, {"devname", "fd_devname(int_arg(1))", false}, {"ino", "fd_ino(int_arg(1))", false},
	{"pathname", "fd_pathname(int_arg(1))", false},
	{"ret", "returnval()", true}, {"bytes_DONE", "returnval() > 0 ? returnval() : 0", true}, {"error", "returnval() < 0 ? returnval() : 0", true},
	{"error_str", `returnval() < 0 ? errno_str(returnval()) : ""`, true},
}

// addVFS gives a script that has such a point the aliases for them. Those set only the variables that it names.
func addVFS(f *syntax.File) {
	named, wanted := map[string]bool{}, false
	for _, item := range f.Items {
		if item.Kind == syntax.Alias && strings.HasPrefix(item.Text, "vfs.") {
			return
		}
		walk(item, func(n *syntax.Node) {
			named[n.Text] = named[n.Text] || n.Kind == syntax.Name
			wanted = wanted || strings.HasPrefix(n.Text, "vfs.")
		})
	}
	if !wanted {
		return
	}
	var text strings.Builder
	for _, op := range []string{"read", "write"} {
		spelt := strings.NewReplacer("OP", op, "DONE", map[string]string{"read": "read", "write": "written"}[op])
		for _, suffix := range []string{"", ".return"} {
			fmt.Fprintf(&text, "probe vfs.%s%s = syscall.%s%[2]s, syscall.%[4]s%[2]s { if (!fd_ino(int_arg(1))) next;", op, suffix, vfsCalls[op][0], vfsCalls[op][1])
			for _, v := range vfsVariables {
				if name := spelt.Replace(v.name); named[name] && (!v.atReturn || suffix != "") {
					fmt.Fprintf(&text, " %s = %s;", name, spelt.Replace(v.value))
				}
			}
			text.WriteString(" }\n")
		}
	}
	aliases, err := syntax.Parse(&syntax.Source{Name: "<built in>", Text: text.String(), Stap: true}, nil)
	if err != nil {
		panic(err)
	}
	f.Items = append(f.Items, aliases.Items...)
}
