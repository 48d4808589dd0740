package dap

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strconv"

	"github.com/google/go-dap"

	"github.com/cqct/cqct/internal/control"
	"github.com/cqct/cqct/internal/target"
)

// The most that one request may ask for.
const maxBytes, maxInstructions = 16 << 20, 1 << 14

func hex(addr uint64) string { return fmt.Sprintf("%#x", addr) }

func address(reference string, offset int) (uint64, error) {
	addr, err := strconv.ParseUint(reference, 0, 64)
	if err != nil {
		return 0, fmt.Errorf("%q is not an address", reference)
	}
	return addr + uint64(offset), nil
}

func (p *process) readMemory(args dap.ReadMemoryArguments) (any, error) {
	addr, err := address(args.MemoryReference, args.Offset)
	if err != nil {
		return nil, err
	}
	if args.Count < 0 || args.Count > maxBytes {
		return nil, fmt.Errorf("the count must be from 0 to %d", maxBytes)
	}
	data, n, unreadable := make([]byte, args.Count), 0, 0
	for n < len(data) && unreadable == 0 {
		at := addr + uint64(n)
		if end := min(len(data), n+int(target.PageSize-at%target.PageSize)); p.Read(at, data[n:end]) == nil {
			n = end
		} else {
			unreadable = end - n
		}
	}
	return dap.ReadMemoryResponseBody{Address: hex(addr), Data: base64.StdEncoding.EncodeToString(data[:n]), UnreadableBytes: unreadable}, nil
}

func (p *process) writeMemory(args dap.WriteMemoryArguments) (any, error) {
	addr, err := address(args.MemoryReference, args.Offset)
	if err != nil {
		return nil, err
	}
	data, err := base64.StdEncoding.DecodeString(args.Data)
	if err != nil {
		return nil, err
	}
	defer p.RefreshWatches()
	return dap.WriteMemoryResponseBody{BytesWritten: len(data)}, p.Write(addr, data)
}

// preceding returns up to n instructions before addr. They are decoded from the starts of symbols, since x86 cannot be read backwards.
func (p *process) preceding(addr uint64, n int) (all []control.Instruction) {
	const furthest = 1 << 18
	for len(all) < n {
		symbol, _ := p.Program.LookAddr(addr - 1)
		if symbol == nil || symbol.Addr >= addr || addr-symbol.Addr > furthest {
			break
		}
		start := p.Program.Arch.CodeAddress(symbol.Addr)
		some, _ := p.Disassemble(start, int(addr-start)) // what cannot be read is padded
		all, addr = append(slices.DeleteFunc(some, func(in control.Instruction) bool { return in.Addr >= addr }), all...), start
	}
	return all[max(len(all)-n, 0):]
}

// disassemble gives just as many instructions as were asked for, as the protocol demands.
func (p *process) disassemble(args dap.DisassembleArguments) (any, error) {
	addr, err := address(args.MemoryReference, args.Offset)
	if err != nil {
		return nil, err
	}
	from, count := args.InstructionOffset, args.InstructionCount
	if count < 0 || count > maxInstructions || from < -maxInstructions || from > maxInstructions {
		return nil, fmt.Errorf("at most %d instructions can be listed or skipped", maxInstructions)
	}
	before := p.preceding(addr, max(-from, 0))
	after, _ := p.Disassemble(addr, max(from+count, 0)) // what cannot be read is padded
	known, all := slices.Concat(before, after), make([]object, count)
	for i := range all {
		k := len(before) + from + i
		if k < 0 || k >= len(known) {
			all[i] = object{"address": "-1", "instruction": "??", "presentationHint": "invalid"}
			continue
		}
		in := known[k]
		all[i] = object{"address": hex(in.Addr), "instruction": in.Text, "instructionBytes": fmt.Sprintf("% x", in.Bytes), "symbol": p.Program.Symbolize(in.Addr)}
		if source, line := p.s.source(p.Program.PlaceAt(in.Addr).Line()); source != nil {
			all[i]["location"], all[i]["line"] = source, line
		}
	}
	return object{"instructions": all}, nil
}
