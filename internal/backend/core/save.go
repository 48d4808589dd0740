package core

import (
	"bytes"
	"cmp"
	"debug/elf"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sort"
	"strings"

	"github.com/cqct/cqct/internal/arch"
	"github.com/cqct/cqct/internal/arch/x86"
	"github.com/cqct/cqct/internal/ctype"
	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/target"
)

// An encoder builds the structures of one ABI.
type encoder struct {
	*arch.Arch
	data []byte
}

// put writes integers of one size at an offset, with zeros up to there.
func (e *encoder) put(offset, size int, values ...uint64) {
	e.data = append(e.data, make([]byte, max(0, offset+size*len(values)-len(e.data)))...)
	for i, v := range values {
		ctype.PutUint(e.data[offset+i*size:][:size], v, e.ABI.Big)
	}
}

func (e *encoder) add(size int, values ...uint64) { e.put(len(e.data), size, values...) }

func (e *encoder) note(owner string, kind uint64, desc []byte) {
	e.add(4, uint64(len(owner)+1), uint64(len(desc)), kind)
	for _, part := range [][]byte{[]byte(owner + "\x00"), desc} {
		e.data = append(e.data, part...)
		e.put((len(e.data)+3)&^3, 0)
	}
}

func (e *encoder) segment(p elf.ProgHeader) {
	if e.add(4, uint64(p.Type)); e.ABI.Ptr == 8 {
		e.add(4, uint64(p.Flags))
	}
	if e.add(e.ABI.Ptr, p.Off, p.Vaddr, 0, p.Filesz, p.Memsz); e.ABI.Ptr == 4 {
		e.add(4, uint64(p.Flags))
	}
	e.add(e.ABI.Ptr, p.Align)
}

// Save writes a core of a stopped process, as the kernel would. The first thread is the one that debuggers start in.
func Save(path string, p target.Process, threads []target.Thread, mappings []target.Mapping, exe string) (err error) {
	notes, err := saveNotes(p, threads, mappings, exe)
	if err != nil {
		return err
	}
	w, count := uint64(p.Arch().ABI.Ptr), uint64(len(mappings)+1)
	headerSize, segmentSize, sectionSize := 40+3*w, 8+6*w, 16+6*w
	e := encoder{Arch: p.Arch(), data: []byte(elf.ELFMAG)}
	e.add(1, uint64(e.Class), map[bool]uint64{false: 1, true: 2}[e.ABI.Big], 1)
	e.put(16, 2, uint64(elf.ET_CORE), uint64(e.Machine))
	e.add(4, 1)
	if count < objfile.ManySegments {
		e.add(int(w), 0, headerSize, 0)
		e.put(len(e.data)+4, 2, headerSize, segmentSize, count, 0, 0, 0)
	} else {
		e.add(int(w), 0, headerSize+sectionSize, headerSize)
		e.put(len(e.data)+4, 2, headerSize, segmentSize, objfile.ManySegments, sectionSize, 1, 0)
		e.put(int(headerSize+12+4*w), 4, count)
		e.put(int(headerSize+sectionSize), 0)
	}
	offset := uint64(len(e.data)) + count*segmentSize
	e.segment(elf.ProgHeader{Type: elf.PT_NOTE, Off: offset, Filesz: uint64(len(notes)), Align: 4})
	offset = (offset + uint64(len(notes)) + target.PageSize - 1) &^ (target.PageSize - 1)

	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600) // it holds the program's secrets
	if err != nil {
		return err
	}
	defer func() {
		if err = errors.Join(err, f.Close()); err != nil {
			_ = os.Truncate(path, 0) // half a core would read as zeros
		}
	}()
	var secret []uint64
	if s, ok := p.(target.Secretive); ok {
		secret = s.Undumpable()
	}
	block := make([]byte, 1<<20)
	for _, m := range mappings {
		s := elf.ProgHeader{Type: elf.PT_LOAD, Flags: elf.PF_R, Off: offset, Vaddr: m.Start, Memsz: m.End - m.Start, Align: target.PageSize}
		if !slices.Contains(secret, m.Start) {
			s.Filesz = worthSaving(p, m, block)
		}
		if m.Write {
			s.Flags |= elf.PF_W
		}
		if m.Exec {
			s.Flags |= elf.PF_X
		}
		for at := uint64(0); at < s.Filesz; at += uint64(len(block)) {
			part := block[:min(uint64(len(block)), s.Filesz-at)]
			if err := cmp.Or(p.Read(m.Start+at, part), writeSparse(f, part, int64(offset+at))); err != nil {
				return err
			}
		}
		e.segment(s)
		offset += s.Filesz
	}
	_, err = f.WriteAt(append(e.data, notes...), 0)
	return cmp.Or(err, f.Truncate(int64(offset)))
}

