package saved

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"hash/crc32"
	"slices"

	"github.com/klauspost/compress/zstd"

	x "github.com/cqct/cqct/internal/code/amd64"
)

// This file writes a run of version 1 by the rules of docs/saved-format.md, and with none of the package's own code or constants.
// It stands for the files that users have, so it must never be changed to suit the reader.

type blob []byte

func (b blob) n(numbers ...uint64) blob {
	for _, v := range numbers {
		b = binary.AppendUvarint(b, v)
	}
	return b
}

func (b blob) signed(v int64) blob { return binary.AppendVarint(b, v) }

func (b blob) str(s string) blob { return append(b.n(uint64(len(s))), s...) }

func fixed(values ...any) (b []byte) {
	for _, v := range values {
		b = must(binary.Append(b, binary.LittleEndian, v))
	}
	return b
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func crc(data []byte) uint32 { return crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli)) }

func sealed(data []byte) []byte { return slices.Concat(data, fixed(crc(data))) }

func fileHeader(version uint32) []byte {
	return sealed(append([]byte("\x89CQR\r\n\x1a\n"), fixed(version)...))
}

func rulePart(kind, process uint32, first uint64, count uint32, payload []byte, packed bool) []byte {
	stored := payload
	if packed {
		stored = must(zstd.NewWriter(nil)).EncodeAll(payload, nil)
	}
	const milliseconds = uint32(5)
	return append(sealed(fixed(kind, process, first, count, milliseconds, uint32(len(stored)), uint32(len(payload)), crc(stored))), stored...)
}

// The program's layout, and what its run does.
const (
	rulePid, ruleThread           = 4242, 4243
	ruleBase, ruleEntry           = 0x10000, 0x10080
	ruleData, ruleMapped          = 0x20000, 0x30000
	ruleStackTop                  = 0x7ffe_0000_0000
	ruleInput, ruleMappedByte     = "\x20abc", 0x0a
	ruleStatus                    = 0x20 + ruleMappedByte + 3
	ruleRead, ruleMmap, ruleLeave = 0, 1, 3 // the numbers of some of its system calls, in order
)

// ruleProgram returns an executable, and the address after each of its system calls. It reads a byte, maps a file,
// and writes; and exits with the sum of that byte, the file's last and the result of the write.
func ruleProgram() (file []byte, ends []uint64) {
	a := x.New(ruleEntry)
	var labels []x.Label
	call := func(number int64, args ...int64) {
		for i, r := range []x.Reg{x.RDI, x.RSI, x.RDX, x.R10, x.R8, x.R9}[:len(args)] {
			a.Mov(r, x.Imm(args[i]))
		}
		a.Mov(x.RAX, x.Imm(number))
		a.Syscall()
		labels = append(labels, a.Here())
	}
	call(0, 0, ruleData, 64)
	call(9, 0, 0x4000, 1, 2, 3, 0)
	a.Movzx(x.EBX, x.At(x.RAX, 0x3fff).Sized(1))
	call(1, 1, ruleData+1, 3)
	a.Add(x.RBX, x.RAX)
	a.Movzx(x.EDI, x.At(x.RSI, -1).Sized(1))
	a.Add(x.RDI, x.RBX)
	call(231)
	code := must(a.Assemble())
	for _, l := range labels {
		ends = append(ends, a.Addr(l))
	}
	size := uint64(ruleEntry - ruleBase + len(code))
	header := elf.Header64{Type: uint16(elf.ET_EXEC), Machine: uint16(elf.EM_X86_64), Version: 1, Entry: ruleEntry, Phoff: 64, Ehsize: 64, Phentsize: 56, Phnum: 1}
	copy(header.Ident[:], "\x7fELF\x02\x01\x01")
	segment := elf.Prog64{Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R | elf.PF_X), Vaddr: ruleBase, Filesz: size, Memsz: size, Align: 0x1000}
	return slices.Concat(fixed(header, segment, uint64(0)), code), ends
}

// context has the sixteen general registers, the pc and the flags, and vector registers that are as the processor starts them.
func (b blob) context(sp uint64) blob {
	const hasVectors, known = 4, 1<<18 - 1
	values := [18]uint64{7: sp, 16: ruleEntry, 17: 0x202}
	vectors := slices.Concat([]byte{0x7f, 0x03}, make([]byte, 22), []byte{0x80, 0x1f})
	return b.n(hasVectors, known).n(values[:]...).str(string(vectors))
}

func (b blob) point(kind uint64) blob { return b.n(kind, 0, 0, 0, 0) }

