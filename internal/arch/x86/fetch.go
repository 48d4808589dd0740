package x86

// A Reader is memory that has code.
type Reader interface {
	Read(addr uint64, p []byte) error
}

// Fetch returns the bytes that an instruction at an address could have. They are fewer where its mapping ends, and none if there is none.
func Fetch(m Reader, pc uint64) []byte {
	code := make([]byte, MaxLen)
	for len(code) > 0 && m.Read(pc, code) != nil {
		code = code[:len(code)-1]
	}
	return code
}
