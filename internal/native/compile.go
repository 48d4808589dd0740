package native

import (
	"bytes"
	"cmp"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/cheader"
	"github.com/cqct/cqct/internal/debuginfo"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/show"
	"github.com/cqct/cqct/internal/suggest"
)

//go:embed include
var headers embed.FS

// IsSource reports whether a file's name says that it is C or C++.
func IsSource(path string) bool { return strings.EqualFold(filepath.Ext(path), ".c") || isCXX(path) }

func isCXX(path string) bool {
	ending := filepath.Ext(path)
	return ending == ".C" || slices.Contains([]string{".cc", ".cpp", ".cxx", ".c++"}, strings.ToLower(ending))
}

// An object is an invariant that has been compiled, as a shared library with loose ends.
type object struct {
	path    string // of the source
	flags   []string
	file    *objfile.File
	program *debuginfo.Program
}

// ownFlags come before the user's, and neededFlags after. A walk that has no result must still fault or go round its cycle.
var (
	ownFlags = []string{"-O2", "-fno-strict-aliasing", "-fno-delete-null-pointer-checks", "-fno-plt",
		"-fno-stack-protector", "-fno-semantic-interposition", "-Werror=return-type", "-Werror=implicit-function-declaration"}
	neededFlags = []string{"-g", "-gno-split-dwarf", "-fno-lto", "-fPIC", "-fvisibility=default", "-ftls-model=initial-exec",
		"-shared"}

	// A compiler that refuses one of these has no need of it. The last two have each class described, so that it can be compared.
	wantedFlags = []string{"-fno-finite-loops", "-fstandalone-debug", "-femit-class-debug-always"}
)

// compile builds an invariant for a place. With nil flags it takes those that the place's file was built with.
func compile(path string, flags []string, place *debuginfo.Place) (_ *object, err error) {
	dir, err := os.MkdirTemp("", "cqct-check-")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	if err := writeHeaders(dir); err != nil {
		return nil, err
	}
	if flags == nil {
		if flags, err = recordedFlags(place, isCXX(path)); err != nil {
			return nil, err
		}
	}
	compiler, language, own := compilerFor(path)
	library, source := filepath.Join(dir, "check.so"), []string{"-x", language, dotted(path)}
	args := slices.Concat(compiler[1:], own, wantedFlags, []string{"-I", filepath.Join(dir, "include")}, flags, nearbyHeaders(place), neededFlags,
		[]string{"-o", library}, source)
	output, err := exec.Command(compiler[0], args...).CombinedOutput()
	refused := func(arg string) bool { return slices.Contains(wantedFlags, arg) && bytes.Contains(output, []byte(arg)) }
	for err != nil && slices.ContainsFunc(args, refused) {
		args = slices.DeleteFunc(args, refused)
		output, err = exec.Command(compiler[0], args...).CombinedOutput()
	}
	if err != nil && bytes.Contains(output, []byte(unmade)) {
		if err := writeProgramHeader(dir, slices.Concat(compiler, cheader.SystemFlags(flags)), place); err != nil {
			return nil, fmt.Errorf("cannot make <cqct/program.h> for %s: %w", path, err)
		}
		output, err = exec.Command(compiler[0], args...).CombinedOutput()
	}
	if _, ran := errors.AsType[*exec.ExitError](err); ran {
		return nil, fmt.Errorf("%s cannot compile %s:\n%s", compiler[0], path, safeLines(string(output)))
	}
	if err != nil {
		return nil, suggest.Text(fmt.Errorf("cannot compile %s, since there is no compiler %s: %w", path, compiler[0], err),
			"install one, or name it in $CC or $CXX; an invariant in Cinquecento or -e needs none")
	}
	o, err := openObject(path, flags, library)
	if err != nil {
		return nil, err
	}
	shared := o.sharedStatics(place)
	if shared == nil {
		return o, nil
	}
	redirected, err := rebuild(compiler[0], args[:len(args)-len(source)-2], source, shared, dir)
	if err != nil {
		return nil, fmt.Errorf("cannot give %s the addresses of the program's %s: %w", path, strings.Join(shared, ", "), err)
	}
	if redirected == "" {
		return o, nil
	}
	return openObject(path, flags, redirected)
}

func openObject(path string, flags []string, library string) (*object, error) {
	program, err := debuginfo.Open(library, &objfile.Finder{})
	if err != nil {
		return nil, err
	}
	return &object{path: path, flags: flags, program: program, file: program.Modules()[0].File}, nil
}

// rebuild compiles a source again by way of redirect. It returns the new library, or "" if no address of the symbols is taken.
func rebuild(compiler string, flags, source, symbols []string, dir string) (string, error) {
	assembly, library := filepath.Join(dir, "check.s"), filepath.Join(dir, "redirected.so")
	run := func(args ...string) error {
		output, err := exec.Command(compiler, slices.Concat(flags, []string{"-Wno-unused-command-line-argument"}, args)...).CombinedOutput()
		if err != nil {
			return fmt.Errorf("%w:\n%s", err, safeLines(string(output)))
		}
		return nil
	}
	if err := run(append([]string{"-S", "-o", assembly}, source...)...); err != nil {
		return "", err
	}
	text, err := os.ReadFile(assembly)
	if err != nil {
		return "", err
	}
	edited, changed := redirect(string(text), symbols)
	if !changed {
		return "", nil
	}
	if err := os.WriteFile(assembly, []byte(edited), 0o600); err != nil {
		return "", err
	}
	return library, run("-o", library, "-x", "assembler", assembly)
}

func compilerFor(path string) (command []string, language string, flags []string) {
	if isCXX(path) {
		return Words(cmp.Or(strings.TrimSpace(os.Getenv("CXX")), "c++")), "c++", ownFlags[:len(ownFlags)-1]
	}
	return Words(cmp.Or(strings.TrimSpace(os.Getenv("CC")), "cc")), "c", ownFlags
}

// dotted keeps a path from being taken for a flag, or for a file of flags.
func dotted(path string) string {
	if strings.HasPrefix(path, "-") || strings.HasPrefix(path, "@") {
		return "./" + path
	}
	return path
}

func safeLines(text string) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	for i, line := range lines {
		lines[i] = show.Safe(line)
	}
	return strings.Join(lines, "\n")
}

// Making <cqct/program.h> means reading all the debug info. So at first it only stops the compiler, by including a file that is not there.
const programHeader, unmade = "include/cqct/program.h", "cqct/program-is-yet-to-be-made.h"

func writeHeaders(dir string) error {
	if err := os.CopyFS(dir, fs.FS(headers)); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, programHeader), []byte("#include <"+unmade+">\n"), 0o600)
}

func writeProgramHeader(dir string, compiler []string, place *debuginfo.Place) error {
	header, err := cheader.Make(place.Program, cheader.Options{Compiler: compiler, Place: place})
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, programHeader), []byte(header), 0o600)
}

// nearbyHeaders returns the flags with which the headers beside a place's source are found.
func nearbyHeaders(place *debuginfo.Place) []string {
	if place.Unit == nil {
		return nil
	}
	return []string{"-iquote", filepath.Dir(place.Unit.Path())}
}
