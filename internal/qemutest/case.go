// Package qemutest runs buffers of machine code on a QEMU that stays up, and checks what they leave in registers and memory.
package qemutest

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/suggest"
)

// A Case is some code, the state that it starts in, and what it must end with.
//
// A value is an integer, a float32 or a float64, or a string: a number, with any
// spaces and in hexadecimal after 0x; a float such as "1.5f"; or "&name", the address of a buffer.
type Case struct {
	Name string

	// ISA is x86-64, i386, arm, thumb, aarch64, riscv64 or mips64.
	ISA string

	// Code is the bytes in memory order. Asm may stand for it where clang or binutils is installed.
	Code []byte
	Asm  string

	// Regs are set first; all others but the stack pointer are 0. Each in Expect must end with that value, in the bits of its Mask if it has one.
	Regs, Expect, Mask map[string]any

	// Mem is named buffers. ExpectMem is what they must start with afterwards.
	Mem, ExpectMem map[string][]byte

	// Call runs the code as a function. Without it, the code runs until it falls off its end.
	Call *Call

	// Fault is the signal that the code must end with, such as "SIGSEGV".
	Fault string

	program *program // that a C file was compiled to
}

// A Call has the arguments of a function, and unless that is nil its result. Integers are as wide as a pointer.
type Call struct {
	Args    []any
	Returns any

	function string // of the program
}

// A Result is the outcome of a Case.
type Result struct {
	Name string `json:"name"`
	OK   bool   `json:"ok"`

	// Regs has the general registers and any others that were expected, in hexadecimal.
	Regs map[string]string `json:"regs"`

	// Error says what differs, or what went wrong. Listing is then the code, if it was run.
	Error   string `json:"error"`
	Listing string `json:"-"`

	// Unrun says that the case could not be tried: it is malformed, or a tool is missing.
	Unrun bool `json:"-"`
}

// MaxSize bounds a case's code and buffers together.
const MaxSize = 16 << 20

// keyError places an error in a key of a case.
func keyError(key string, err error) error {
	return fmt.Errorf("%q: %w", key, err)
}

// parseHex reads bytes in memory order. They may be parted by spaces or commas, and have 0x before them.
func parseHex(text string) (data []byte, err error) {
	for word := range strings.FieldsFuncSeq(strings.ToLower(text), func(r rune) bool { return r <= ' ' || r == ',' || r == '_' }) {
		if data, err = hex.AppendDecode(data, []byte(strings.TrimPrefix(word, "0x"))); err != nil {
			return nil, fmt.Errorf("%.20q is not whole bytes in hexadecimal", word)
		}
	}
	return data, nil
}

// parseFault returns the number of a signal that code can end with.
func parseFault(text string) (int, error) {
	var names []string
	for _, signal := range []int{arch.SIGABRT, arch.SIGBUS, arch.SIGFPE, arch.SIGILL, arch.SIGSEGV, arch.SIGSYS, arch.SIGTRAP} {
		if arch.SignalName(signal) == "SIG"+strings.TrimPrefix(strings.ToUpper(text), "SIG") {
			return signal, nil
		}
		names = append(names, arch.SignalName(signal))
	}
	return 0, fmt.Errorf("%.20q is not one of %s", text, strings.Join(names, ", "))
}

// decode reads JSON, with numbers as they are written.
func decode(text []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	decoder.DisallowUnknownFields()
	err := decoder.Decode(into)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("a JSON %s does not belong there", wrong.Value)
	}
	if key, ok := strings.CutPrefix(fmt.Sprint(err), "json: unknown field "); ok {
		return fmt.Errorf("it has no key %s", key)
	}
	if err == nil && decoder.More() {
		return errors.New("something follows the object")
	}
	return err
}

// Parse reads a case from a line of JSON. With an error it still gives the name, if it can.
func Parse(line []byte) (c Case, err error) {
	var object map[string]json.RawMessage
	if err := decode(line, &object); err != nil {
		return c, fmt.Errorf("it is not a JSON object: %w", err)
	}
	var code string
	var mem, expectMem map[string]string
	fields := map[string]any{"name": &c.Name, "isa": &c.ISA, "code": &code, "asm": &c.Asm, "regs": &c.Regs, "expect": &c.Expect, "mask": &c.Mask,
		"mem": &mem, "expect_mem": &expectMem, "call": &c.Call, "fault": &c.Fault}
	for _, key := range slices.Sorted(maps.Keys(object)) {
		if into := fields[strings.ToLower(key)]; into == nil {
			err = suggest.Name(keyError(key, errors.New("a case has no such key")), key, maps.Keys(fields))
		} else if failed := decode(object[key], into); failed != nil {
			err = keyError(key, failed)
		}
	}
	if err != nil {
		return c, err
	}
	if c.Code, err = parseHex(code); err != nil {
		return c, keyError("code", err)
	}
	if c.Mem, err = parseBuffers("mem", mem); err == nil {
		c.ExpectMem, err = parseBuffers("expect_mem", expectMem)
	}
	return c, err
}

func parseBuffers(key string, texts map[string]string) (buffers map[string][]byte, err error) {
	buffers = map[string][]byte{}
	for name, text := range texts {
		if buffers[name], err = parseHex(text); err != nil {
			return nil, keyError(key, keyError(name, err))
		}
	}
	return buffers, nil
}
