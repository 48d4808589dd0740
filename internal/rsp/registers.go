package rsp

import (
	"bytes"
	"cmp"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/cqct/cqct/internal/arch"
)

// A Register is one as a stub knows it: its number for p and P, and its place in g and G, in bytes.
type Register struct {
	Name                 string
	Number, Offset, Size int
}

// A Description is a stub's registers.
type Description struct {
	Arch      *arch.Arch // nil if it is none that we know
	Name      string     // as the stub calls it
	Registers map[string]Register
}

// aliases gives the names that stubs have for some of ours.
var aliases = map[string][]string{"tpidr_el0": {"TPIDR_EL0", "tpidr"}, "tpidruro": {"TPIDRURO", "TPIDRURO_S"}, "s0": {"fp"}}

// Find returns the register of one of our names.
func (d *Description) Find(name string) (Register, bool) {
	r, ok := d.Registers[name]
	for _, alias := range aliases[name] {
		if !ok {
			r, ok = d.Registers[alias]
		}
	}
	if n, float := strings.CutPrefix(name, "v"); !ok && float { // SVE describes only the registers that these are part of
		r, ok = d.Registers["z"+n]
	}
	return r, ok
}

// Parts is Find for a register that may be in several, from its lowest bytes up, as x86's ymm and zmm are. It gives nil if any is missing.
func (d *Description) Parts(name string) (parts []Register) {
	names := []string{name}
	if n, ok := strings.CutPrefix(name, "ymm"); ok {
		names = []string{"xmm" + n, name + "h"}
	} else if n, ok := strings.CutPrefix(name, "zmm"); ok {
		names = []string{"xmm" + n, "ymm" + n + "h", name + "h"}
	}
	for _, name := range names {
		r, ok := d.Find(name)
		if !ok {
			return nil
		}
		parts = append(parts, r)
	}
	return parts
}

// Describe reads target.xml. A stub without one is taken for QEMU's MIPS64, if it has as many registers.
func (c *Conn) Describe() (*Description, error) {
	d, all := &Description{Registers: map[string]Register{}}, []Register{}
	if err := c.describe("target.xml", d, &all, 0); c.broken != nil || err != nil && len(all) > 0 {
		return nil, err
	}
	if len(all) == 0 {
		const mipsBytes = 73 * 8
		if g, err := c.Ask("g"); err != nil || len(g) != 2*mipsBytes {
			return nil, cmp.Or(err, errors.New("the stub does not describe its registers"))
		}
		d.Name = "mips:isa64"
		for i, name := range slices.Concat(mipsNames("r"), strings.Fields("status lo hi badvaddr cause pc"), mipsNames("f"), []string{"fcsr", "fir"}) {
			all = append(all, Register{Name: name, Number: i, Size: 8})
		}
	}
	slices.SortStableFunc(all, func(a, b Register) int { return cmp.Compare(a.Number, b.Number) })
	offset := 0
	for _, r := range all {
		r.Offset, offset = offset, offset+r.Size
		d.Registers[r.Name] = r
	}
	for prefix, a := range map[string]*arch.Arch{"i386:x86-64": arch.AMD64, "arm": arch.ARM, "aarch64": arch.ARM64, "riscv:rv64": arch.RISCV64, "mips": arch.MIPS64} {
		if strings.HasPrefix(d.Name, prefix) {
			d.Arch = a
		}
	}
	if d.Name == "i386" {
		d.Arch = arch.I386
	}
	if d.Arch == arch.MIPS64 { // whose registers stubs name by number
		for _, r := range d.Arch.Registers {
			if theirs, ok := d.Registers[fmt.Sprint("r", r.Number)]; ok {
				d.Registers[r.Name] = theirs
			}
		}
	}
	return d, nil
}

func mipsNames(prefix string) (names []string) {
	for i := range 32 {
		names = append(names, fmt.Sprint(prefix, i))
	}
	return names
}

func (c *Conn) describe(file string, d *Description, all *[]Register, depth int) error {
	const deepest, widest = 4, 1 << 16
	text, err := c.Transfer("features", file)
	if err != nil || depth > deepest {
		return cmp.Or(err, errors.New("the stub's description of its registers includes itself"))
	}
	for decoder := xml.NewDecoder(bytes.NewReader(text)); ; {
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("the stub's %s is malformed: %w", file, err)
		}
		element, _ := token.(xml.StartElement)
		attributes := map[string]string{}
		for _, a := range element.Attr {
			attributes[a.Name.Local] = a.Value
		}
		switch element.Name.Local {
		case "architecture":
			err = decoder.DecodeElement(&d.Name, &element)
		case "include":
			err = c.describe(attributes["href"], d, all, depth+1)
		case "reg":
			r := Register{Name: attributes["name"]}
			if n := len(*all); n > 0 {
				r.Number = (*all)[n-1].Number + 1
			}
			if n, err := strconv.Atoi(attributes["regnum"]); err == nil {
				r.Number = n
			}
			bits, _ := strconv.Atoi(attributes["bitsize"])
			*all = append(*all, Register{r.Name, r.Number, 0, min(max(bits, 0), widest) / 8})
		}
		if err != nil {
			return err
		}
	}
}
