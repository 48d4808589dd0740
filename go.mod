module github.com/cqct/cqct

go 1.26