// event goes as far as its records.
func (b blob) event(kind, thread, point, has uint64, records []byte) blob {
	return b.n(kind, thread).point(point).n(has, 0).str(string(records))
}

func (b blob) call(number int64, end uint64, args ...uint64) blob {
	var all [6]uint64
	copy(all[:], args)
	return b.signed(number).n(0).n(all[:]...).n(uint64(len(args)), end, ruleStackTop-64, 0, 0, 0)
}

func ruleEvents(ends []uint64) (payload blob, count uint32) {
	const enter, returns, birth, immediately, atCall, hasCall, hasContext, hasRemap = 0, 1, 6, 0, 1, 1, 2, 4
	read := func(b blob) blob { return b.call(0, ends[ruleRead], 0, ruleData, 64) }
	mmap := func(b blob) blob { return b.call(9, ends[ruleMmap], 0, 0x4000, 1, 2, 3, 0) }
	b := read(blob{}.event(enter, rulePid, atCall, hasCall, nil)).n(0, 0)
	b = b.event(birth, ruleThread, immediately, hasContext, nil).context(ruleStackTop-2048).n(0, 0)
	b = read(b.event(returns, rulePid, immediately, hasCall, nil)).n(4, ends[ruleRead], 0x202).n(1, ruleData).str(ruleInput).n(0)
	b = mmap(b.event(enter, rulePid, atCall, hasCall, nil)).n(0, 0)
	b = mmap(b.event(returns, rulePid, immediately, hasCall|hasRemap, nil)).n(ruleMapped, ends[ruleMmap], 0x202)
	b = b.n(9, ruleMapped, 0x4000, 1, 0x104022, 1<<64-1, 0, ruleMapped)
	b = b.n(1, ruleMapped, 0x4000).n(1, 3, 1, 1).n(0) // the last of its four pages is page 1

	sent := append(fixed([3]uint64{1, ruleData + 1, 3}), ruleInput[1:]...)
	sum := ^crc32.Update(^uint32(0), crc32.MakeTable(crc32.Castagnoli), sent)
	record := fixed(uint32(24), uint32(1), sum, uint32(rulePid), uint64(3))
	return b.event(enter, rulePid, atCall, hasCall, record).call(231, ends[ruleLeave], ruleStatus).n(0, 0), 6
}

// ruleParts returns the file's header and its parts.
func ruleParts(packed bool) [][]byte {
	const machine, pages, process, file, memory, moment, events, ending, closing = 1, 2, 3, 4, 5, 6, 7, 8, 9
	const readable, writable, runnable, atEntry = 1, 2, 4, 9
	program, ends := ruleProgram()
	stored := slices.Concat(program, make([]byte, 4096-len(program)), bytes.Repeat([]byte{ruleMappedByte}, 4096))
	layout := blob{}.n(1, atEntry, ruleEntry).n(0x40000, 8<<20).n(3).
		n(ruleBase/4096, 1, readable|runnable).str("/nowhere/sum").n(0, 0, 0, 0).
		n(ruleData/4096, 1, readable|writable).str("").n(0, 0, 0, 0).
		n(ruleStackTop/4096-1, 1, readable|writable).str("[stack]").n(0, 0, 0, 0).
		n(0, 0).n(1, ruleBase/4096, 1, 0)
	start := blob{}.n(1).n(0, 0).point(0).n(rulePid, 0, 0).n(1, rulePid, 0).context(ruleStackTop-64).n(0).n(0, 0)
	log, count := ruleEvents(ends)
	return [][]byte{
		fileHeader(1),
		rulePart(machine, 0, 0, 0, blob{}.n(1).str("sse3"), false),
		rulePart(process, 1, 0, 0, blob{}.n(rulePid, 0, 0, 0), false),
		rulePart(pages, 0, 0, 2, stored, packed),
		rulePart(file, 1, 0, 0, blob{}.str("/nowhere/sum").str("").n(0, ruleBase, ruleBase+4096, 1, uint64(len(program))).n(1, 0, 1, 0), false),
		rulePart(memory, 1, 1, 0, layout, false),
		rulePart(moment, 1, 1, 0, start, false),
		rulePart(events, 1, 0, count, log, false),
		rulePart(moment, 1, 2, 0, blob{}.n(0).n(uint64(count), 0).point(0).n(rulePid, 0, 0).n(0, 0, 0), false),
		rulePart(ending, 1, 0, 0, blob{}.n(0, 2).str("").str("").n(ruleStatus), false),
		rulePart(closing, 0, 0, 0, nil, false),
	}
}

func ruleFile() []byte { return slices.Concat(ruleParts(true)...) }
