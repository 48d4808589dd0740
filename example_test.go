package cqct_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"strings"
	"time"

	"github.com/cqct/cqct"
)

func must[T any](v T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return v
}

func Example() {
	in := cqct.New(cqct.Config{})
	fmt.Println(must(in.Eval(context.Background(), `map(@lambda(n) { n * n; }, [1, 2, 3])`)))
	fmt.Println(in.Close())
	// Output:
	// [1, 4, 9]
	// <nil>
}

func ExampleInterp_Func() {
	in := cqct.New(cqct.Config{})
	defer func() { _ = in.Close() }()
	must(0, in.Func("shout", 1, func(args []cqct.Value) (any, error) {
		text, err := args[0].Text()
		return strings.ToUpper(text), err
	}))
	_, err := in.Eval(context.Background(), `printf("%s\n", shout("hello")); shout(7)`)
	fmt.Println(err)
	// Output:
	// HELLO
	// 7 is not a string
}

func ExampleInterp_AddressSpace() {
	in := cqct.New(cqct.Config{})
	defer func() { _ = in.Close() }()
	must(0, in.Define("rom", in.AddressSpace(strings.NewReader("\x00\x00\x01\x02"), 0x1000, 4)))
	fmt.Println(in.Eval(context.Background(), `d = mkdom(c32be, rom); *(int*){d}0x1000`))
	fmt.Println(in.Eval(context.Background(), `*(int*){d}0x1001`))
	// Output:
	// 258 <nil>
	// nil cannot read 4 bytes at 0x1001: not mapped
}

func ExampleInterp_Eval_timeout() {
	in := cqct.New(cqct.Config{})
	defer func() { _ = in.Close() }()
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Millisecond)
	defer cancel()
	_, err := in.Eval(ctx, `while(1);`)
	fmt.Println(errors.Is(err, context.DeadlineExceeded))
	fmt.Println(in.Eval(context.Background(), `6 * 7`))
	// Output:
	// true
	// 42 <nil>
}
