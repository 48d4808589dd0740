module github.com/cqct/cqct

go 1.26.0

require (
	github.com/klauspost/compress v1.20.5
	golang.org/x/arch v0.33.0
	golang.org/x/sys v0.50.0
)
