package kernel

import (
	"debug/elf"
	"encoding/binary"

	"github.com/cqct/cqct/internal/debuginfo/objfile"
	"github.com/cqct/cqct/internal/target"
)

// kallsyms decodes the kernel's table of its own symbols. Each name is a length and that many tokens, and starts with the letter that nm would give.
func (k *Kernel) kallsyms() []objfile.Symbol {
	at := func(table string) uint64 { return k.number("SYMBOL(kallsyms_" + table + ")") }
	var tokens [256][]byte
	for i := range uint64(len(tokens)) {
		tokens[i] = must(target.CString(k.cache, at("token_table")+k.uint(at("token_index")+2*i, 2), maxName))
	}
	count, next, names := k.symbolCount(k.uint(at("num_syms"), 4)), at("names"), []byte(nil)
	take := func(n uint64) []byte {
		for uint64(len(names)) < n {
			more := k.bytes(next, target.PageSize-next%target.PageSize)
			names, next = append(names, more...), next+uint64(len(more))
		}
		defer func() { names = names[n:] }()
		return names[:n]
	}
	offsets, symbols := k.bytes(at("offsets"), 4*count), make([]objfile.Symbol, count)
	address := k.addressing(offsets, at)
	var name []byte
	for i := range symbols {
		length := uint64(take(1)[0])
		if length >= 0x80 {
			length = length&0x7f | uint64(take(1)[0])<<7
		}
		name = name[:0]
		for _, token := range take(length) {
			name = append(name, tokens[token]...)
		}
		if len(name) < 2 || len(name) > 2*maxName {
			fail("kallsyms is damaged at symbol %d", i)
		}
		symbols[i] = objfile.Symbol{Name: string(name[1:]), Addr: address(i), Type: elf.STT_OBJECT, Global: name[0] < 'a'}
		if name[0]|0x20 == 't' || name[0]|0x20 == 'w' {
			symbols[i].Type = elf.STT_FUNC
		}
	}
	return symbols
}

// extend makes each symbol that has no size reach to the next. They must be in order.
func extend(symbols []objfile.Symbol) {
	for i, end := len(symbols)-2, uint64(0); i >= 0; i-- {
		if symbols[i+1].Addr > symbols[i].Addr {
			end = symbols[i+1].Addr
		}
		if symbols[i].Size == 0 && end > symbols[i].Addr && (end < imageMap) == (symbols[i].Addr < imageMap) {
			symbols[i].Size = end - symbols[i].Addr
		}
	}
}

// addressing returns how this kernel turns an offset in kallsyms into an address.
func (k *Kernel) addressing(offsets []byte, at func(string) uint64) func(i int) uint64 {
	offset := func(i int) int32 { return int32(binary.LittleEndian.Uint32(offsets[4*i:])) }
	if table := at("offsets"); k.Info["SYMBOL(kallsyms_relative_base)"] == "" { // each counts from itself
		return func(i int) uint64 { return table + uint64(4*i) + uint64(offset(i)) }
	}
	base := k.uint(at("relative_base"), 8)
	absolute := len(offsets) > 0 && offset(len(offsets)/4-1) < 0 // per-CPU variables are at offsets from 0, up to Linux 6.14
	return func(i int) uint64 {
		if absolute && offset(i) < 0 {
			return base - 1 - uint64(offset(i))
		} else if absolute {
			return uint64(offset(i))
		}
		return base + uint64(uint32(offset(i)))
	}
}
