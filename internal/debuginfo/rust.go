package debuginfo

import "github.com/cqct/cqct/internal/debuginfo/dwarf"

// nearestInRust finds what a function of Rust means by a name: that which was declared in the function, or in the nearest module around it.
func (p *Place) nearestInRust(name string, wanted func(dwarf.Named) bool) (nearest dwarf.Named, ok bool) {
	if !p.Scope().IsRust() {
		return nearest, false
	}
	best := 0
	for n := range p.Module.DWARF().Lookup(name) {
		if near := n.SeenFrom(p.Scope()); near > best && n.IsRust() && wanted(n) {
			nearest, best = n, near
		}
	}
	return nearest, best > 0
}

func (p *Place) rustStatic(name string) *Variable {
	if n, ok := p.nearestInRust(name, func(n dwarf.Named) bool { return n.Tag() == dwarf.TagVariable }); ok {
		return p.Module.Variable(n)
	}
	return nil
}