// worthSaving returns how much of the start of a mapping goes in a core. Of code and constants that are as in their file, only the header does.
func worthSaving(p target.Process, m target.Mapping, block []byte) uint64 {
	size := target.PageSize * uint64(sort.Search(int((m.End-m.Start)/target.PageSize), func(i int) bool {
		return p.Read(m.Start+uint64(i)*target.PageSize, block[:1]) != nil
	}))
	if m.Write || m.Shared || !strings.HasPrefix(m.Path, "/") || strings.HasSuffix(m.Path, " (deleted)") {
		return size
	}
	f, _, err := p.Open(m.Path, m.Start)
	if err != nil {
		return size
	}
	defer func() { _ = f.Close() }()
	for at, half := uint64(0), uint64(len(block)/2); at < size; at += half {
		ours, theirs := block[:min(half, size-at)], block[half:][:min(half, size-at)]
		n, _ := f.ReadAt(theirs, int64(m.Offset+at))
		if clear(theirs[n:]); p.Read(m.Start+at, ours) != nil || !bytes.Equal(ours, theirs) {
			return size
		}
	}
	if m.Offset == 0 {
		return min(size, target.PageSize)
	}
	return 0
}

func saveNotes(p target.Process, threads []target.Thread, mappings []target.Mapping, exe string) ([]byte, error) {
	a := p.Arch()
	auxv, err := p.Auxv()
	if err != nil || a.CoreRegisters == nil {
		return nil, cmp.Or(err, errors.New("cannot write a core of "+a.Name))
	}
	notes, word := encoder{Arch: a}, a.ABI.Ptr
	process, vector, files := encoder{Arch: a}, encoder{Arch: a}, encoder{Arch: a}
	size := 112 + 3*word
	process.put(size, 0)
	process.put(size-processPid, 4, uint64(p.Pid()))
	copy(process.data[size-processName:size-processArgs-1], filepath.Base(exe))
	copy(process.data[size-processArgs:size-1], exe)
	notes.note("CORE", noteProcess, process.data)

	for _, key := range slices.Backward(slices.Sorted(maps.Keys(auxv))) { // it ends with key 0
		vector.add(word, key, auxv[key])
	}
	notes.note("CORE", noteAuxv, vector.data)

	var paths []byte
	files.add(word, 0, target.PageSize)
	for _, m := range mappings {
		if strings.HasPrefix(m.Path, "/") {
			files.add(word, m.Start, m.End, m.Offset/target.PageSize)
			paths = append(append(paths, m.Path...), 0)
		}
	}
	files.put(0, word, uint64(bytes.Count(paths, []byte{0})))
	notes.note("CORE", noteFiles, append(files.data, paths...))
	for _, t := range threads {
		if err := notes.thread(t, target.SignalOf(threads[0])); err != nil {
			return nil, err
		}
	}
	return notes.data, nil
}

// thread adds the notes of a thread. Each has the number of the signal that ended the process.
func (e *encoder) thread(t target.Thread, fatal *target.Siginfo) error {
	regs, err := t.Regs()
	if err != nil {
		return err
	}
	word, status, info := e.ABI.Ptr, encoder{Arch: e.Arch}, target.SignalOf(t)
	status.put(statusPid(word), 4, uint64(t.ID()))
	status.put(statusRegisters(word), 0)
	for _, n := range e.CoreRegisters {
		v, _ := regs.Get(n)
		status.add(word, v)
	}
	if status.add(word, 1); fatal != nil {
		status.put(0, 4, uint64(fatal.Number))
		status.put(statusSignal, 2, uint64(fatal.Number))
	}
	if e.note("CORE", noteStatus, status.data); info != nil && info.Detailed {
		e.note("CORE", noteSiginfo, info.Encode(e.Arch))
	}
	if base, ok := regs.Get(e.ThreadPointer); ok && e.Arch == arch.I386 {
		gs, _ := e.Register("gs")
		const flat, usable = 0xfffff, 0x51
		descriptor := encoder{Arch: e.Arch}
		descriptor.add(4, regs.Values[gs.Number]>>3, base, flat, usable)
		e.note("LINUX", note386TLS, descriptor.data)
	}
	if wide, ok := t.(interface{ Xsave() (x86.Xsave, error) }); ok {
		if x, err := wide.Xsave(); err == nil && e.Arch == arch.I386 {
			e.note("LINUX", noteFxsave, x.Data[:x86.FxsaveSize])
			e.note("LINUX", noteXsave, x.Standard())
		} else if err == nil {
			e.note("CORE", noteFloat, x.Data[:x86.FxsaveSize])
			e.note("LINUX", noteXsave, x.Standard())
		}
	}
	return nil
}
