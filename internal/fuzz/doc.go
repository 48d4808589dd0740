// Package fuzz is only tests: one target for each parser. None may panic, hang, or allocate what a field asks for unchecked.
package fuzz
